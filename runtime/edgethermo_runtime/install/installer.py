"""Sets a device up from the folder that `deploy` makes: trust, releases, runtime, site, service."""

import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from edgethermo_runtime.agent.status import carry_life_used
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.signing import require_trusted
from edgethermo_runtime.disk import make_folder, update_durably, write_durably
from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError
from edgethermo_runtime.install import handover, placement, runtime, systemd
from edgethermo_runtime.install.contents import RUNTIME, SIGNERS, SITE, UNIT, PackingList, copy_checked
from edgethermo_runtime.install.placement import AssetPlace
from edgethermo_runtime.root import LAUNCHER, Root, change, libraries
from edgethermo_runtime.version import __version__, numbers


class InstallOptions(NamedTuple):
    allow_downgrade: bool = False
    allow_other_asset: bool = False
    asset: str | None = None
    formerly: Sequence[str] = ()
    on_trial: bool = False
    """Whether the change can be undone afterwards."""
    allow_unsigned_site: bool = False

    @property
    def options(self) -> list[str]:
        """For `edgethermo-device set-up`."""
        given = {f"--{name.replace('_', '-')}": value for name, value in self._asdict().items() if value}
        names = [f"--formerly={name}" for name in given.pop("--formerly", ())]
        return [option if value is True else f"{option}={value}" for option, value in given.items()] + names


USUAL = InstallOptions()


def set_up(
    source: Path, folder: Path, choices: InstallOptions = USUAL, units: Path = systemd.UNITS
) -> list[str]:
    """Gives a sentence for each thing done. If a bundle or the site is refused, what ran before runs on."""
    folder, is_trusting = folder.absolute(), (folder / SIGNERS).exists()
    # The runtime that came with the folder can vouch for nothing, and so needs no copy either.
    is_vouching = is_trusting and not Path(__file__).resolve().is_relative_to((source / RUNTIME).resolve())
    with tempfile.TemporaryDirectory() if is_vouching else nullcontext(source) as name:
        signers = folder / SIGNERS if is_trusting else None
        contents, is_signed = copy_checked(source, copy := Path(name), signers)
        is_other_runtime = not runtime.path_for((copy / RUNTIME).read_bytes(), folder).exists()
        if is_vouching:
            if not is_signed and _is_installed(Root(folder)):
                _require_harmless(copy, folder, is_other_runtime, choices)
            if is_other_runtime and numbers(contents.runtime) < numbers(__version__):
                raise CheckFailed(
                    f"The installer is of version {contents.runtime}, and this runtime is newer."
                )
            if is_other_runtime and is_signed:
                return _set_up_by_its_runtime(copy, folder, choices)
            if not is_signed:
                # Nor does an unsigned list get to rename an asset or to age it.
                plain = [offer._replace(asset=None, formerly=(), life_used=None) for offer in contents.offers]
                contents = contents._replace(offers=plain)
        return _set_up(copy, contents, folder, choices, units)


def _require_harmless(source: Path, folder: Path, is_other_runtime: bool, choices: InstallOptions) -> None:
    """Of an installer that has no signature. A site file sets the limits, and says where passwords go."""
    if is_other_runtime or libraries.unknown(source, folder):
        raise CheckFailed(
            "The installer brings code that is not on this device, and has no signature. Make it "
            "with `deploy --sign KEY`, or `install` only its bundle."
        )
    is_checked = (source / SITE).exists() and not choices.allow_unsigned_site
    if is_checked and (source / SITE).read_bytes() != change.read(folder, folder / SITE):
        raise CheckFailed(
            "The installer brings another site file, and has no signature. Make it with "
            f"`deploy --sign KEY`, or read its {SITE} and add --allow-unsigned-site."
        )


