"""A real sshd on loopback."""

import getpass
import os
from contextlib import contextmanager
from pathlib import Path

from tests.runtime.agent.peers import Process, free_port, listening, until


@contextmanager
def sshd(program, folder, host_key, user_key):
    """Gives a configuration for ssh. `impostor` has no known key, `off` is down, and any other host works."""
    port = free_port()
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {host_key}\nAuthorizedKeysFile {user_key}.pub\n"
        "StrictModes no\nPidFile none\nAuthenticationMethods publickey\nKexAlgorithms curve25519-sha256\n"
    )
    (folder / "known_hosts").write_text(f"gateway {host_key.with_suffix('.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"Host off\nPort {free_port()}\nHost * !impostor\nHostKeyAlias gateway\n"
        f"Host *\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {user_key}\n"
        f"IdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\n"
    )
    with Process([program, "-D", "-e", "-f", folder / "sshd_config"], folder / "sshd.log"):
        until(lambda: listening(port))
        yield folder / "ssh_config"
