"""A device's root folder: whom it trusts, the release that runs, and the one before.

An install and a rollback each take effect through one durable write, so a power cut leaves the old
arrangement or the new. A rollback only makes an empty file under state/, so the agent can make one and
still have no right to change any code. In a root of many assets, each has its releases in assets/NAME.

- `slots.json`, beside an asset's bundles, names the current and the previous one, and has a CRC-32.
- `state/rollback-ID` is the empty file that makes the previous release current.
- `state/prime.csv` and `state/life-used` are requests, which the agent carries out and removes.
"""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from edgethermo_runtime import disk
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.manifest import is_asset_name
from edgethermo_runtime.bundle.signing import require_trusted
from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError, unknown
from edgethermo_runtime.root import change
from edgethermo_runtime.root.slots import Slot, Slots, decode_slots, encode_slots, renamed, rolled_back
from edgethermo_runtime.runners.selftest import require_self_test
from edgethermo_runtime.version import __version__

LAUNCHER = "edgethermo-device"
OTHER_ASSET = (
    "If the asset was renamed, give its old name with --formerly, or as `formerly` in a fleet's file. "
    "If the gateway has moved, pass --allow-other-asset."
)


def state_file(state: Path, asset: str, name: str) -> Path:
    """All assets' files are in the one folder that the agent owns."""
    return state / (f"{_plain(asset)}.{name}" if asset else name)


def _plain(asset: str) -> str:
    return quote(asset, safe="").replace(".", "%2E")


