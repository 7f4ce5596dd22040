"""The last steps of every model, trained or imported: its golden trace, its report and its folder."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from edgethermo.data import ReadOptions
from edgethermo.data.saved import options_to_save
from edgethermo.monitor.program import Monitor
from edgethermo.report import Assessment, assess
from edgethermo.task import Fit
from edgethermo.training.dataset import Dataset
from edgethermo.training.recipe import RECIPE, Recipe
from edgethermo_export.build.golden import golden_inputs
from edgethermo_export.program import Floats
from edgethermo_export.program.model import GoldenTrace, Model


@dataclass(frozen=True)
class Trained:
    path: Path
    model: Model
    assessment: Assessment

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        return self.assessment.metrics

    @property
    def summary(self) -> RenderableType:
        """The scores beside their baselines, for `rich.print`."""
        return self.assessment.summary


def save(
    folder: Path,
    monitor: Monitor,
    dataset: Dataset,
    fits: Sequence[Fit],
    reading: ReadOptions,
    provenance: Mapping[str, Any],
    probes: Floats | None = None,
    examples: Floats | None = None,
    recipe: Recipe | None = None,
) -> Trained:
    """`provenance` names the `family`. `probes` are made-up samples to add to the golden trace.

    The rest of that resembles the history, or if there is none, the `examples`.
    """
    program = monitor.program
    channels = program.interface.channels
    stored = {**provenance, "trained_at": int(time.time())}
    if kept := options_to_save(reading, [channel.name for channel in channels]):
        stored["reading"] = kept
    examples = dataset.history.inputs(channels)[:, 1:] if examples is None else examples
    inputs = golden_inputs(program, examples, probes)
    # Both spend most of their time outside Python.
    with ThreadPoolExecutor(1) as beside:
        golden = beside.submit(GoldenTrace.record, program, inputs)
        assessment = assess(monitor, dataset.history, dataset.screening, fits, family=stored["family"])
        documents = assessment.documents | ({RECIPE: recipe.model_dump_json(indent=1)} if recipe else {})
    model = Model(program, golden.result(), stored)
    model.save(folder, documents)
    return Trained(folder, model, assessment)
