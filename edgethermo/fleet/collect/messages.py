"""Turns what a gateway sends into Arrow tables. All of it is checked and bounded, since it may be hostile."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import IO, Annotated, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from edgethermo.fleet.gateways.ssh import printable
from edgethermo.fleet.gateways.survey import Count, EpochId, Origin, Survey, Text
from edgethermo_runtime.agent.storage.members import FORMAT_VERSION, GZIP, START
from edgethermo_runtime.agent.storage.tables import COUNTERS
from edgethermo_runtime.agent.storage.transfer import COMMENTED
from edgethermo_runtime.errors import CheckFailed

MAX_LINE_BYTES, MAX_MEMBER_BYTES, MAX_CELLS = 1 << 20, 64 << 20, 1 << 25
MAX_COLUMNS = 5000
LINES = 10_000
"""Of JSON, taken at a time."""

TableName = Literal["alarms", "samples", "results"]
TEXT = pa.large_string()
KEYS = {"time": pa.timestamp("us", "UTC"), "utc_offset_s": pa.int32(), "origin": TEXT, "sequence": pa.int64()}
_EVENT = {"kind": TEXT, "alarm": TEXT, "active": pa.bool_(), "cause": TEXT}
_EVENT |= {"value": pa.float64(), "level": pa.float64(), "life_used": pa.float64(), "reason": TEXT}
COLUMNS: dict[TableName, dict[str, Any]] = {
    "alarms": KEYS | _EVENT,
    "samples": KEYS,
    "results": KEYS | {"release": pa.int64(), "status": TEXT},
}
_EARLIEST, _LATEST = datetime(2, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


class Batch(NamedTuple):
    """Messages of one epoch: `samples` and `results` row for row, or `alarms`."""

    asset: str | None
    origin: str
    epoch: str
    tables: dict[TableName, pa.Table]

    @property
    def numbers(self) -> NDArray[np.int64]:
        return np.asarray(next(iter(self.tables.values()))["sequence"])


class TransferHead(BaseModel):
    """What a packed record starts with."""

    survey: Survey
    after: dict[Origin, Count]


class End(BaseModel):
    end: Literal[True]


class _Sender(BaseModel):
    asset: Text | None = None
    origin: Origin
    epoch: EpochId = ""


class _ResultFields(BaseModel):
    release: Count = 0
    status: Text | None = None
    outputs: dict[str, float | Text | None] = {}
    alarms: dict[str, bool | None] = {}


class Message(_Sender, _ResultFields):
    """A line of `edgethermo-device record`: a result, a change of an alarm, or a correction of life used."""

    kind: Text
    sequence: Count
    time: Annotated[AwareDatetime, Field(gt=_EARLIEST, lt=_LATEST)]
    samples: dict[str, float | None] = {}
    alarm: Text | None = None
    active: bool | None = None
    cause: Text | None = None
    value: float | None = None
    level: float | None = None
    life_used: float | None = None
    reason: Text | None = None

    @property
    def utc_offset_s(self) -> int:
        return int(offset.total_seconds()) if (offset := self.time.utcoffset()) else 0


class _Template(_ResultFields):
    time: Annotated[str, Field(pattern=r"^(\.\d{1,9})?[+-]\d\d:\d\d(:\d\d)?$")]
    rejected: dict[str, Any] = {}


class _TableHead(_Sender):
    """Of one of the runtime's tables."""

    rows: Annotated[int, Field(gt=0)]
    outputs: list[str]
    samples: list[str]
    templates: list[_Template]


def head_of(path: Path) -> TransferHead | None:
    """From the comment of a file of lines. Before 0.3 there was none."""
    with path.open("rb") as file:
        if file.read(len(COMMENTED)) != COMMENTED:
            return None
        checksum, line = file.read(8), file.readline(MAX_MEMBER_BYTES)
    try:
        if checksum != b"%08x" % zlib.crc32(line):
            raise ValueError("its start is damaged")
        return TransferHead.model_validate_json(line)
    except ValueError as error:
        raise _unreadable(error) from None


