"""`edgethermo-device serve`: one loop that owns the station, fed by a thread for each connection."""

import logging
import queue
import signal
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from edgethermo_runtime import disk
from edgethermo_runtime.agent import register_map
from edgethermo_runtime.agent.payloads import read_payload
from edgethermo_runtime.agent.results import to_json
from edgethermo_runtime.agent.sampling import Readings
from edgethermo_runtime.agent.site import Site, read_site
from edgethermo_runtime.agent.station import Station
from edgethermo_runtime.agent.succession import Succession
from edgethermo_runtime.agent.uptime import Now, read_clocks, uptime
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.install.slots import Root

if TYPE_CHECKING:
    from edgethermo_runtime.agent.broker import Broker

log = logging.getLogger(__name__)

INBOX_SIZE = 1000
LONGEST_WAIT_S = 0.25
LOSSES = {
    "late": "Readings that came after their tick: %d. Check the sender's clock, late_s and replay.",
    "future": "Readings stamped in the future: %d. Check the sender's clock and this machine's.",
    "unreadable": "Readings that could not be read: %d. `edgethermo-device probe` shows what arrives.",
    "overflow": "Readings that came faster than they could be taken: %d. Send or poll less often.",
    "dropped": "Messages lost to a full queue: %d. mqtt.queue sets its size.",
}


def serve(root: Path, site: Path) -> None:
    """Runs the installed release on a site's readings until SIGTERM or SIGINT. Logs to standard error."""
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    chosen, device = read_site(site), Root(root)
    if chosen.mqtt:
        # Compiling paho from a zipapp takes 10 MiB for a moment. Done first, all the rest reuses that memory.
        with needing_libraries():
            import_module("paho.mqtt.client")
    # A replay of old readings must not touch the life used and the alarms of the real equipment.
    folder = device.state / "replay" if chosen.replay else device.state
    try:
        disk.make_folder(device.state)
        station = Station(folder, chosen)
        with closing(station.journal), needing_libraries():
            Service(device, station).run()
    except (sqlite3.Error, OSError) as error:
        raise BadInput(
            f"Cannot keep the agent's state in {folder} ({error}). "
            "Check the room on the disk and this user's rights."
        ) from error


@contextmanager
def needing_libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise BadInput(
            f"This site needs {error.name}. Run `pip install pymodbus pyserial paho-mqtt tomli`."
        ) from None


