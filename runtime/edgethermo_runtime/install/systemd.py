"""The agent as a service."""

import grp
import os
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from edgethermo_runtime import DEFAULT_ROOT
from edgethermo_runtime.disk import make_folder, update_durably
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.install.contents import UNIT
from edgethermo_runtime.root import LAUNCHER, Root

USER = "edgethermo"
UNITS = Path("/etc/systemd/system")


def add(unit: str, root: Root, units: Path) -> bool:
    """Says whether the unit is another than before."""
    _system("systemd-sysusers", "--inline", f'u {USER} - "edgethermo agent"', f"m {USER} dialout")
    if root.state.stat().st_uid == os.geteuid():
        _system("chown", "-hR", f"{USER}:", str(root.state))
    changed = update_durably(units / UNIT, unit.replace(DEFAULT_ROOT, str(root.folder)).encode())
    _system("systemctl", "daemon-reload")
    control("enable")
    return changed


def open_gpu(units: Path) -> bool:
    """Lets the service use any device that the GPU's groups may. Says whether that is a change."""
    # The service would not start with a group that this machine lacks.
    groups = {"video", "render"} & {group.gr_name for group in grp.getgrall()}
    # ProtectClock would close the list of devices again.
    lines = ["[Service]", "DevicePolicy=auto", "DeviceAllow=", "ProtectClock=no"]
    lines += [f"SupplementaryGroups={name}" for name in sorted(groups)]
    make_folder(folder := units / f"{UNIT}.d")
    changed = update_durably(folder / "gpu.conf", "\n".join([*lines, ""]).encode())
    _system("systemctl", "daemon-reload")
    return changed


def serves(folder: Path, units: Path) -> bool:
    with suppress(FileNotFoundError):
        return f"ExecStart={folder / LAUNCHER} " in (units / UNIT).read_text(encoding="utf-8")
    return False


def control(*verb: str) -> None:
    _system("systemctl", *verb, UNIT)


def _system(*command: str) -> None:
    if shutil.which(command[0]) is None:
        raise BadInput(f"The service needs {command[0]}, which is not here.")
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise CheckFailed(f"`{shlex.join(command)}` failed: {' '.join(result.stderr.split())}")