def from_lines(stream: IO[bytes]) -> Iterator[Batch]:
    def messages() -> Iterator[Message]:
        while line := stream.readline(MAX_LINE_BYTES):
            if not line.endswith(b"\n") and len(line) < MAX_LINE_BYTES:
                return  # The transfer was cut here, which its exit status will tell.
            if line.startswith(b"{"):  # Anything else is a login script's.
                yield Message.model_validate_json(line)

    found = messages()
    try:
        while some := list(islice(found, LINES)):
            yield from batches_of(some)
    except ValidationError as error:
        raise _unreadable(error) from None


def from_packed(stream: IO[bytes]) -> Iterator[TransferHead | Batch | End]:
    try:
        for member in _members(stream):
            line, _, payload = member.partition(b"\n")
            head = json.loads(line)
            if head["format_version"] != FORMAT_VERSION:
                raise CheckFailed("It was written by a newer runtime. Upgrade this edgethermo.")
            if "rows" in head:
                yield _unpacked(_TableHead.model_validate(head), payload)
            elif "messages" in head:
                yield from batches_of(list(map(Message.model_validate, head["messages"])))
            else:
                yield (TransferHead if "survey" in head else End).model_validate(head)
    except (ValueError, LookupError, TypeError, RecursionError, zlib.error) as error:
        raise _unreadable(error) from None


def batches_of(messages: Sequence[Message]) -> Iterator[Batch]:
    groups: dict[tuple[str | None, str, str, bool], list[Message]] = defaultdict(list)
    for message in messages:
        groups[message.asset, message.origin, message.epoch, message.kind == "result"].append(message)
    for (asset, origin, epoch, is_result), some in groups.items():
        named: dict[TableName, list[Mapping[str, Any]]] = {"alarms": []}
        if is_result:
            named = {
                "samples": [m.samples for m in some],
                "results": [{**m.outputs, **m.alarms} for m in some],
            }
        own = {key: kind for name in named for key, kind in COLUMNS[name].items()}
        columns = {
            key: pa.array([getattr(message, key) for message in some], kind) for key, kind in own.items()
        }
        yield Batch(
            asset, origin, epoch, {name: _table(name, columns, _named(rows)) for name, rows in named.items()}
        )


def _members(stream: IO[bytes]) -> Iterator[bytes]:
    """After whatever a login script printed. One that is cut short is left out."""
    rest = b""
    while START not in rest and (more := stream.read(4096)):
        rest = rest[-len(START) :] + more
    rest = rest[rest.find(START) :] * (START in rest)
    inflater = zlib.decompressobj(GZIP)
    content = bytearray()
    while rest := rest or stream.read(1 << 14):
        content += inflater.decompress(rest, MAX_MEMBER_BYTES - len(content))
        if len(content) >= MAX_MEMBER_BYTES:
            raise ValueError(f"it is over {MAX_MEMBER_BYTES >> 20} MiB")
        rest = inflater.unused_data
        if inflater.eof:
            yield bytes(content)
            inflater, content = zlib.decompressobj(GZIP), bytearray()


