"""What has come back from one asset's device: three tables in Parquet, and its last status.

A table is a folder of numbered files. Messages join the last file of each, which is replaced whole. The
results' file goes last, and its metadata says how far the collection has come. After a cut, the same messages
are fetched again and take their own places, so none is lost or doubled.
"""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from edgethermo.data.history import History
from edgethermo.fleet.gateways.device import Count, DeviceStatus, Text
from edgethermo.fleet.jobs.job import COLLECTED
from edgethermo_runtime import disk
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.interface import FAR, Timing

FORMAT_VERSION = 2
CONTACT = "device.json"
FILE_ROWS = 10_000
"""A file takes messages until it has this many, so that daily rounds do not leave a file each."""
MAX_COLUMNS = 5000
MAX_TICKS = 999_999
"""Of history and collected samples together. Older ones are left out."""

Table = Literal["alarms", "samples", "results"]
_KEYS = {"time": "datetime64[us, UTC]", "utc_offset_s": "int32", "origin": "str", "sequence": "int64"}
_EVENT = {"kind": "str", "alarm": "str", "active": "boolean", "cause": "str"}
_EVENT |= {"value": "float64", "level": "float64", "life_used": "float64", "reason": "str"}
_COLUMNS: dict[Table, dict[str, str]] = {
    "alarms": _KEYS | _EVENT,
    "samples": _KEYS,
    "results": _KEYS | {"release": "int64", "status": "str"},
}


class Message(BaseModel):
    """A line of `edgethermo-device record`: a result, a change of an alarm, or a correction of life used."""

    kind: Text
    asset: str | None = None
    origin: Annotated[str, Field(pattern=r"^\w{1,64}$")]
    sequence: Count
    time: Annotated[
        AwareDatetime, Field(gt=datetime(2, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))
    ]
    release: Count = 0
    status: Text | None = None
    samples: dict[str, float | None] = {}
    outputs: dict[str, float | Text | None] = {}
    alarms: dict[str, bool | None] = {}
    alarm: Text | None = None
    active: bool | None = None
    cause: Text | None = None
    value: float | None = None
    level: float | None = None
    life_used: float | None = None
    reason: Text | None = None


class Pending(BaseModel):
    """An install whose agent has not been seen healthy yet, and what to go back to."""

    identity: str
    earlier_identity: str | None
    earlier_site: str | None


class Contact(BaseModel):
    format_version: Literal[2] = 2
    time: AwareDatetime | None = None
    """When the device last answered."""
    status: DeviceStatus | None = None
    failure: str | None = None
    """Why the last attempt failed, if it did."""
    pending: Pending | None = None


