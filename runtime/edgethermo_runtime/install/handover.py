"""Moves a running agent of version 0.2 or before to the new runtime. Later ones move by themselves."""

import os
import signal
import stat
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from edgethermo_runtime.agent.processes import agents_in, words_of
from edgethermo_runtime.agent.status import Status
from edgethermo_runtime.errors import CheckFailed
from edgethermo_runtime.root import LAUNCHER, Root

PATIENCE_S = 60
SUPERVISOR_S = 3
"""How long a supervisor is given to start the agent again by itself."""


def old_agents(root: Root) -> list[Path]:
    """The state folders that they hold."""
    return [state for state in (root.state, root.state / "replay") if Status(state).is_outdated]


def restart(root: Root, state: Path) -> str:
    """As the same user, with the same site file, environment and log. Gives a sentence for the report."""
    pid = next(agents_in(state), None)
    process = Path(f"/proc/{pid}")
    if pid is None or os.geteuid() not in (0, (owner := process.stat()).st_uid):
        raise CheckFailed(
            "An agent of an earlier version runs, and this user cannot restart it. Stop it first."
        )
    options: dict[str, Any] = {"cwd": os.readlink(process / "cwd"), "start_new_session": True}
    options["env"] = dict(word.partition("=")[::2] for word in words_of(pid, "environ") if word[:1] != "=")
    if owner.st_uid != os.geteuid():
        groups = (process / "status").read_text().partition("\nGroups:")[2].partition("\n")[0].split()
        options |= {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": list(map(int, groups))}
    command = [str(root.folder / LAUNCHER), "serve", words_of(pid, "cmdline")[-1]]
    with ExitStack() as files:
        log = _log_of(process, files)
        os.kill(pid, signal.SIGTERM)
        if not _until(lambda: pid not in agents_in(state), PATIENCE_S):
            raise CheckFailed(
                f"The agent of an earlier version, process {pid}, does not stop. Stop it first."
            )
        if not _until(lambda: any(agents_in(state)), SUPERVISOR_S):
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)
    if not _until(lambda: (now := Status(state)).running and not now.is_outdated, PATIENCE_S):
        raise CheckFailed(
            f"The agent does not start on the new runtime. Run `{' '.join(command)}` to see why."
        )
    return f"The agent was restarted on the new runtime, as process {next(agents_in(state), '?')}."


def _log_of(process: Path, files: ExitStack) -> IO[bytes] | int:
    """Its standard error, if it has that open for writing."""
    with suppress(OSError):
        if (link := process / "fd/2").lstat().st_mode & stat.S_IWUSR:
            descriptor = os.open(link, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY)
            os.set_blocking(descriptor, True)
            return files.enter_context(open(descriptor, "ab"))
    return subprocess.DEVNULL


def _until(condition: Callable[[], object], patience_s: float) -> bool:
    deadline = time.monotonic() + patience_s
    while not (is_met := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.1)
    return is_met
