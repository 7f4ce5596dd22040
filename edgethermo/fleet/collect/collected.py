"""What has come back from one asset's device: three tables in Parquet, and its last status.

A table is a folder of numbered files. Messages join the last file of each, which is replaced whole. The
results' file goes last, and its metadata says which messages have been collected. After a cut, the other
tables are taken back to where it says, so no message is lost or doubled.

That metadata also has the format's version, and format 2 is read as it is. `device.json` has the last
contact, and every epoch that a gateway has told of, with its sequence numbers and life used. A sequence
number that a restored gateway has used again has the origin `ORIGIN_EPOCH`.
"""

import fcntl
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from edgethermo.data.history import History
from edgethermo.fleet.collect import ranges
from edgethermo.fleet.collect.contact import Contact, key_of
from edgethermo.fleet.collect.messages import COLUMNS, KEYS, TEXT, Batch, TableName
from edgethermo.fleet.collect.ranges import Ranges
from edgethermo.fleet.file import CONTACT
from edgethermo.fleet.gateways.survey import SurveyedEpoch
from edgethermo.fleet.jobs.job import COLLECTED
from edgethermo_runtime import disk
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import FAR, Timing

FORMAT_VERSION = 3
FILE_ROWS = 10_000
"""A file takes messages until it has this many, so that daily rounds do not leave a file each."""
MAX_TICKS = 999_999
"""Of history and collected samples together. Older ones are left out."""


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

    @contextmanager
    def changing(self) -> Iterator[Contact]:
        """Keeps other writers out of the folder, and stores what the block makes of the contact."""
        disk.make_folder(self.folder)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield (contact := self.contact())
            disk.update_durably(self.folder / CONTACT, contact.model_dump_json(indent=1).encode())
        finally:
            os.close(descriptor)

    def files(self) -> dict[str, Path]:
        """Those of the samples and results, by their names in a job."""
        paths = [*self._paths("samples"), *self._paths("results")]
        return {f"{COLLECTED}/{path.parent.name}/{path.name}": path for path in paths}

    def have(self) -> dict[str, Ranges]:
        """The numbers that have been collected of each epoch."""
        return {key: ranges.union(each) for key, each in self._ledger()["have"].items()}

    def add(
        self, batches: Sequence[Batch], passed: Sequence[Batch] = (), is_replay: bool = False
    ) -> Counter[str]:
        """Takes the new messages, in any order, and counts them by table. Those `passed` are another's."""
        with self.changing() as contact:
            ledger, new = self._ledger(), defaultdict[TableName, list[pa.Table]](list)
            have = {key: ranges.union(each) for key, each in ledger["have"].items()}
            before = dict(have)
            for batch in batches:
                for name, table in _unseen(batch, have).items():
                    new[name].append(table)
                _note_in(contact, batch, is_replay)
            for batch in passed:
                _unseen(batch, have)
            if have != before:
                self._write(ledger | {"have": have}, new)
        return Counter({name: sum(map(len, tables)) for name, tables in new.items()})

    def table(self, name: TableName) -> pd.DataFrame:
        return _frame(_joined(name, [*map(_read, self._paths(name))]))

    def on_ticks(self, name: TableName, timing: Timing) -> pd.DataFrame:
        """A table without its keys, indexed by each row's tick in seconds, as `timing` counts them."""
        frame = self.table(name)
        seconds = frame["time"].to_numpy("datetime64[us]").astype("int64") / 1e6
        seconds += 0 if timing.zone else frame["utc_offset_s"].to_numpy()
        ticks = -((timing.phase_s + 1e-6 - seconds) // timing.period_s)
        return frame.drop(columns=[*KEYS]).set_axis(timing.phase_s + ticks * timing.period_s)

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

    def _ledger(self) -> dict[str, Any]:
        """What has been collected, and how many rows the last file of each table has."""
        for path in self._paths("results")[-1:]:
            with _reading(path):
                metadata = pq.read_metadata(path)
                stored: dict[str, Any] = json.loads(metadata.metadata[b"edgethermo"])
                if stored["format_version"] == 2:
                    return {
                        "have": self._found_up_to(path),
                        "rows": dict.fromkeys(("samples", "results"), metadata.num_rows),
                    }
                if stored["format_version"] != FORMAT_VERSION:
                    raise BadInput(f"{path} was written by a newer edgethermo. Upgrade this one.")
                return {"have": stored["have"], "rows": stored["rows"]}
        return {"have": {}, "rows": {}}

    def _found_up_to(self, last: Path) -> dict[str, Ranges]:
        """Format 2 kept only the highest numbers, and may have holes below them."""
        paths = [
            path for name in ("results", "alarms") for path in self._paths(name) if path.name <= last.name
        ]
        frame = _frame(pa.concat_tables([_read(path, ["origin", "sequence"]) for path in paths]))
        return {
            key_of(str(origin), ""): ranges.of(own.to_numpy())
            for origin, own in frame.groupby("origin")["sequence"]
        }

    def _write(self, ledger: dict[str, Any], new: dict[TableName, list[pa.Table]]) -> None:
        last, rows = max([0, *(int(path.stem) for path in self._paths("results"))]), ledger["rows"]
        is_open = last > 0 and rows["results"] < FILE_ROWS
        for name in COLUMNS:
            path = self.folder / name / f"{last + (not is_open):06}.parquet"
            earlier = [_read(path)[: rows.get(name)]] if is_open and path.exists() else []
            fresh = _joined(name, new[name])
            whole = _joined(
                name, [*earlier, fresh.sort_by([("time", "ascending"), ("sequence", "ascending")])]
            )
            rows[name] = len(whole)
            metadata = {b"pandas": _pandas_types(whole.schema.remove_metadata())}
            if name == "results":
                metadata[b"edgethermo"] = json.dumps({"format_version": FORMAT_VERSION, **ledger}).encode()
            content = pa.BufferOutputStream()
            pq.write_table(whole.replace_schema_metadata(metadata), content, compression="zstd")
            disk.make_folder(path.parent)
            disk.write_durably(path, content.getvalue().to_pybytes())

    def _paths(self, name: TableName) -> list[Path]:
        return sorted((self.folder / name).glob("[0-9]" * 6 + ".parquet"))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, LookupError, TypeError) as error:
        raise BadInput(
            f"{path} is damaged. Restore it, or remove it and all later files to collect them again."
        ) from error