class Service:
    def __init__(self, root: Root, station: Station) -> None:
        self._station, self._site = station, station.site
        self._inbox: queue.Queue[Readings | None] = queue.Queue(INBOX_SIZE)
        self._stop = threading.Event()
        self._succession = Succession(root, station, self._stop)
        self._crash: BaseException | None = None
        self._broker: Broker | None = None
        self._sent, self._beat_at, self._uptime_s = 0, 0.0, 0
        self._warn_at = dict.fromkeys(LOSSES, 1)

    def run(self) -> None:
        station, started, looked = self._station, uptime(), 0.0
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop.set())
        threading.excepthook = self._on_crash
        self._succession.follow()
        if self._stop.is_set():
            return
        with ExitStack() as stack:
            stack.callback(self._stop.set)
            self._connect(stack, self._site)
            while not self._stop.is_set():
                batch, now = self._collect()
                stepped = station.advance(batch, now)
                self._publish(now, stepped)
                if now.uptime - looked >= 1:
                    looked, self._uptime_s = now.uptime, int(now.uptime - started)
                    self._succession.follow()
                    self._warn()
            station.advance(*self._collect())
            self._publish(read_clocks(), False)
        if self._broker:
            station.journal.forget_messages(self._broker.delivered())
        station.checkpoint(read_clocks())
        if self._crash:
            raise CheckFailed(f"A connection's thread failed ({self._crash!r}). Start the agent again.")
        log.info("Stopped.")

    def _connect(self, stack: ExitStack, site: Site) -> None:
        if site.registers:
            from edgethermo_runtime.agent.register_server import serving_registers

            stack.enter_context(serving_registers(site.registers, self._registers))
            log.info(
                "Serving registers on %s, as %s lists them.",
                site.registers,
                self._station.folder / "points.csv",
            )
        if site.metrics:
            from edgethermo_runtime.agent.metrics import exposition, serving_metrics

            def metrics() -> str:
                connected = bool(self._broker and self._broker.ready.is_set())
                return exposition(self._station, connected, self._succession.rollbacks)

            stack.enter_context(serving_metrics(site.metrics, metrics))
            log.info("Serving metrics on http://%s/metrics.", site.metrics)
        if site.mqtt:
            from edgethermo_runtime.agent.broker import Broker

            topics = [channel.topic for channel in site.subscribed]
            self._broker = stack.enter_context(Broker(site.mqtt, topics, self._on_message, self._wake))
        if site.polled:
            from edgethermo_runtime.agent.polling import pollers

            for poller in pollers(site.polled):
                threading.Thread(target=poller.run, args=[self._deliver, self._stop], daemon=True).start()

    def _collect(self) -> tuple[list[Readings], Now]:
        """Waits for something to do. Gives the time, and every reading that came before it."""
        wait_s = min(LONGEST_WAIT_S, self._station.timekeeper.wait_s(read_clocks()))
        items = []
        with suppress(queue.Empty):
            items.append(self._inbox.get(timeout=max(wait_s, 1e-3)))
        now = read_clocks()
        items += [self._inbox.get_nowait() for _ in range(self._inbox.qsize())]
        return [item for item in items if item], now

    def _publish(self, now: Now, stepped: bool) -> None:
        broker, station = self._broker, self._station
        if not (broker and self._site.mqtt):
            return
        station.journal.forget_messages(broker.delivered())
        for message in station.journal.messages(self._sent, broker.room):
            broker.send(message)
            self._sent = message.sequence
        if broker.ready.is_set() and (stepped or now.uptime >= self._beat_at):
            self._beat_at = now.uptime + self._site.mqtt.heartbeat_s
            health = {
                "sent": station.release.clock.stamp(now.wall),
                "release": station.release.number,
                "sequence": station.progress.sequence,
                "queued": station.journal.waiting,
                "dropped": station.progress.dropped,
                "damaged": [file.name for file in station.damaged],
            }
            broker.beat(to_json(station.present.at(uptime())._asdict() | health))

    def _warn(self) -> None:
        """Reports losses at the first, and then at each tenfold, so that they cannot flood the log."""
        for kind, threshold in self._warn_at.items():
            count = self._station.progress.dropped if kind == "dropped" else self._station.outcomes[kind]
            if count >= threshold:
                self._warn_at[kind] = 10 * count
                log.warning(LOSSES[kind], count)

    # The rest runs on the connections' threads.

    def _registers(self) -> list[int]:
        present, progress = self._station.present, self._station.progress
        result, order = present.at(uptime()), self._site.register_order
        return register_map.image(
            progress.values, progress.alarms, order, result, present.time, self._uptime_s
        )

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        channels = [channel for channel in self._site.subscribed if channel.topic == topic]
        for readings in read_payload(channels, payload, retained, uptime()):
            self._deliver(readings)

    def _deliver(self, readings: Readings) -> None:
        """A replay waits its turn. Live readings must not, or those behind would seem newer than they are."""
        try:
            self._inbox.put(readings, block=self._site.replay)
        except queue.Full:
            self._station.outcomes["overflow"] += len(readings.values)

    def _wake(self) -> None:
        if self._inbox.empty():
            with suppress(queue.Full):
                self._inbox.put_nowait(None)

    def _on_crash(self, crash: threading.ExceptHookArgs) -> None:
        """Stops the agent, so that its supervisor starts it again with every connection."""
        self._crash = crash.exc_value
        self._stop.set()
