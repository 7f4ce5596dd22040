from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgethermo.cli.reading import reads_data
from edgethermo_export.cli.verbs import Answer

if TYPE_CHECKING:
    from edgethermo.data import ReadOptions


@reads_data
def command(
    model: Annotated[Path, typer.Argument(help="The model's folder.")],
    data: Annotated[list[str], typer.Argument(help="Files or patterns, with the predicted column in them.")],
    reading: "ReadOptions",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for metrics.json and report.html.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A TOML file whose [data] table says how to read.")
    ] = None,
) -> Answer:
    """Score a model on data: errors beside baselines, interval coverage, alarms and drift."""
    from edgethermo.report import evaluate

    assessment = evaluate(model, data, output=output, config=config, reading=reading)
    return Answer(assessment.summary, assessment.metrics)