def _unpacked(head: _TableHead, payload: bytes) -> Batch:
    size, width = 8 * len(COUNTERS) * head.rows, len(head.outputs) + len(head.samples)
    counters = dict(
        zip(COUNTERS, _columns(payload[:size], 8, len(COUNTERS), head.rows).view(np.int64), strict=True)
    )
    numbers = _shortest(_columns(payload[size:], 4, width, head.rows).view(np.float32))
    which, seconds, templates = counters["template"], counters["seconds"], head.templates
    if not (_EARLIEST.timestamp() < seconds.min() <= seconds.max() < _LATEST.timestamp()):
        raise ValueError("a time is out of range")
    if not (
        0 <= which.min() <= which.max() < len(templates)
        and 0 <= counters["sequence"].min() <= counters["sequence"].max() < 2**62
    ):
        raise ValueError("a number is out of range")
    texts = _named([{**template.outputs, **template.alarms} for template in templates])
    if len(texts) * head.rows > MAX_CELLS:
        raise ValueError("it is too large")
    zeros = [datetime.fromisoformat(f"1970-01-01T00:00:00{template.time}") for template in templates]
    shifts_us = np.array([round(zero.timestamp() * 1e6) for zero in zeros])
    of_templates = {
        "utc_offset_s": [-int(shift // 1_000_000) for shift in shifts_us],
        "origin": [head.origin] * len(templates),
        "release": [template.release for template in templates],
        "status": [template.status for template in templates],
    }
    indices = pa.array(which)
    own = {key: pa.array(cells, COLUMNS["results"][key]).take(indices) for key, cells in of_templates.items()}
    own["time"] = pa.array(seconds * 1_000_000 + shifts_us[which], KEYS["time"])
    own["sequence"] = pa.array(counters["sequence"])
    for values, name in zip(numbers[len(head.outputs) :], head.samples, strict=True):
        values[np.array([name in template.rejected for template in templates])[which]] = np.nan
    columns = [pa.array(values, from_pandas=True) for values in numbers]
    outputs = dict(zip(head.outputs, columns, strict=False)) | {
        key: text.take(indices) for key, text in texts.items()
    }
    samples = dict(zip(head.samples, columns[len(head.outputs) :], strict=True))
    tables: dict[TableName, pa.Table] = {
        "samples": _table("samples", own, samples),
        "results": _table("results", own, outputs),
    }
    return Batch(head.asset, head.origin, head.epoch, tables)


def _columns(planes: bytes, size: int, count: int, rows: int) -> NDArray[Any]:
    kind = np.dtype(f"<u{size}")
    differences = np.frombuffer(planes, np.uint8).reshape(size, count * rows).T.copy().view(kind)
    return np.cumsum(
        differences.reshape(count, rows) - np.frombuffer(b"\x80" * size, kind), axis=1, dtype=kind
    )


def _shortest(values: NDArray[np.float32]) -> NDArray[np.float64]:
    """As the messages write them: 61.3, and not 61.29999924."""
    with np.errstate(all="ignore"):
        exact = values.astype(float)
        short, exponents = exact.copy(), np.floor(np.log10(np.abs(exact)))
        for digits in 9, 8, 7:
            places = digits - 1 - exponents
            up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
            rounded = np.round(exact * up / down) * down / up
            np.copyto(short, rounded, where=rounded.astype(np.float32) == values)
    return short


def _named(rows: Sequence[Mapping[str, Any]]) -> dict[str, pa.Array]:
    names, columns = dict.fromkeys(key for row in rows for key in row), {}
    if len(names) * len(rows) > MAX_CELLS:
        raise CheckFailed("It sent too many names of channels or outputs.")
    for key in names:
        cells = [row.get(key) for row in rows]
        kinds = set(map(type, cells)) - {type(None)}
        if kinds in ({float}, {bool}):
            columns[key] = pa.array(cells)
        elif kinds:
            columns[key] = pa.array([None if cell is None else str(cell) for cell in cells], TEXT)
    return columns


def _table(name: TableName, own: Mapping[str, pa.Array], named: Mapping[str, pa.Array]) -> pa.Table:
    """The table's own columns, and then those that the device has named and filled."""
    if len(named) > MAX_COLUMNS:
        raise CheckFailed(f"It sent over {MAX_COLUMNS:,} names of channels or outputs.")
    columns = {key: own[key] for key in COLUMNS[name]}
    filled = {key: column for key, column in named.items() if column.null_count < len(column)}
    return pa.table(columns | {f"{key} (device)" if key in columns else key: c for key, c in filled.items()})


def _unreadable(error: Exception) -> CheckFailed:
    where = str(error)
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        where = " ".join([*map(str, fault["loc"]), fault["msg"]])
    return CheckFailed(f"It holds a message that cannot be read ({printable(where):.200}).")
