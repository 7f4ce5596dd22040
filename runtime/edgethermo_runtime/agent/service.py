"""`edgethermo-device serve`: one loop that owns the hub, fed by a thread for each connection."""

import logging
import signal
import threading
from contextlib import ExitStack, closing
from pathlib import Path

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Figure, Hub
from edgethermo_runtime.agent.protocols import Protocol, read_site
from edgethermo_runtime.agent.updater import Updater
from edgethermo_runtime.agent.uptime import read_clocks
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.interface import Interface
from edgethermo_runtime.root import Root

log = logging.getLogger(__name__)

LOSSES = {
    "late": "Readings that came after their tick: %d. Check the sender's clock, late_s and replay.",
    "future": "Readings stamped in the future: %d. Check the sender's clock and this machine's.",
    "unreadable": "Readings that could not be read: %d. `edgethermo-device probe` shows what arrives.",
    "overflow": "Readings that came faster than they could be taken: %d. Send or poll less often.",
}


def serve(folder: Path, site_file: Path) -> None:
    """Runs the installed release on a site's readings until SIGTERM or SIGINT. Logs to standard error."""
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    (site, protocols), root = read_site(site_file), Root(folder)
    for protocol in protocols:
        protocol.require_libraries()
    # A replay of old readings must not touch the life used and the alarms of the real equipment.
    state = root.state / "replay" if site.replay else root.state
    try:
        hub = Hub(state, site)
        with closing(hub.store):
            Service(root, hub, protocols).run()
    except OSError as error:
        raise BadInput(
            f"Cannot keep the agent's state in {state} ({error}). "
            "Check the room on the disk and this user's rights."
        ) from error


class Service:
    def __init__(self, root: Root, hub: Hub, protocols: list[Protocol]) -> None:
        self._hub, self._protocols, self._stop = hub, protocols, threading.Event()
        self._updaters = [Updater(root, asset, self._admit, self._stop) for asset in hub.assets.values()]
        self._crash: BaseException | None = None
        self._warn_at = dict.fromkeys(LOSSES, 1)
        hub.figures["rollbacks_total"] = Figure(
            "Releases that could not start.", lambda: sum(updater.rollbacks for updater in self._updaters)
        )

    def run(self) -> None:
        hub, looked = self._hub, 0.0
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop.set())
        threading.excepthook = self._on_crash
        self._look_around()
        with ExitStack() as connections:
            for protocol in self._protocols:
                protocol.connect(hub, connections)
            while not self._stop.is_set():
                batch, now = hub.collect()
                ticked = hub.advance(batch, now)
                for protocol in self._protocols:
                    protocol.publish(ticked, now)
                if now.uptime - looked >= 1:
                    looked = now.uptime
                    self._look_around()
            hub.advance(*hub.collect())
        hub.checkpoint(read_clocks())
        if self._crash:
            raise CheckFailed(f"A connection's thread failed ({self._crash!r}). Start the agent again.")
        log.info("Stopped.")

    def _admit(self, asset: Asset, interface: Interface) -> None:
        for protocol in self._protocols:
            protocol.admit(self._hub, asset, interface)

    def _look_around(self) -> None:
        if sum(updater.follow() for updater in self._updaters):
            self._hub.checkpoint(read_clocks())
        # Losses are reported at the first, and then at each tenfold, so that they cannot flood the log.
        for kind, threshold in self._warn_at.items():
            if (count := sum(asset.outcomes[kind] for asset in self._hub.assets.values())) >= threshold:
                self._warn_at[kind] = 10 * count
                log.warning(LOSSES[kind], count)

    def _on_crash(self, crash: threading.ExceptHookArgs) -> None:
        """Stops the agent, so that its supervisor starts it again with every connection."""
        self._crash = crash.exc_value
        self._stop.set()