class Root:
    """The root as one of its assets sees it. The asset of a root that has only one is ""."""

    def __init__(self, folder: Path, asset: str = "") -> None:
        if asset and not is_asset_name(asset):
            raise BadInput(f"{asset!r:.80} cannot be an asset's name, which is printable and up to 64 bytes.")
        self.folder, self.asset = folder, asset
        self.label = f"{asset!r} in {folder}" if asset else str(folder)
        self.allowed_signers = folder / "allowed_signers"
        self.releases = folder / change.MANY / _plain(asset) if asset else folder / "releases"
        self.state = folder / "state"
        """The only folder that the agent writes to."""
        self.history = state_file(self.state, asset, "prime.csv")
        """Recent samples for the agent to prime its model with, as `edgethermo-device run` reads them."""
        self.correction = state_file(self.state, asset, "life-used")
        """A request to the agent to set life used."""
        self.index = self.releases / "slots.json"
        if not self.allowed_signers.is_file():
            raise BadInput(
                f"{folder} is not a device root: it has no allowed_signers. Name another with --root, or "
                "create that file with a line such as `releases ssh-ed25519 AAAA...`."
            )

    @property
    def has_many(self) -> bool:
        return change.has_many(self.folder)

    def assets(self) -> "list[Root]":
        """Each asset that has had a release, or just this one if it is named or the root's only one."""
        if self.asset or not self.has_many:
            return [self]
        return [each for each in self._folders() if change.read(self.folder, each.index) is not None]

    def choose(self, asset: str | None) -> "Root":
        """The asset that a command names. A root of one asset answers to that asset's name."""
        if not self.has_many:
            if asset and (current := self.slots().current) and current.asset not in (None, asset):
                raise unknown("asset", asset, [current.asset or ""])
            return self
        if asset and change.read(self.folder, (own := Root(self.folder, asset)).index) is not None:
            return own
        names = [root.asset for root in self.assets()]
        if asset is None:
            raise BadInput(
                f"{self.folder} holds many assets. Name one with --asset: {', '.join(names[:20])}."
            )
        raise unknown("asset", asset, names)

    def place_for(self, bundle: Bundle, asset: str | None) -> "Root":
        """Where a bundle is installed: under the asset that is given, or else under its own."""
        if not self.has_many:
            return self.choose(asset)
        if not (name := asset or bundle.manifest.asset):
            raise BadInput(
                f"{self.folder} holds many assets, and {bundle.label} names none. Give --asset NAME."
            )
        return Root(self.folder, name)

    def slots(self) -> Slots:
        """Cheap enough to ask at every tick. The answer differs after any install or rollback."""
        if (content := change.read(self.folder, self.index)) is None:
            return Slots()
        slots = decode_slots(content, self.index, self.state)
        return rolled_back(slots) if slots.previous and self._rollback_mark(slots.install).exists() else slots

    def open(self, slot: Slot) -> Bundle:
        return Bundle(self.releases / slot.file)

    def open_current(self) -> Bundle:
        if current := self.slots().current:
            return self.open(current)
        raise BadInput(f"{self.label} has no release. `edgethermo-device install BUNDLE` installs one.")

    def status(self) -> dict[str, Any]:
        """Facts about the current release, which is checked against its manifest on the way."""
        current, previous, _, withdrawn, _ = self.slots()
        if current is None:
            return {"asset": self.asset or None, "release": None}
        bundle = self.open(current)
        return {
            "asset": current.asset,
            "release": current.release,
            "identity": bundle.identity,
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
        self,
        path: Path,
        allow_downgrade: bool = False,
        allow_other_asset: bool = False,
        formerly: Sequence[str] = (),
    ) -> tuple[Slot, str | None]:
        """Checks a bundle and makes it current. Also gives a notice if it will run on its fallback."""
        require_trusted(Bundle(path), self.allowed_signers)
        with self.locked():
            if change.is_on_trial(self.folder):
                self.keep()
            if formerly and self.asset:
                raise BadInput("In a root of many assets the site file changes too, so rename with `deploy`.")
            with self._made():
                self._keep_only(before := self.take_over(self, formerly))
                after, notice = self.stage(path, before, str(path), allow_downgrade, allow_other_asset)
                self.switch(after, self)
            self._keep_only(after)
            with suppress(OSError):
                self._rollback_mark(before.install).unlink()
        assert after.current
        return after.current, notice

    def take_over(self, earlier: "Root", formerly: Sequence[str]) -> Slots:
        """The slots of an asset as they are under this name, with their bundles in this folder."""
        slots = earlier.slots()
        disk.make_folder(self.releases)
        if earlier.asset != self.asset:
            for path in earlier.releases.iterdir():
                if path.is_file() and path != earlier.index:
                    disk.write_durably(self.releases / path.name, path.read_bytes())
            formerly = (*formerly, earlier.asset, *filter(None, [slots.current and slots.current.asset]))
            slots = renamed(slots, self.asset)
        return slots._replace(formerly=tuple(sorted({*slots.formerly, *formerly} - ({self.asset} - {""}))))

    def stage(
        self,
        path: Path,
        before: Slots,
        label: str,
        allow_downgrade: bool,
        allow_other_asset: bool,
        asset: str | None = None,
    ) -> tuple[Slots, str | None]:
        """Checks a bundle and puts it beside the others. It runs after a `switch` to the slots given."""
        # The checks that count are made on the device's own copy, which nobody else can change.
        with disk.draft(self.releases, "bundle") as copy, path.open("rb") as source:
            shutil.copyfileobj(source, copy)
            copy.flush()
            bundle = Bundle(copy.name, label)
            signer, release = require_trusted(bundle, self.allowed_signers), bundle.manifest.release
            held = self.asset or (before.current and before.current.asset)
            name = bundle.manifest.asset or asset or held
            if self.asset and name != held:
                raise CheckFailed(
                    f"{label} is for {name!r}, and this is the asset {held!r}. Leave out --asset."
                )
            if name != held and (not held or held in before.formerly):
                before = renamed(before, name)
            elif is_other := name != held:
                if not allow_other_asset:
                    raise CheckFailed(
                        f"{label} is for {name!r}, and this is the asset {held!r}. {OTHER_ASSET}"
                    )
                before, allow_downgrade = before._replace(formerly=()), is_other
            if before.current and release < before.current.release and not allow_downgrade:
                raise CheckFailed(
                    f"{label} is release {release}, older than the installed {before.current.release}. "
                    "Pass --allow-downgrade to install it all the same."
                )
            notice = require_self_test(bundle, cache=self.releases)
            slot = Slot(release, f"{release}-{bundle.identity[:16]}.etb", signer, name)
            disk.commit(copy, self.releases / slot.file)
        formerly = tuple(each for each in before.formerly if each != name)
        return Slots(slot, self._way_back(before, slot), os.urandom(8).hex(), None, formerly), notice

    def switch(self, slots: Slots, earlier: "Root") -> None:
        with self._held():
            disk.write_durably(self.index, encode_slots(slots))
        if earlier.asset != self.asset:
            disk.remove_durably(earlier.index)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps out any other install, of whichever asset."""
        with self._explained(), change.locked(self.folder):
            yield

    @contextmanager
    def changing(self, paths: Iterable[Path]) -> Iterator[None]:
        """See `change`. This, `undo` and `keep` are of the whole root, and need it `locked`."""
        try:
            with change.changing(self.folder, paths):
                yield
        except BaseException:
            self.keep()
            raise

    def undo(self) -> None:
        change.undo(self.folder)
        self.keep()

    def keep(self) -> None:
        """Ends a trial, and frees the room of all that is no longer needed."""
        change.keep(self.folder)
        marks, is_sure = set(self.state.glob("rollback-*")), True
        for each in [Root(self.folder), *self._folders()]:
            try:
                slots = each.slots()
            except BadInput:
                is_sure = False
                continue
            marks.discard(self._rollback_mark(slots.install))
            if slots.current:
                each._keep_only(slots)
            elif each.releases.is_dir():
                shutil.rmtree(each.releases)
        for path in marks if is_sure else ():
            with suppress(OSError):
                path.unlink()

    def rollback(self, expected: Slots | None = None, tested: bool = False) -> Slot:
        """Makes the previous release current, once it has passed its golden trace.

        A caller that decided on what it saw in `slots()` passes that, and is refused if it has changed
        or is changing. The agent does so, since it cannot wait.
        """
        if not self.releases.is_dir():
            raise BadInput(f"{self.label} has no previous release.")
        with self._held(wait=expected is None):
            slots = self.slots()
            if expected is not None and slots != expected:
                raise CheckFailed("Another install or rollback came first. Check the status and try again.")
            if slots.previous is None:
                raise BadInput(
                    f"{self.label} has no previous release. Install an older bundle with --allow-downgrade."
                )
            if not tested:
                require_self_test(self.open(slots.previous), cache=self.releases)
            disk.make_folder(self.state)
            disk.write_durably(self._rollback_mark(slots.install), b"")
            return slots.previous

    def _folders(self) -> "list[Root]":
        found = sorted(self.folder.glob(f"{change.MANY}/*"))
        names = [unquote(path.name) for path in found if path.is_dir()]
        return [Root(self.folder, name) for name in names if is_asset_name(name)]

    def _rollback_mark(self, install: str) -> Path:
        """It has no content, so nothing in it can be damaged and it fits on a full disk."""
        return self.state / f"rollback-{install}"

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
    def _made(self) -> Iterator[None]:
        """A refused first install leaves no folder, since assets/ alone makes a root one of many."""
        new = [folder for folder in (self.releases, self.releases.parent) if not folder.exists()]
        disk.make_folder(self.releases)
        try:
            yield
        finally:
            with suppress(OSError):
                for folder in new:
                    folder.rmdir()

    @contextmanager
    def _held(self, wait: bool = True) -> Iterator[None]:
        """Waits for any other switch or rollback. The lock is on a folder, so it needs no room on disk."""
        descriptor = os.open(self.releases, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with self._explained():
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                except BlockingIOError:
                    raise CheckFailed("Another install or rollback is under way.") from None
                yield
        finally:
            os.close(descriptor)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BadInput(
                f"Cannot change {self.folder}: {error.strerror}. It needs its owner's rights and room for "
                "three bundles. `edgethermo-device status` shows the release that runs."
            ) from error
