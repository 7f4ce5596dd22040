"""Reaching a gateway through the system's ssh, and showing what it says."""

import os
import pwd
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgethermo_runtime.errors import BadInput

UNREACHABLE = 255
"""The exit status with which ssh reports a failure of its own."""

_HOST = re.compile(r"(ssh://)?[\w\[][\w.@:%\[\]-]*", re.ASCII)
_DEFAULTS = {"connecttimeout": "20", "serveraliveinterval": "15", "compression": "yes"}
"""For a user who sets none of their own."""


def require_host(host: str) -> None:
    if not _HOST.fullmatch(host):
        raise BadInput(f"{host!r} is not a host. Write HOST, USER@HOST or ssh://USER@HOST:PORT.")


def host_name(host: str) -> str:
    """What `{host}` stands for in a site file."""
    return re.sub(r"[^\w.-]+", "-", host.removeprefix("ssh://").rpartition("@")[2], flags=re.ASCII).strip("-")


@dataclass(frozen=True)
class Ssh:
    config: str | Path | None = None
    options: Sequence[str] = ()
    _settings: dict[str, list[str]] = field(default_factory=dict, init=False)

    def command(self, host: str) -> list[str]:
        """The remote command comes next. Hosts are served side by side, so none may prompt."""
        if host not in self._settings:
            self._settings[host] = self._resolved(host)
        config = ["-F", str(self.config)] if self.config else []
        return [
            "ssh",
            "-T",
            *config,
            *_flags([*self.options, "BatchMode=yes", *self._settings[host]]),
            "--",
            host,
        ]

    def _resolved(self, host: str) -> list[str]:
        """`-o` would beat the user's files, so ssh is asked what those give with the defaults after them."""
        usual = [Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh/config"), Path("/etc/ssh/ssh_config")]
        lines = [f'Include "{path.absolute()}"' for path in ([Path(self.config)] if self.config else usual)]
        with tempfile.NamedTemporaryFile("w") as file:
            print(*lines, "Host *", *map(" ".join, _DEFAULTS.items()), sep="\n", file=file, flush=True)
            command = ["ssh", "-G", "-F", file.name, *_flags(self.options), "--", host]
            try:
                said = subprocess.run(
                    command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
                ).stdout
            except FileNotFoundError:
                raise BadInput("Reaching a gateway needs ssh. Install the OpenSSH client.") from None
        return [
            line.replace(" ", "=", 1) for line in said.splitlines() if line.partition(" ")[0] in _DEFAULTS
        ]


def _flags(options: Sequence[str]) -> list[str]:
    return [word for option in options for word in ("-o", option)]


def printable(text: str) -> str:
    """A host's words must not reach the terminal as control codes."""
    return "".join(filter(str.isprintable, text[:2000]))


def message_of(host: str, status: int, output: bytes) -> str:
    """All that a command said or, if it failed, its last line."""
    lines = output.decode(errors="replace").splitlines()
    message = printable(" ".join(lines[-1:] if status else lines).removeprefix("Error: "))
    if message == "Host key verification failed.":
        message += f" Connect once with `ssh {host}` and check its fingerprint."
    return message or f"It ended with status {status}."
