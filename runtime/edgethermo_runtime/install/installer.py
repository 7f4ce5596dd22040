"""Sets a device up from the folder that `edgethermo deploy` makes: trust, release, runtime, site, service."""

import hashlib
import importlib.util
import io
import marshal
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

from edgethermo_runtime import DEFAULT_ROOT
from edgethermo_runtime.agent.protocols import parse_site
from edgethermo_runtime.agent.section import read_toml
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.signing import require_trusted
from edgethermo_runtime.disk import make_folder, write_durably
from edgethermo_runtime.errors import BadInput, CheckFailed, unknown
from edgethermo_runtime.root import MANY, Root, libraries

# An installer has the first two, and any of the rest.
BUNDLE, RUNTIME = "bundle.etb", "edgethermo-device.pyz"
SIGNERS, HISTORY, SITE, UNIT = "allowed_signers", "prime.csv", "site.toml", "edgethermo.service"

LAUNCHER = "edgethermo-device"
USER = "edgethermo"
UNITS = Path("/etc/systemd/system")


def set_up(
    source: Path,
    folder: Path,
    allow_downgrade: bool = False,
    units: Path = UNITS,
    asset: str | None = None,
    allow_other_asset: bool = False,
) -> list[str]:
    """Gives a sentence for each thing done. If the bundle or the site is refused, what ran before runs on."""
    folder = folder.absolute()
    bundle, service = Bundle(source / BUNDLE, label=BUNDLE), (source / UNIT).exists()
    with libraries.offered(source, folder) as new_libraries:
        name = _checked_asset(source, folder, bundle, asset, service)
        report = _trust(source / SIGNERS, folder, bundle)
        root = Root(folder, name) if name else Root(folder).place_for(bundle, asset)
        slot, notice = root.install(source / BUNDLE, allow_downgrade, BUNDLE, allow_other_asset)
    report += filter(None, [f"Installed release {slot.release}, signed by {slot.signer}.", notice])
    make_folder(root.state)
    if (source / HISTORY).exists():
        write_durably(root.history, (source / HISTORY).read_bytes())
    changed = _place_runtime((source / RUNTIME).read_bytes(), folder) | bool(new_libraries)
    if (source / SITE).exists():
        changed |= _update(folder / SITE, (source / SITE).read_bytes())
    if service:
        changed |= _add_service((source / UNIT).read_text(encoding="utf-8"), root, units)
        _system("systemctl", "restart" if changed else "start", UNIT)
        report.append("The service is enabled and started.")
    elif changed and _runs_as_service(folder, units):
        _system("systemctl", "try-restart", UNIT)
    return report


def _checked_asset(source: Path, folder: Path, bundle: Bundle, asset: str | None, service: bool) -> str:
    """The bundle's asset in a site of many. The site file, new or old, must be able to feed the model."""
    if (source / SITE).exists():
        # It is read as if it were in place, since it names certificates by paths from there.
        keys = read_toml(source / SITE, folder / SITE)
    elif (folder / SITE).exists():
        keys = read_toml(folder / SITE)
    elif service:
        raise BadInput(f"The service needs {folder / SITE}. Deploy with --site FILE.")
    else:
        return ""
    site, protocols = parse_site(keys)
    for protocol in protocols:
        protocol.require_libraries()
    name = "" if "" in site.assets else asset or bundle.manifest.asset
    if name is None:
        raise BadInput(
            f"{SITE} has many assets, and the bundle names none. Export or deploy it with --asset."
        )
    if name not in site.assets:
        raise BadInput(f"{SITE}: {unknown('asset', name, site.assets)}")
    if not name and (folder / MANY).is_dir():
        raise BadInput(f"{folder} holds many assets, and {SITE} has no [assets.NAME] table.")
    site.assets[name].timing_of(bundle.manifest.interface)
    return name


def _trust(offered: Path, folder: Path, bundle: Bundle) -> list[str]:
    """Trust is set on first use only, so a deployment can never widen it."""
    trusted = folder / SIGNERS
    if trusted.exists():
        differs = offered.exists() and offered.read_bytes() != trusted.read_bytes()
        return [f"{trusted} stays as it was; edit it to change the keys."] if differs else []
    if not offered.exists():
        raise BadInput(f"{folder} trusts no key yet. Deploy with --trust KEY.pub the first time.")
    require_trusted(bundle, offered)
    make_folder(folder)
    write_durably(trusted, offered.read_bytes())
    return [f"Created {trusted}."]


def _place_runtime(zipapp: bytes, folder: Path) -> bool:
    """Each runtime has a name of its own, because a running agent goes on importing from the one before."""
    digest = hashlib.sha256(zipapp + importlib.util.MAGIC_NUMBER).hexdigest()
    path, launcher = folder / "runtime" / f"{digest[:16]}.pyz", folder / LAUNCHER
    make_folder(path.parent)
    if not path.exists():
        write_durably(path, _compiled(zipapp))
    earlier = launcher.read_text(encoding="utf-8") if launcher.exists() else ""
    command = shlex.join([sys.executable, "-I", str(path), "--root", str(folder)])
    if not _update(launcher, f'#!/bin/sh\nexec {command} "$@"\n'.encode(), 0o755):
        return False
    for other in path.parent.glob("*.pyz"):
        if other != path and other.name not in earlier:
            other.unlink()
    return True


def _compiled(zipapp: bytes) -> bytes:
    """With this Python's bytecode beside each source. It cannot cache that in a zip file by itself."""
    # A .pyc starts with the magic number, flags (1: hash-based, unchecked) and the hash of the source.
    header = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little")
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(zipapp)) as plain, zipfile.ZipFile(packed, "w") as compiled:
        for member in plain.infolist():
            name, content = member.filename, plain.read(member)
            compiled.writestr(member, content)
            if name.endswith(".py"):
                code = marshal.dumps(compile(content, name, "exec", dont_inherit=True))
                compiled.writestr(
                    zipfile.ZipInfo(name + "c"), header + importlib.util.source_hash(content) + code
                )
    return packed.getvalue()


def _add_service(unit: str, root: Root, units: Path) -> bool:
    _system("systemd-sysusers", "--inline", f'u {USER} - "edgethermo agent"', f"m {USER} dialout")
    if root.state.stat().st_uid == os.geteuid():
        _system("chown", "-hR", f"{USER}:", str(root.state))
    changed = _update(units / UNIT, unit.replace(DEFAULT_ROOT, str(root.folder)).encode())
    _system("systemctl", "daemon-reload")
    _system("systemctl", "enable", UNIT)
    return changed


def _runs_as_service(folder: Path, units: Path) -> bool:
    with suppress(FileNotFoundError):
        return f"ExecStart={folder / LAUNCHER} " in (units / UNIT).read_text(encoding="utf-8")
    return False


def _update(path: Path, content: bytes, mode: int = 0o644) -> bool:
    """Whether the file had to change."""
    if path.exists() and path.read_bytes() == content:
        return False
    write_durably(path, content, mode)
    return True


def _system(*command: str) -> None:
    if shutil.which(command[0]) is None:
        raise BadInput(f"The release is installed, but the service needs {command[0]}, which is not here.")
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise CheckFailed(
            f"The release is installed, but `{shlex.join(command)}` failed: {' '.join(result.stderr.split())}"
        )
