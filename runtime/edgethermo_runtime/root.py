"""A device's root folder: whom it trusts, the release that runs, and the one before.

An install and a rollback each take effect through one durable write, so a power cut leaves the old
arrangement or the new. A rollback writes only under state/, so the agent can make one and still have no right
to change any code.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_runtime import disk
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.signing import require_trusted
from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError
from edgethermo_runtime.runners.selftest import require_self_test
from edgethermo_runtime.version import __version__

FORMAT_VERSION = 1


class Slot(NamedTuple):
    release: int
    file: str
    """The bundle's name in releases/."""
    signer: str


class Slots(NamedTuple):
    current: Slot | None = None
    previous: Slot | None = None
    install: str = ""
    """Tells one install from another, even of the same bundle."""
    rolled_back_from: Slot | None = None


class Root:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.allowed_signers = folder / "allowed_signers"
        self.releases = folder / "releases"
        self.state = folder / "state"
        """The only folder that the agent writes to."""
        self.history = self.state / "prime.csv"
        """Recent samples for the agent to prime its model with, as `edgethermo-device run` reads them."""
        self._index = self.releases / "slots.json"
        self._rollback = self.state / "rollback"
        if not self.allowed_signers.is_file():
            raise BadInput(
                f"{folder} is not a device root: it has no allowed_signers. Name another with --root, or "
                "create that file with a line such as `releases ssh-ed25519 AAAA...`."
            )

    def slots(self) -> Slots:
        """Cheap enough to ask at every tick. The answer differs after any install or rollback."""
        try:
            stored = json.loads(self._index.read_bytes())
            if stored["format_version"] != FORMAT_VERSION:
                raise BadInput(f"{self._index} was written by a newer runtime. Upgrade this one.")
            current, previous = Slot(**stored["current"]), stored["previous"] and Slot(**stored["previous"])
            install = str(stored["install"])
        except FileNotFoundError:
            return Slots()
        except (ValueError, LookupError, TypeError) as error:
            raise BadInput(f"{self._index} is damaged. Remove it and install a bundle again.") from error
        with suppress(FileNotFoundError):
            if previous and self._rollback.read_bytes() == install.encode():
                return Slots(previous, None, install, current)
        return Slots(current, previous, install)

    def open(self, slot: Slot) -> Bundle:
        return Bundle(self.releases / slot.file)

    def open_current(self) -> Bundle:
        if current := self.slots().current:
            return self.open(current)
        raise BadInput(f"{self.folder} has no release. `edgethermo-device install BUNDLE` installs one.")

    def status(self) -> dict[str, Any]:
        """Facts about the current release, which is checked against its manifest on the way."""
        current, previous, _, withdrawn = self.slots()
        if current is None:
            return {"release": None}
        bundle = self.open(current)
        return {
            "release": current.release,
            "previous_release": previous and previous.release,
            "rolled_back_from": withdrawn and withdrawn.release,
            "signer": current.signer,
            "bundle": bundle.path,
            "target": bundle.manifest.target.name,
            "backend": bundle.manifest.backend,
            "channels": [channel.name for channel in bundle.manifest.interface.channels],
            "outputs": [output.name for output in bundle.manifest.interface.outputs],
            "runtime": __version__,
        }

    def install(
        self, path: Path, allow_downgrade: bool = False, label: str | None = None
    ) -> tuple[Slot, str | None]:
        """Checks a bundle and makes it current. Also gives a notice if it will run on its fallback."""
        label = label or str(path)
        require_trusted(Bundle(path, label), self.allowed_signers)
        with self._locked():
            disk.make_folder(self.releases)
            before = self.slots()
            self._keep_only(before)
            # The checks that count are made on the device's own copy, which nobody else can change.
            with disk.draft(self.releases, "bundle") as copy, path.open("rb") as source:
                shutil.copyfileobj(source, copy)
                copy.flush()
                bundle = Bundle(copy.name, label)
                signer = require_trusted(bundle, self.allowed_signers)
                release = bundle.manifest.release
                if before.current and release < before.current.release and not allow_downgrade:
                    raise CheckFailed(
                        f"{label} is release {release}, older than the installed {before.current.release}. "
                        "Pass --allow-downgrade to install it all the same."
                    )
                notice = require_self_test(bundle)
                slot = Slot(release, f"{release}-{bundle.identity[:16]}.etb", signer)
                disk.commit(copy, self.releases / slot.file)
            after = Slots(slot, self._way_back(before, slot), os.urandom(8).hex())
            disk.write_durably(self._index, _encode(after))
            self._keep_only(after)
        return slot, notice

    def rollback(self, expected: Slots | None = None) -> Slot:
        """Makes the previous release current, once it has passed its golden trace.

        A caller that decided on what it saw in `slots()` passes that, and is refused if it has changed.
        """
        with self._locked():
            slots = self.slots()
            if expected is not None and slots != expected:
                raise CheckFailed("Another install or rollback came first. Check the status and try again.")
            if slots.previous is None:
                raise BadInput(
                    f"{self.folder} has no previous release. Install an older bundle with --allow-downgrade."
                )
            require_self_test(self.open(slots.previous))
            disk.make_folder(self.state)
            disk.write_durably(self._rollback, slots.install.encode())
            return slots.previous

    def _way_back(self, before: Slots, new: Slot) -> Slot | None:
        """The latest other release that is still whole."""
        for slot in (before.current, before.previous):
            if slot and slot.file != new.file:
                with suppress(EdgethermoError):
                    self.open(slot)
                    return slot
        return None

    def _keep_only(self, slots: Slots) -> None:
        """Frees the room of superseded bundles, and of any that a cut install left."""
        kept = {slot.file for slot in (slots.current, slots.previous, slots.rolled_back_from) if slot}
        for path in self.releases.glob("*.etb"):
            if path.name not in kept:
                path.unlink()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Waits for any other install or rollback. The lock is on the folder, so it needs no room on disk."""
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        except OSError as error:
            raise BadInput(
                f"Cannot change {self.folder}: {error.strerror}. It needs its owner's rights and room for "
                "three bundles. `edgethermo-device status` shows the release that runs."
            ) from error
        finally:
            os.close(descriptor)


def _encode(slots: Slots) -> bytes:
    current, previous = (slot and slot._asdict() for slot in (slots.current, slots.previous))
    stored = {"format_version": FORMAT_VERSION, "install": slots.install, "current": current}
    return json.dumps({**stored, "previous": previous}, indent=1).encode()
