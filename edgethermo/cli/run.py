from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgethermo.cli.reading import reads_data
from edgethermo_export.cli.verbs import Answer
from edgethermo_runtime.errors import BadInput

if TYPE_CHECKING:
    from edgethermo.data import ReadOptions

Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change a setting, such as limit=95. Repeats."),
]


@reads_data
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL|BUNDLE", help="A model's folder, or a bundle.")],
    data: Annotated[list[str], typer.Argument(help="Files, folders or patterns with the history.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.csv", help="The CSV file to write.")],
    reading: "ReadOptions",
    settings: Settings = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="A configuration whose data table says how to read."),
    ] = None,
) -> Answer:
    """Replay a history through a model or a bundle, with the answers that a device would give."""
    from edgethermo.running import run

    rows = run(model, data, output, settings=parse_settings(settings), config=config, reading=reading)
    document = {"path": output, "rows": len(rows), "columns": list(rows.columns)}
    return Answer(None, document, [f"Wrote {len(rows):,} rows to {output}."])


def parse_settings(pairs: list[str] | None) -> dict[str, float]:
    return dict(map(_setting, pairs or ()))


def _setting(pair: str) -> tuple[str, float]:
    name, _, value = pair.rpartition("=")
    try:
        return name, float(value)
    except ValueError:
        raise BadInput(f"--set {pair} must be a name and a number, as in limit=95.") from None
