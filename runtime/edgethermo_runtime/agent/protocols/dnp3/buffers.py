"""The events that a master has yet to confirm. Binary inputs are class 1, and analog inputs class 2."""

from collections.abc import Callable, Iterable
from typing import Any

from py1815.events import MAX_INDEX, EventBuffers, EventClass
from py1815.objects import AnalogPoint, BinaryPoint, BinaryQuality

from edgethermo_runtime.agent.outstation import IN_FLIGHT, Event


class Buffers(EventBuffers):
    """The head of the queue of alarm events, which is on disk, and each point's latest other change.

    So they never overflow themselves, and what they indicate is that queue's state.
    """

    def __init__(self, confirm: Callable[[Event], None], cursor: dict[str, int]) -> None:
        super().__init__(capacity=IN_FLIGHT + 2 * (MAX_INDEX + 1))
        self._confirm, self._cursor = confirm, cursor
        self._origins: dict[int, Event] = {}
        self._flags: dict[int, int] = {}
        self._latest: dict[tuple[type, int], Any] = {}
        self.more_wait = False
        self.dropped = cursor.setdefault("dropped_confirmed", 0)

    def add_alarm(self, index: int, event: Event) -> None:
        point = BinaryPoint(bool(event.active), 0 if event.active is None else BinaryQuality.ONLINE)
        self._origins[self._add(index, point, event.time.timestamp()).order] = event

    def update_qualities(self, points: dict[int, BinaryPoint], time: float) -> None:
        """A point's first flags make no event. A master asks for them after a restart."""
        changed = [
            at for at, point in points.items() if self._flags.setdefault(at, point.flags) != point.flags
        ]
        self._supersede([self._add(at, points[at], time) for at in changed])

    def update_values(self, points: Iterable[tuple[int, AnalogPoint, float, float]]) -> None:
        """Each is an index, its value, its deadband and its time."""
        recorded = (
            self.record_analog(
                at, point, event_class=EventClass.CLASS_2, deadband=band, timestamp_ms=round(time * 1000)
            )
            for at, point, band, time in points
        )
        self._supersede([event for event in recorded if event])

    def drop(self, events: Iterable[Any]) -> None:
        super().drop(confirmed := list(events))
        for event in confirmed:
            if origin := self._origins.pop(event.order, None):
                self._confirm(origin)

    def classes_with_events(self, excluding: Iterable[Any] = ()) -> set[EventClass]:
        return super().classes_with_events(excluding) | ({EventClass.CLASS_1} if self.more_wait else set())

    def overflowed(self) -> bool:
        return self.dropped > self._cursor["dropped_confirmed"]

    @property
    def overflow_generation(self) -> int:
        return self.dropped

    def clear_overflow(self) -> None:
        self._cursor["dropped_confirmed"] = self.dropped

    def _supersede(self, events: list[Any]) -> None:
        """All at once, since each drop goes through every event."""
        latest = {(type(event), event.index): event for event in events}
        if earlier := [self._latest[point] for point in latest if point in self._latest]:
            self.drop(earlier)
        self._latest |= latest

    def _add(self, index: int, point: BinaryPoint, time: float) -> Any:
        # The library would leave out an event that repeats the last, as one may after others were dropped.
        self.prime_binary(index, BinaryPoint(not point.state))
        self._flags[index] = point.flags
        return self.record_binary(
            index, point, event_class=EventClass.CLASS_1, timestamp_ms=round(time * 1000)
        )