def _read(path: Path, columns: list[str] | None = None) -> pa.Table:
    with _reading(path), pq.ParquetFile(path) as file:
        return file.read(columns, use_threads=False).replace_schema_metadata()


def _unseen(batch: Batch, have: dict[str, Ranges]) -> dict[TableName, pa.Table]:
    """The rows that `have` lacks, which it is given."""
    key, (numbers, places) = key_of(batch.origin, batch.epoch), np.unique(batch.numbers, return_index=True)
    if not (is_new := ~ranges.holds(have.get(key, []), numbers)).any():
        return {}
    numbers, places = numbers[is_new], places[is_new]
    # A number that a restored gateway has used again gets an origin of its own, so the pair stays a key.
    others = ranges.union(
        *(each for other, each in have.items() if other.startswith(key_of(batch.origin, "")))
    )
    names = pa.array([batch.origin, f"{batch.origin}_{batch.epoch}"], TEXT)
    origins = names.take(ranges.holds(others, numbers).astype(np.int8))
    have[key] = ranges.union(have.get(key, []), ranges.of(numbers))
    return {
        name: table.take(places).set_column([*KEYS].index("origin"), "origin", origins)
        for name, table in batch.tables.items()
    }


def _note_in(contact: Contact, batch: Batch, is_replay: bool) -> None:
    """A message can be newer than the last survey, or come without one."""
    numbers, results, life = batch.numbers, batch.tables.get("results"), None
    if results and "life_used" in results.column_names:
        life = results["life_used"][int(numbers.argmax())].as_py()
    life = life if isinstance(life, float) and abs(life) < FAR else None
    known = contact.epochs.get(key_of(batch.origin, batch.epoch))
    if known is None or not known.first <= numbers.min() <= numbers.max() <= known.last:
        first = int(numbers.min()) if batch.epoch else 1
        epoch = SurveyedEpoch(
            id=batch.epoch, first=first, last=int(numbers.max()), life_from=life, life_to=life
        )
        contact.learn(batch.origin, epoch, known.is_replay if known else is_replay)


def _joined(name: TableName, tables: Sequence[pa.Table]) -> pa.Table:
    tables = tables or [pa.schema(COLUMNS[name]).empty_table()]
    kinds = Counter(
        key for key, _ in {(own.name, own.type) for schema in {t.schema for t in tables} for own in schema}
    )
    # A name that has changed its kind between releases stays readable as text.
    if mixed := {key for key, count in kinds.items() if count > 1}:
        tables = [
            t.cast(pa.schema(f.with_type(TEXT) if f.name in mixed else f for f in t.schema)) for t in tables
        ]
    return pa.concat_tables(tables, promote_options="default")


def _frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(use_threads=False, types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    return frame


@lru_cache(maxsize=64)
def _pandas_types(schema: pa.Schema) -> bytes:
    """So that `pandas.read_parquet` gives an alarm as a boolean, even where some are empty."""
    return bytes(
        pa.Schema.from_pandas(_frame(schema.empty_table()), preserve_index=False).metadata[b"pandas"]
    )
