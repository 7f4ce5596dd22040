"""Keeps an asset on its installed release, and goes back when a new one cannot start."""

import logging
import threading
from collections.abc import Callable

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.release import Release
from edgethermo_runtime.agent.uptime import read_clocks
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.errors import BadInput, EdgethermoError
from edgethermo_runtime.interface import Interface
from edgethermo_runtime.root import Root, Slot, Slots
from edgethermo_runtime.runners.selftest import require_self_test

log = logging.getLogger(__name__)


class Updater:
    """`admit` shows a release's interface to the sinks, which may refuse it."""

    def __init__(
        self, root: Root, asset: Asset, admit: Callable[[Asset, Interface], None], stop: threading.Event
    ) -> None:
        self._root, self._asset, self._admit, self._stop = root, asset, admit, stop
        self._seen: Slots | None = None
        self._running: Slot | None = None
        self._fault = ""
        self.rollbacks = 0

    def follow(self) -> bool:
        """Takes up what was installed or left to prime with, if anything. Raises only if nothing can run."""
        before = self._running
        try:
            if (slots := self._root.slots()) != self._seen:
                self._seen = slots
                self._take_up(slots)
        except EdgethermoError as error:
            if self._running is None:
                raise
            if str(error) != self._fault:
                log.error("%s Release %d keeps running.", error, self._running.release)
            self._fault = str(error)
        if primes := bool(self._running and self._root.history.exists() and not self._asset.site.replay):
            try:
                self._asset.advance([], read_clocks())
                log.info("Primed the model with %d ticks of history.", self._asset.prime(self._root.history))
            except BadInput as error:
                log.error("Cannot prime the model: %s", error)
            self._root.history.unlink()
        return primes or self._running != before

    def _take_up(self, slots: Slots) -> None:
        if slots.current is None:
            raise BadInput(f"{self._root.folder} has no release. Add one with `edgethermo-device install`.")
        if slots.current == self._running:
            return
        bundle = None
        try:
            bundle = self._tested(slots.current)
            self._start(slots.current, bundle)
        except EdgethermoError as error:
            if self._stop.is_set():
                # The signal that stops the agent reaches the child too, through no fault of the release.
                return
            # A sound release that misfits the site, and is no newcomer here, points at the site file.
            blame_site = bundle and self._asset.progress.bundle in ("", bundle.identity)
            if blame_site or slots.previous is None or self._asset.site.replay:
                raise
            log.error("Release %d cannot start: %s", slots.current.release, error)
            if slots.previous != self._running:
                self._start(slots.previous, self._tested(slots.previous))
            self._root.rollback(expected=slots)
            self.rollbacks += 1
            log.warning("Rolled back to release %d.", slots.previous.release)

    def _tested(self, slot: Slot) -> Bundle:
        """A child process runs its code first, so that code which crashes cannot take the agent down."""
        bundle = self._root.open(slot)
        require_self_test(bundle)
        return bundle

    def _start(self, slot: Slot, bundle: Bundle) -> None:
        asset, release = self._asset, Release(bundle, self._asset.site)
        self._admit(asset, release.interface)
        asset.take_up(release, read_clocks())
        self._running = slot
        log.info("Running release %d, with a tick every %g s.", release.number, release.clock.period_s)
        if release.runner.notice:
            log.warning("%s", release.runner.notice)
        for channel in release.interface.channels:
            if channel.name not in asset.site.sources and channel.role != "plan":
                log.warning("The site has no channel %r, so the model does without it.", channel.name)
        for name in asset.site.sources.keys() - release.channels:
            log.warning("This release has no use for the site's channel %r.", name)
