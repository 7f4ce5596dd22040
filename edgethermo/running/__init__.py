"""Replays a history through a model or a bundle, with the answers that a device would have given."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import edgethermo_runtime
from edgethermo.config import Config, reading_of
from edgethermo.data import Data, ReadOptions, read_history
from edgethermo.data.files.sources import expand
from edgethermo.data.history import History
from edgethermo.data.table import Doubles
from edgethermo.progress import note
from edgethermo.running.csv_text import lines
from edgethermo_export.atomic import atomic_file
from edgethermo_export.build.replay import replay_runs
from edgethermo_export.program import Floats
from edgethermo_export.program.model import Model
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import STATUSES, Interface
from edgethermo_runtime.stepping.clock import Clock, find_zone
from edgethermo_runtime.stepping.rows import RowFormat, text_cell

if TYPE_CHECKING:
    import pandas as pd

BLOCK_ROWS = 16384
_NUMBER = r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?"


@dataclass(frozen=True)
class Replayed:
    interface: Interface
    history: History
    outputs: Floats
    """`[rows, outputs]`"""

    def write(self, path: Path) -> None:
        """The same CSV text as `edgethermo-device run` gives, but that runs have their names and times."""
        history, is_runs = self.history, bool(self.history.runs)
        form = RowFormat(self.interface._replace(timing=None) if is_runs else self.interface)
        clock = Clock(self.interface.timing) if self.interface.timing else None
        with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            file.write(f"{text_cell(history.run_column)},time," * is_runs + form.header())
            for start in range(0, len(self.outputs), BLOCK_ROWS):
                rows = slice(start, start + BLOCK_ROWS)
                if is_runs:
                    leading = [list(_labels(history[rows]))]
                else:
                    leading = [list(map(clock.stamp, history.times[rows].tolist()))] if clock else []
                file.write(lines(leading, self.interface.outputs, self.outputs[rows]))

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(self.outputs, columns=[output.name for output in self.interface.outputs])
        for output in self.interface.outputs:
            if words := STATUSES if output.kind == "status" else output.labels:
                frame[output.name] = frame[output.name].map(dict(enumerate(words))).astype("str")
            elif output.kind == "alarm":
                frame[output.name] = frame[output.name].astype(int)
        history = self.history
        if history.runs and history.elapsed_s:
            frame.insert(0, "time", _elapsed(history))
        elif timing := self.interface.timing:
            times = pd.to_datetime(np.round(self.history.times * 1e6).astype(np.int64), unit="us")
            frame.insert(
                0,
                "time",
                times.tz_localize("UTC").tz_convert(find_zone(timing.zone)) if timing.zone else times,
            )
        if history.runs:
            names = pd.Series([name for name, _ in history.runs])
            names = pd.to_numeric(names) if names.str.fullmatch(_NUMBER).all() else names
            frame.insert(0, history.run_column, names.to_numpy()[history.run_of_row], allow_duplicates=True)
        return frame


def _elapsed(history: History) -> Doubles:
    """In the source's own unit, so that the rows can be joined to it."""
    return np.round(np.round(history.times, 6) / (history.elapsed_s or 1), 9)


def _labels(history: History) -> Iterator[str]:
    """Each row's run and time, as two cells."""
    assert history.timing is not None
    for (name, _), rows in zip(history.runs, history.spans, strict=True):
        run, cell = history[rows], name if re.fullmatch(_NUMBER, name) else text_cell(name)
        if run.elapsed_s:
            yield from (f"{cell},{time:.15g}" for time in _elapsed(run).tolist())
        else:
            clock = Clock(history.timing._replace(phase_s=round(run.times[0] % 1, 6)))
            yield from (f"{cell},{clock.stamp(time)}" for time in run.times.tolist())


def run(
    model: str | PathLike[str],
    data: Data,
    output: str | PathLike[str] | None = None,
    *,
    settings: Mapping[str, float] | None = None,
    config: Config | None = None,
    reading: ReadOptions | None = None,
) -> "pd.DataFrame":
    """A row per tick: `time`, the outputs and `status`. With `output`, it also writes them as CSV.

    Each independent run starts afresh, and a first column then names it.

    A model folder is compiled for this machine, and a bundle runs on the runtime. `settings` replaces
    the defaults of alarm levels and delays, by name. Of `config`, only the `[data]` table counts.
    """
    path, settings = Path(model), settings or {}
    reading = reading_of(config, reading)
    if not path.exists():
        raise BadInput(f"There is no model or bundle {path}. `edgethermo train` makes a model.")
    sources = [source.resolve() for source in (path, *expand(data)) if isinstance(source, Path)]
    if output is not None and Path(output).resolve() in sources:
        raise BadInput(f"The output {output} is also an input, which it would replace. Choose another name.")
    replayed = (_of_model if path.is_dir() else _of_bundle)(path, data, settings, reading)
    if output is not None:
        replayed.write(Path(output))
    return replayed.frame()


def setting_values(interface: Interface, given: Mapping[str, float]) -> dict[str, float]:
    """Every setting in order, with the given ones in place of their defaults."""
    defaults = {setting.name: setting.default for setting in interface.settings}
    for name, value in given.items():
        if name not in defaults:
            raise unknown("setting", name, defaults)
        if not abs(value) <= float(np.finfo(np.float32).max):
            raise BadInput(f"The setting {name!r} must be a finite number.")
    return defaults | dict(given)


def _of_bundle(bundle: Path, data: Data, settings: Mapping[str, float], reading: ReadOptions) -> Replayed:
    stream = edgethermo_runtime.load(bundle, settings)
    if stream.runner.notice:
        note(stream.runner.notice)
    history = read_history(data, reading.for_model(stream.bundle.manifest.provenance), like=stream.interface)
    inputs = np.ascontiguousarray(history.inputs(stream.interface.channels), np.float32)
    return Replayed(
        stream.interface, history, replay_runs(stream.runner, [inputs[rows] for rows in history.spans])
    )


def _of_model(folder: Path, data: Data, settings: Mapping[str, float], reading: ReadOptions) -> Replayed:
    model = Model.load(folder)
    interface = model.program.interface
    values = np.array([*setting_values(interface, settings).values()], np.float32)
    history = read_history(data, reading.for_model(model.provenance), like=interface)
    return Replayed(interface, history, history.replay(model.program, values))
