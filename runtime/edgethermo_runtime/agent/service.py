"""`edgethermo-device serve`: one loop that owns the hub, fed by a thread for each connection."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Figure, Hub
from edgethermo_runtime.agent.intake import require_fed
from edgethermo_runtime.agent.protocols import parse_site
from edgethermo_runtime.agent.section import Section, read_toml
from edgethermo_runtime.agent.status import Status, names_of
from edgethermo_runtime.agent.updater import Updater
from edgethermo_runtime.agent.uptime import Now, read_clocks
from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError
from edgethermo_runtime.interface import Interface
from edgethermo_runtime.root import LAUNCHER, Root, change, libraries

log = logging.getLogger(__name__)

REPLAYED_AT_ONCE = 100
"""Readings for each asset. A replay's results would otherwise pile up in memory by the thousand."""
LOOKS_A_SECOND = 50
"""How many assets are checked for a new release each second."""
LOSSES = {
    "late": "Readings that came after their tick: %d. Check the sender's clock, late_s and replay.",
    "future": "Readings stamped in the future: %d. Check the sender's clock and this machine's.",
    "unreadable": "Readings that could not be read: %d. `edgethermo-device probe` shows what arrives.",
    "overflow": "Readings that came faster than they could be taken: %d. Send or poll less often.",
    "rejected": "Readings that cannot be measurements: %d. Check the sensors, and each channel's scale.",
}


class Signals:
    """Plain flags, since a handler that takes a lock can deadlock the thread that it interrupts."""

    def __init__(self) -> None:
        self.stop = self.reread = False
        self.crash: BaseException | None = None
        for number, flag in (signal.SIGTERM, "stop"), (signal.SIGINT, "stop"), (signal.SIGHUP, "reread"):
            signal.signal(number, lambda *_, flag=flag: setattr(self, flag, True))
        threading.excepthook = self._on_crash

    def _on_crash(self, crash: threading.ExceptHookArgs) -> None:
        """Stops the agent, so that its supervisor starts it again with every connection."""
        self.crash, self.stop = crash.exc_value, True


class Deployed(NamedTuple):
    """What a deployment can change under a running agent, besides its releases."""

    mark: str | None
    code: object

    @staticmethod
    def at(folder: Path) -> "Deployed":
        return Deployed(
            change.mark(folder), (change.read(folder, folder / LAUNCHER), libraries.installed(folder))
        )


class Setup(NamedTuple):
    """A site file as it was read, and the root's mark at that time."""

    keys: Section
    mark: str | None


def serve(folder: Path, site_file: Path) -> None:
    """Runs the installed releases until SIGTERM or SIGINT. Logs to stderr.

    It rereads the site at SIGHUP, and after a deployment that changes it. For new code it starts over.
    """
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    signals, code, earlier = Signals(), Deployed.at(folder).code, None
    while not signals.stop:
        if (seen := Deployed.at(folder)).code != code and Path(sys.argv[0]).parent == folder / "runtime":
            log.info("Starting again with the new code.")
            os.execv(folder / LAUNCHER, [LAUNCHER, "serve", str(site_file)])
        libraries.use(folder)
        try:
            earlier = _serve_site(folder, site_file, seen, signals, earlier)
        except BadInput as error:
            if Deployed.at(folder) != seen:
                continue
            if not change.is_on_trial(folder) or "NOTIFY_SOCKET" in os.environ:
                raise
            # Without a supervisor, nobody would start it again once the deployment has been undone.
            log.error("%s Waiting for the deployment to be undone.", error)
            while change.is_on_trial(folder) and Deployed.at(folder) == seen and not signals.stop:
                time.sleep(0.2)
    if signals.crash:
        raise CheckFailed(f"A connection's thread failed ({signals.crash!r}). Start the agent again.")
    log.info("Stopped.")


def _serve_site(
    folder: Path, site_file: Path, seen: Deployed, signals: Signals, earlier: Setup | None
) -> Setup:
    """Gives the site that ran: the `earlier` one, if the file's cannot."""
    try:
        content = change.read(folder, site_file) if change.is_changing(folder) else None
        setup = Setup(read_toml(site_file, content=content), seen.mark)
        Service(folder, setup, seen, signals).run()
    except BadInput as error:
        if earlier is None or Deployed.at(folder) != seen:
            raise
        log.error("%s The site stays as it was.", error)
        Service(folder, setup := earlier, seen, signals).run(f"{error} The site stays as it was.")
    return setup


