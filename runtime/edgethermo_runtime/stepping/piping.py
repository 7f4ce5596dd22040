"""Samples in, outputs out, both as CSV: the work of `edgethermo-device run`."""

import io
import math
from array import array
from collections.abc import Callable, Sequence
from typing import BinaryIO

from edgethermo_runtime.document import Document
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.stepping.rows import RowFormat
from edgethermo_runtime.stepping.samples import Row, read_samples
from edgethermo_runtime.stepping.stream import Stream

BATCH_TICKS = 256
MAX_MISSED_ROWS = 100_000
CLOCK_CHANGE_S = 3600


class Pipe:
    """Steps whatever has arrived in one native call, and writes its rows before it waits for more."""

    def __init__(self, stream: Stream, sink: BinaryIO, note: Callable[[str], None]) -> None:
        self._stream, self._sink, self._note = stream, sink, note
        self._format = RowFormat(stream.interface)
        self._header = self._format.header()
        self._times: list[float] = []
        self._inputs = array("f")
        self._latest: str | None = None
        self._skipping = False

    def run(self, source: io.BufferedIOBase, name: str) -> None:
        """Reads to the end. When a row is refused, the rows before it have been stepped and written."""
        try:
            for sample in read_samples(source, self._stream.interface, name, self._flush, self._note):
                self._take(sample, name)
        finally:
            self._flush()
        self._write([], [])

    def _take(self, sample: Row, name: str) -> None:
        stream = self._stream
        if stream.clock is None:
            self._inputs.fromlist(stream.inputs(0, sample.readings))
            return
        try:
            tick = stream.next_tick(sample.stamp)
        except BadInput as error:
            if not self._is_repeat(sample.stamp):
                raise BadInput(f"{name}, line {sample.line}: {error}") from None
            if not self._skipping:
                self._note(
                    f"{name}, line {sample.line}: the time goes back, as when daylight saving ends. "
                    "Rows are skipped until it passes the last tick."
                )
            self._skipping = True
            return
        self._latest, self._skipping = sample.stamp, False
        if stream.before_leap or tick - 1 != stream.tick:
            self._flush()
            stream.doubt(tick)
        missed = range(tick if stream.tick is None else stream.tick + 1, tick)
        if missed.stop - missed.start > MAX_MISSED_ROWS:
            self._note(f"{name}, line {sample.line}: over {MAX_MISSED_ROWS:,} missed ticks get no rows.")
            missed = range(0)
        for due in (*missed, tick):
            self._times.append(stream.clock.time(due))
            readings = sample.readings if due == tick else [math.nan] * len(sample.readings)
            self._inputs.fromlist(stream.inputs(due, readings))
            if len(self._times) == BATCH_TICKS:
                self._flush()

    def _is_repeat(self, stamp: str | None) -> bool:
        """Whether a refused stamp may be from the hour that a wall clock goes through twice."""
        clock, last = self._stream.clock, self._stream.tick
        if clock is None or clock.zone or last is None or stamp is None:
            return False
        try:
            time = clock.seconds(stamp)
        except BadInput:
            return False
        back = (clock.seconds(self._latest) if self._latest else clock.time(last)) - time
        return clock.tick(time) <= last and back <= CLOCK_CHANGE_S and (back >= 0 or self._skipping)

    def _flush(self) -> None:
        times, inputs = self._times, self._inputs
        if inputs:
            self._times, self._inputs = [], array("f")
            self._write(times, self._stream.runner.replay(inputs))

    def _write(self, times: Sequence[float], outputs: Sequence[float]) -> None:
        self._sink.write((self._header + self._format.rows(times, outputs)).encode())
        self._sink.flush()
        self._header = ""


class JsonPipe(Pipe):
    """Writes the rows as objects, into a document's list `rows`."""

    def __init__(self, stream: Stream, document: Document, note: Callable[[str], None]) -> None:
        super().__init__(stream, io.BytesIO(), note)
        self._document = document

    def _write(self, times: Sequence[float], outputs: Sequence[float]) -> None:
        self._document.extend("rows", self._format.objects(times, outputs))