class Collected:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def contact(self) -> Contact:
        try:
            return Contact.model_validate_json((self.folder / CONTACT).read_bytes())
        except FileNotFoundError:
            return Contact()
        except ValidationError:
            raise BadInput(
                f"{self.folder / CONTACT} is damaged or from a newer edgethermo. Remove it."
            ) from None

    def remember(self, **changes: Any) -> None:
        disk.make_folder(self.folder)
        contact = self.contact().model_copy(update=changes)
        disk.write_durably(self.folder / CONTACT, contact.model_dump_json(indent=1).encode())

    def heard(self, status: DeviceStatus) -> None:
        self.remember(time=datetime.now(UTC).replace(microsecond=0), status=status, failure=None)

    def files(self) -> dict[str, Path]:
        """Those of the samples and results, by their names in a job."""
        paths = [*self._paths("samples"), *self._paths("results")]
        return {f"{COLLECTED}/{path.parent.name}/{path.name}": path for path in paths}

    @contextmanager
    def locked(self) -> Iterator[None]:
        disk.make_folder(self.folder)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def reached(self) -> dict[str, int]:
        """The last sequence number of each origin. A new gateway or state folder is a new origin."""
        for path in self._paths("results")[-1:]:
            with _reading(path):
                stored = json.loads(pq.read_schema(path).metadata[b"edgethermo"])
                if stored["format_version"] != FORMAT_VERSION:
                    raise BadInput(f"{path} was written by a newer edgethermo. Upgrade this one.")
                return dict(stored["reached"])
        return {}

    def add(self, messages: Sequence[Message]) -> None:
        """Takes messages that come after `reached`, in their order."""
        reached = self.reached() | {message.origin: message.sequence for message in messages}
        stored = {"edgethermo": json.dumps({"format_version": FORMAT_VERSION, "reached": reached})}
        number = 1
        for last in self._paths("results")[-1:]:
            number = int(last.stem) + (pq.read_metadata(last).num_rows >= FILE_ROWS)
        results = [message for message in messages if message.kind == "result"]
        frames: dict[Table, pd.DataFrame] = {
            "alarms": _frame("alarms", [(m, {}) for m in messages if m.kind != "result"]),
            "samples": _frame("samples", [(m, m.samples) for m in results]),
            "results": _frame("results", [(m, {**m.outputs, **m.alarms}) for m in results]),
        }
        for name, frame in frames.items():
            path = self.folder / name / f"{number:06}.parquet"
            whole = _joined([_read(path), frame] if path.exists() else [frame])
            whole = whole.drop_duplicates(["origin", "sequence"], keep="last")
            table = pa.Table.from_pandas(whole, preserve_index=False)
            content = pa.BufferOutputStream()
            pq.write_table(
                table.replace_schema_metadata(table.schema.metadata | stored), content, compression="zstd"
            )
            disk.make_folder(path.parent)
            disk.write_durably(path, content.getvalue().to_pybytes())

    def table(self, name: Table) -> pd.DataFrame:
        frames = [_read(path) for path in self._paths(name)] or [_frame(name, [])]
        return frames[0] if len(frames) == 1 else _joined(frames)

    def on_ticks(self, name: Table, timing: Timing) -> pd.DataFrame:
        """A table without its keys, indexed by each row's tick in seconds, as `timing` counts them."""
        frame = self.table(name)
        seconds = frame["time"].to_numpy("datetime64[us]").astype("int64") / 1e6
        seconds += 0 if timing.zone else frame["utc_offset_s"].to_numpy()
        ticks = -((timing.phase_s + 1e-6 - seconds) // timing.period_s)
        return frame.drop(columns=[*_KEYS]).set_axis(timing.phase_s + ticks * timing.period_s)

    def after(self, history: History) -> tuple[pd.DataFrame, list[str]]:
        """A history's columns with the collected samples, a row per tick, and those that devices measure."""
        assert history.timing is not None
        frame = pd.DataFrame(history.samples, history.times, history.names, dtype=float)
        frame = frame.where(frame.abs() < FAR)
        if not self._paths("samples"):
            return frame, []
        samples = self.on_ticks("samples", history.timing).reindex(columns=history.names).astype(float)
        # A device's clock may wake in 1970, or be set to any year.
        latest = max(datetime.now(UTC).timestamp(), history.times[-1]) + 2 * 86_400
        samples = samples[(history.times[0] <= samples.index) & (samples.index <= latest)]
        samples = samples.where(samples.abs() < FAR).dropna(how="all")
        period_s, phase_s = history.period_s, history.timing.phase_s
        frame, samples = (
            part.set_axis(((part.index.to_numpy() - phase_s) / period_s).round().astype(int))
            for part in (frame, samples)
        )
        frame = frame.combine_first(samples.groupby(level=0).mean())[history.names]
        ticks = frame.index[frame.index > frame.index[-1] - MAX_TICKS]
        frame = frame.reindex(pd.RangeIndex(ticks[0], ticks[-1] + 1))
        measured = [name for name in history.names if samples[name].notna().any()]
        return frame.set_axis(phase_s + frame.index.to_numpy() * period_s), measured

    def _paths(self, name: Table) -> list[Path]:
        return sorted((self.folder / name).glob("[0-9]" * 6 + ".parquet"))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, LookupError, TypeError) as error:
        raise BadInput(
            f"{path} is damaged. Restore it, or remove it and all later files to collect them again."
        ) from error


def _read(path: Path) -> pd.DataFrame:
    with _reading(path), pq.ParquetFile(path) as file:
        frame: pd.DataFrame = file.read(use_threads=False).to_pandas(use_threads=False)
        return frame


def _frame(name: Table, rows: Sequence[tuple[Message, Mapping[str, Any]]]) -> pd.DataFrame:
    """The table's own columns, and then those that the device has named."""
    own = _COLUMNS[name]
    columns = {
        key: pd.Series([_field(message, key) for message, _ in rows], dtype=kind) for key, kind in own.items()
    }
    named = dict.fromkeys(key for _, cells in rows for key in cells)
    if len(named) > MAX_COLUMNS:
        raise CheckFailed(f"It sent over {MAX_COLUMNS:,} names of channels or outputs.")
    for key in named:
        cells = [row.get(key) for _, row in rows]
        if kinds := set(map(type, cells)) - {type(None)}:
            kind = "float64" if kinds == {float} else "boolean" if kinds == {bool} else "str"
            columns[f"{key} (device)" if key in own else key] = pd.Series(cells, dtype=kind)
    return pd.DataFrame(columns)


def _field(message: Message, key: str) -> Any:
    if key == "utc_offset_s":
        return int(offset.total_seconds()) if (offset := message.time.utcoffset()) else 0
    return message.time.astimezone(UTC) if key == "time" else getattr(message, key)


def _joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    whole = pd.concat(frames, ignore_index=True)
    # A name that has changed its kind between releases stays readable as text.
    mixed = {key: "str" for key, kind in whole.dtypes.items() if kind == "object"}
    return whole.astype(mixed) if mixed else whole