def notify(state: str) -> None:
    """Tells systemd, if it is listening."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), socket.MSG_DONTWAIT, address.replace("@", "\0", address[0] == "@"))


class Service:
    """The agent under one version of the site file."""

    def __init__(self, folder: Path, setup: Setup, seen: Deployed, signals: Signals) -> None:
        self._folder, self._keys, self._seen, self._signals = folder, setup.keys, seen, signals
        self._is_over = False
        site, self._protocols = parse_site(setup.keys)
        for protocol in self._protocols:
            protocol.require_libraries()
        # A replay of old readings must not touch the life used and the alarms of the real equipment.
        state = Root(folder).state / ("replay" if site.replay else "")
        if site.replay and (live := {*site.outlets} & {*Status(Root(folder).state).outlets}):
            raise BadInput(
                f"A replay would publish past alarms where the live ones go, on {min(live)}. "
                "Give it another topic."
            )
        try:
            self._hub = hub = Hub(
                state, site, {key: names_of(Root(folder, key)) for key in site.assets}, setup.mark
            )
        except OSError as error:
            raise BadInput(f"Cannot open the agent's state in {state} ({error}).") from error
        self._updaters = [
            Updater(Root(folder, a.name), a, self._admit, hub.wake) for a in hub.assets.values()
        ]
        self._turns, self._look_at = cycle(self._updaters), 0.0
        self._warn_at = dict.fromkeys(LOSSES, 1)
        hub.figures["rollbacks_total"] = Figure(
            "Releases that could not start.", lambda: sum(updater.rollbacks for updater in self._updaters)
        )

    def run(self, refusal: str | None = None) -> None:
        """Until the agent is stopped, or has another site file or other code to go on with."""
        hub, signals = self._hub, self._signals
        for asset in hub.assets.values() if refusal else ():
            asset.problems["site"] = str(refusal)
        with closing(hub.store):
            self._start()
            with ExitStack() as connections:
                for protocol in self._protocols:
                    protocol.connect(hub, connections)
                notify("READY=1")
                while not (signals.stop or self._is_over):
                    batch, now = hub.collect()
                    piece = REPLAYED_AT_ONCE * len(hub.assets) if hub.site.replay else len(batch) + 1
                    for start in range(0, max(len(batch), 1), piece):
                        ticked = hub.advance(batch[start : start + piece], now)
                        for protocol in self._protocols:
                            protocol.publish(ticked, now)
                    self._look_around(now)
                    if signals.reread:
                        self._is_over |= self._reread()
                hub.advance(*hub.collect())
            hub.checkpoint(read_clocks())

    def _start(self) -> None:
        """Waits for the first release. The other assets join as theirs are loaded."""
        for updater in self._updaters:
            updater.look()
        while (
            any(u.loading for u in self._updaters)
            and not self._hub.running
            and not (self._signals.stop or self._is_over)
        ):
            self._look_around(self._hub.collect()[1])

    def _admit(self, asset: Asset, interface: Interface) -> None:
        for protocol in self._protocols:
            protocol.admit(self._hub, asset, interface)

    def _look_around(self, now: Now) -> None:
        # The signal that stops the agent reaches a release's test too, through no fault of the release.
        if self._signals.stop:
            return
        loaded = [updater for updater in self._updaters if updater.loading and updater.loading.result.done()]
        # A release that came with another site file must not be judged by this one.
        if (loaded or now.uptime >= self._look_at) and Deployed.at(self._folder) != self._seen:
            self._is_over = True
            return
        changed = [updater.asset for updater in loaded if updater.finish()]
        if now.uptime >= self._look_at:
            self._look_at = now.uptime + 1
            turns = islice(self._turns, min(len(self._updaters), LOOKS_A_SECOND))
            changed += [updater.asset for updater in turns if updater.look()]
            if [asset for asset in self._hub.running if asset.try_out(now)]:
                self._hub.show(now)
            self._warn()
            # Only this loop steps, and it has just stepped every tick that was over.
            notify("WATCHDOG=1")
        if changed:
            self._hub.keep(list(dict.fromkeys(changed)), read_clocks())

    def _warn(self) -> None:
        """Reports losses at the first, and then at each tenfold, so that they cannot flood the log."""
        for kind, threshold in self._warn_at.items():
            if (count := sum(asset.outcomes[kind] for asset in self._hub.assets.values())) >= threshold:
                self._warn_at[kind] = 10 * count
                log.warning(LOSSES[kind], count)

    def _reread(self) -> bool:
        """Says whether the site file is fit to go on with."""
        self._signals.reread = False
        try:
            site, protocols = parse_site(keys := read_toml(self._keys.path))
            for protocol in protocols:
                protocol.require_libraries()
            for asset in self._hub.running:
                if asset.name in site.assets:
                    require_fed(site.assets[asset.name], asset.release.interface)
        except EdgethermoError as error:
            log.error("%s The site stays as it was.", error)
            return False
        log.info("Read %s again.", keys.path)
        return True
