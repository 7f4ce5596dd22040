"""Keeps an asset on its installed release, and does what the device's commands have left for it.

A release is tested and loaded on another thread, since an engine can take half an hour to build.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.intake import require_fed
from edgethermo_runtime.agent.release import Release
from edgethermo_runtime.agent.storage.members import first_head
from edgethermo_runtime.agent.uptime import read_clocks
from edgethermo_runtime.bundle.machine import require_fit
from edgethermo_runtime.bundle.manifest import SHARED_LIBRARY
from edgethermo_runtime.errors import BadInput, EdgethermoError
from edgethermo_runtime.interface import Interface
from edgethermo_runtime.root import Root
from edgethermo_runtime.root.slots import Slot, Slots
from edgethermo_runtime.runners import start
from edgethermo_runtime.runners.selftest import require_self_test


class Loading(NamedTuple):
    slots: Slots
    slot: Slot
    """The current one, or the previous if the current cannot start."""
    result: "Future[Release]"


class Misfit(BadInput):
    """A sound release that the site cannot feed. The second argument is its identity."""

    def __str__(self) -> str:
        return str(self.args[0])


class Updater:
    """`admit` shows a release to the sinks, which may refuse it. `wake` says that one is loaded."""

    def __init__(
        self, root: Root, asset: Asset, admit: Callable[[Asset, Interface], None], wake: Callable[[], None]
    ) -> None:
        self.asset, self._root, self._admit, self._wake = asset, root, admit, wake
        self._seen: Slots | None = None
        self._running: Slot | None = None
        self.loading: Loading | None = None
        self.failure: EdgethermoError | None = None
        """Why the installed release does not run."""
        self.rollbacks = 0
        self._undeletable: set[Path] = set()

    def look(self) -> bool:
        """Starts to load what was installed, and carries out requests. Says whether the asset has changed."""
        try:
            if not self.loading and (slots := self._root.slots()) != self._seen:
                self._seen = slots
                if slots.current is None:
                    raise BadInput(
                        f"{self._root.label} has no release. Add one with `edgethermo-device install`."
                    )
                if slots.current != self._running:
                    self._load(slots, slots.current)
        except (EdgethermoError, OSError) as error:
            return self._fail(error)
        return self.asset.running and not self.asset.site.replay and self._obey()

    def finish(self) -> bool:
        """Takes up a release that has been loaded, if there is one. Says whether the asset has changed."""
        if not (self.loading and self.loading.result.done()):
            return False
        (slots, slot, result), self.loading = self.loading, None
        try:
            self._take_up(slots, slot, result.result())
            if slot != slots.current:
                self._roll_back(slots)
            if not self.asset.site.replay:
                self._obey()
        except (EdgethermoError, OSError) as error:
            # A sound release that misfits the site, and is no newcomer here, points at the site file.
            blame_site = isinstance(error, Misfit) and self.asset.progress.bundle in ("", error.args[1])
            if blame_site or slot != slots.current or slots.previous is None or self.asset.site.replay:
                return self._fail(error)
            self.asset.report("release", f"Release {slot.release} cannot start: {error}")
            if slots.previous == self._running:
                self._roll_back(slots)
            else:
                self._load(slots, slots.previous)
        return True

    def _load(self, slots: Slots, slot: Slot) -> None:
        self.loading = Loading(slots, slot, Future())
        self.loading.result.add_done_callback(lambda _: self._wake())
        _jobs().put((self.loading.result, lambda: self._tested(slot)))

    def _tested(self, slot: Slot) -> Release:
        """A child process runs new code first, so that code which crashes cannot take the agent down."""
        bundle = self._root.open(slot)
        backend, notice = bundle.manifest.backend, None
        if backend == "tensorrt" and not self.asset.running and SHARED_LIBRARY in bundle.manifest.files:
            backend = "native"
        try:
            require_fed(self.asset.site, bundle.manifest.interface)
        except BadInput as error:
            raise Misfit(error, bundle.identity) from None
        if backend == "native" and bundle.identity == self.asset.progress.bundle:
            require_fit(bundle.label, bundle.manifest.target)
        else:
            notice = require_self_test(bundle, backend)
        runner = start(bundle, "native" if notice else backend)
        runner.notice = notice or runner.notice
        return Release(bundle, self.asset.site, runner)

    def _take_up(self, slots: Slots, slot: Slot, release: Release) -> None:
        asset, runner, first = self.asset, release.runner, not self.asset.running
        if runner.notice:
            asset.log.warning("%s", runner.notice)
        if slot == self._running and runner.backend == asset.release.runner.backend:
            return
        try:
            self._admit(asset, release.interface)
        except BadInput as error:
            raise Misfit(error, release.bundle.identity) from None
        asset.take_up(release, read_clocks(), slot.asset, slots.formerly)
        self._running, self.failure = slot, None
        if slot == slots.current:
            asset.report("release", None)
        asset.log.info("Running release %d, with a tick every %g s.", release.number, release.clock.period_s)
        for channel in release.interface.channels:
            if channel.name not in asset.site.sources and channel.role != "plan":
                asset.log.warning("The site has no channel %r, so the model does without it.", channel.name)
        for name in asset.site.sources.keys() - release.channels - asset.site.shared:
            asset.log.warning("This release has no use for the site's channel %r.", name)
        if first and release.bundle.manifest.backend == "tensorrt" and slot == slots.current:
            asset.log.info("The native code runs until the engines are ready.")
            self._load(slots._replace(previous=None), slot)

    def _roll_back(self, slots: Slots) -> None:
        try:
            previous = self._root.rollback(expected=slots, tested=True)
        except EdgethermoError as error:
            self._fail(error)
        else:
            self.rollbacks += 1
            self.asset.log.warning("Rolled back to release %d.", previous.release)

    def _fail(self, error: Exception) -> bool:
        self.failure = error if isinstance(error, EdgethermoError) else BadInput(f"{error}.")
        if not (self._running or self.asset.name):
            raise self.failure
        rest = f" Release {self._running.release} keeps running." if self._running else ""
        return self.asset.report("release", f"{self.failure}{rest}")

    def _obey(self) -> bool:
        asset, root, changed = self.asset, self._root, self.asset.reread_plan()
        if root.history not in self._undeletable and root.history.exists():
            try:
                asset.advance([], read_clocks())
                asset.log.info("Primed the model with %d ticks of history.", asset.prime(root.history))
            except (BadInput, OSError) as error:
                asset.log.error("Cannot prime the model: %s", error)
            self._remove(root.history)
            changed = True
        if root.correction not in self._undeletable and root.correction.exists():
            request = first_head(root.correction)
            if request is None:
                asset.report("life used", f"{root.correction} is damaged. Set life used again.")
            # It is removed at the next look, once the change has been committed.
            if request is None or request["id"] == asset.progress.correction:
                self._remove(root.correction)
            else:
                asset.correct_life_used(request, read_clocks())
            changed = True
        return changed

    def _remove(self, path: Path) -> None:
        """On a disk that has become read-only, a request must not be carried out again and again."""
        self._undeletable.add(path)
        with suppress(OSError):
            path.unlink()
            self._undeletable.remove(path)


@cache
def _jobs() -> "queue.SimpleQueue[tuple[Future[Release], Callable[[], Release]]]":
    """The queue of one thread. An executor's thread would make the agent wait for a build before it stops."""
    jobs: queue.SimpleQueue[tuple[Future[Release], Callable[[], Release]]] = queue.SimpleQueue()

    def work(result: "Future[Release]", job: Callable[[], Release]) -> None:
        try:
            result.set_result(job())
        except Exception as error:
            result.set_exception(error)

    def work_on() -> None:
        while True:
            work(*jobs.get())

    threading.Thread(target=work_on, daemon=True).start()
    return jobs
