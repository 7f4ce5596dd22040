"""Replays a history through a model or a bundle, with the answers that a device would have given."""

from collections.abc import Mapping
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
from edgethermo.progress import note, track
from edgethermo_export.atomic import atomic_file
from edgethermo_export.program import Floats
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import STATUSES, Interface
from edgethermo_runtime.stepping.clock import find_zone
from edgethermo_runtime.stepping.rows import RowFormat

if TYPE_CHECKING:
    import pandas as pd

BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Replayed:
    interface: Interface
    history: History
    outputs: Floats
    """`[rows, outputs]`"""

    def write(self, path: Path) -> None:
        """The same CSV text as `edgethermo-device run` gives."""
        form = RowFormat(self.interface)
        with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            file.write(form.header())
            for start in range(0, len(self.outputs), BLOCK_ROWS):
                rows = slice(start, start + BLOCK_ROWS)
                file.write(form.rows(self.history.times[rows].tolist(), self.outputs[rows].ravel().tolist()))

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(self.outputs, columns=[output.name for output in self.interface.outputs])
        for output in self.interface.outputs:
            if words := STATUSES if output.kind == "status" else output.labels:
                frame[output.name] = frame[output.name].map(dict(enumerate(words))).astype("str")
            elif output.kind == "alarm":
                frame[output.name] = frame[output.name].astype(int)
        if timing := self.interface.timing:
            times = pd.to_datetime(np.round(self.history.times * 1e6).astype(np.int64), unit="us")
            frame.insert(
                0,
                "time",
                times.tz_localize("UTC").tz_convert(find_zone(timing.zone)) if timing.zone else times,
            )
        return frame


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

    A model folder runs on the reference interpreter, and a bundle on the runtime. `settings` replaces the
    defaults of alarm levels and delays, by name. Of `config`, only the `[data]` table counts.
    """
    path, settings = Path(model), settings or {}
    reading = reading_of(config, reading)
    if not path.exists():
        raise BadInput(f"There is no model or bundle {path}. `edgethermo train` makes a model.")
    sources = [source.resolve() for source in (path, *expand(data)) if isinstance(source, Path)]
    if output is not None and Path(output).resolve() in sources:
        raise BadInput(f"The output {output} is also an input, which it would replace. Choose another name.")
    replayed = (_on_reference if path.is_dir() else _on_runtime)(path, data, settings, reading)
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


def _on_runtime(bundle: Path, data: Data, settings: Mapping[str, float], reading: ReadOptions) -> Replayed:
    stream = edgethermo_runtime.load(bundle, settings)
    if stream.runner.notice:
        note(stream.runner.notice)
    history = read_history(data, reading.for_model(stream.bundle.manifest.provenance), like=stream.interface)
    outputs = stream.runner.replay(
        np.ascontiguousarray(history.inputs(stream.interface.channels), np.float32)
    )
    return Replayed(stream.interface, history, np.frombuffer(outputs, np.float32).reshape(len(history), -1))


def _on_reference(folder: Path, data: Data, settings: Mapping[str, float], reading: ReadOptions) -> Replayed:
    # Imported here, since a bundle needs neither onnxruntime nor treelite.
    from edgethermo_export.program.model import Model
    from edgethermo_export.program.reference import Reference

    model = Model.load(folder)
    program = model.program
    reference = Reference(
        program, np.array([*setting_values(program.interface, settings).values()], np.float32)
    )
    history = read_history(data, reading.for_model(model.provenance), like=program.interface)
    blocks = np.array_split(history.inputs(program.interface.channels), len(history) // 256 + 1)
    outputs = [reference.replay(block) for block in track(blocks, "Running")]
    return Replayed(program.interface, history, np.concatenate(outputs))