def _set_up_by_its_runtime(source: Path, folder: Path, choices: InstallOptions) -> list[str]:
    """Only that runtime is sure to read its bundles and its site file."""
    command = [sys.executable, "-I", str(source / RUNTIME), f"--root={folder}", "set-up", str(source)]
    done = subprocess.run([*command, *choices.options], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise (BadInput if done.returncode == 2 else CheckFailed)(done.stderr.strip().removeprefix("Error: "))
    return done.stdout.splitlines()


def _set_up(
    source: Path, contents: PackingList, folder: Path, choices: InstallOptions, units: Path
) -> list[str]:
    offers = [
        offer._replace(asset=choices.asset or offer.asset, formerly=[*offer.formerly, *choices.formerly])
        for offer in contents.offers
    ]
    bundles = [Bundle(source / offer.bundle, offer.bundle) for offer in offers]
    if change.is_changing(folder):
        # The checks read the installed site, which a set-up that was cut may have replaced.
        with Root(folder).locked():
            pass
    with libraries.offered(source, folder, contents.oldest_python) as new_libraries:
        if (site := placement.checked_site(source, folder)) is None and contents.service:
            raise BadInput(f"The service needs {folder / SITE}. Deploy with --site FILE.")
        keys = [
            placement.key_of(*each, site, change.has_many(folder))
            for each in zip(offers, bundles, strict=True)
        ]
        if len(set(keys)) < len(keys):
            raise BadInput(f"A gateway of many assets needs a {SITE} with an [assets.NAME] table for each.")
        report, root = _trust(source / SIGNERS, folder, bundles), Root(folder)
        for bundle in bundles:
            require_trusted(bundle, root.allowed_signers)
    with root.locked():
        root.keep()
        had_release = any(each.index.exists() for each in root.assets())
        places = placement.places(
            root, dict(zip(keys, offers, strict=True)), source, site, choices.allow_other_asset
        )
        is_changed = _change(root, places, source, choices, units, bool(new_libraries), report)
        try:
            if any(bundle.manifest.backend == "tensorrt" for bundle in bundles) and (
                contents.service or systemd.serves(folder, units)
            ):
                is_changed |= systemd.open_gpu(units)
            report += _start(root, places, source, contents.service, is_changed, units)
        except EdgethermoError as error:
            if not had_release:
                root.keep()
                raise type(error)(f"The release is installed. {error}") from error
            root.undo()
            raise type(error)(f"{error} The releases and the site file are as they were.") from error
        if not (choices.on_trial and had_release):
            root.keep()
    return report


def _change(
    root: Root,
    places: Sequence[AssetPlace],
    source: Path,
    choices: InstallOptions,
    units: Path,
    is_changed: bool,
    report: list[str],
) -> bool:
    """Says whether the agent has to start again."""
    folder = root.folder
    indexes = [each.index for place in places for each in (place.root, place.earlier)]
    with root.changing([folder / SITE, folder / change.MARK, *indexes]):
        staged = []
        for own, earlier, offer in places:
            slots = own.take_over(earlier, offer.formerly if offer else ())
            if offer:
                allowed = choices.allow_downgrade, choices.allow_other_asset
                slots, notice = own.stage(source / offer.bundle, slots, offer.bundle, *allowed, offer.asset)
                assert slots.current
                done = f"Installed release {slots.current.release}, signed by {slots.current.signer}."
                report += filter(None, [f"{own.asset}: " * (len(places) > 1) + done, notice])
            staged.append(slots)
        # The runtime is never taken back: it reads what earlier ones wrote, and they cannot read its state.
        is_changed |= runtime.place((source / RUNTIME).read_bytes(), folder)
        for state in handover.old_agents(root):
            if systemd.serves(folder, units):
                systemd.control("try-restart")
            if state in handover.old_agents(root):
                report.append(handover.restart(root, state))
        for (own, earlier, _), slots in zip(places, staged, strict=True):
            own.switch(slots, earlier)
        if (source / SITE).exists():
            is_changed |= update_durably(folder / SITE, (source / SITE).read_bytes())
        if is_changed:
            write_durably(folder / change.MARK, os.urandom(8).hex().encode())
    return is_changed


def _start(
    root: Root, places: Sequence[AssetPlace], source: Path, service: bool, is_changed: bool, units: Path
) -> list[str]:
    report = []
    make_folder(root.state)
    for own, _, offer in places:
        if offer and offer.history:
            write_durably(own.history, (source / offer.history).read_bytes())
        if offer and offer.life_used is not None and carry_life_used(own, offer.life_used):
            report.append(
                f"{own.asset}: " * (len(places) > 1) + f"Life used goes on from {offer.life_used:g} h."
            )
    if service:
        with zipfile.ZipFile(source / RUNTIME) as zipapp:
            is_changed |= systemd.add(zipapp.read(UNIT).decode(), root, units)
        systemd.control("restart" if is_changed else "start")
        report.append("The service is enabled and started.")
    elif is_changed and systemd.serves(root.folder, units):
        systemd.control("try-restart")
    return report


def _trust(offered: Path, folder: Path, bundles: Sequence[Bundle]) -> list[str]:
    """Trust is set on first use only, so a deployment can never widen it."""
    trusted = folder / SIGNERS
    if trusted.exists():
        differs = offered.exists() and offered.read_bytes() != trusted.read_bytes()
        return [f"{trusted} stays as it was; edit it to change the keys."] if differs else []
    if not offered.exists():
        raise BadInput(f"{folder} trusts no key yet. Deploy with --trust KEY.pub the first time.")
    for bundle in bundles:
        require_trusted(bundle, offered)
    make_folder(folder)
    write_durably(trusted, offered.read_bytes())
    return [f"Created {trusted}."]


def _is_installed(root: Root) -> bool:
    return (root.folder / LAUNCHER).exists() or any(each.index.exists() for each in root.assets())
