"""Reaching a gateway through the system's ssh, and showing what it says."""

import re
from collections.abc import Sequence
from pathlib import Path

from edgethermo_runtime.errors import BadInput

UNREACHABLE = 255
"""The exit status with which ssh reports a failure of its own."""

_HOST = re.compile(r"(ssh://)?[\w\[][\w.@:%\[\]-]*", re.ASCII)
# Hosts are served side by side, so none can prompt. ssh keeps the first value it sees, which is the user's.
_DEFAULTS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15", "Compression=yes")


def require_host(host: str) -> None:
    if not _HOST.fullmatch(host):
        raise BadInput(f"{host!r} is not a host. Write HOST, USER@HOST or ssh://USER@HOST:PORT.")


def host_name(host: str) -> str:
    """What `{host}` stands for in a site file."""
    return re.sub(r"[^\w.-]+", "-", host.removeprefix("ssh://").rpartition("@")[2], flags=re.ASCII).strip("-")


def ssh_command(config: str | Path | None, options: Sequence[str]) -> list[str]:
    """A host and its command come next."""
    settings = [word for option in (*options, *_DEFAULTS) for word in ("-o", option)]
    return ["ssh", "-T", *(["-F", str(config)] if config else []), *settings, "--"]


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
