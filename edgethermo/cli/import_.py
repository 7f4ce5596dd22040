from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgethermo.cli.reading import reads_data
from edgethermo_export.cli.verbs import Answer

if TYPE_CHECKING:
    from edgethermo.data import ReadOptions


@reads_data
def command(
    file: Annotated[
        Path, typer.Argument(help="An ONNX, XGBoost or LightGBM model, or a treelite checkpoint.")
    ],
    inputs: Annotated[
        list[str], typer.Option("--input", metavar="NAME", help="A channel, in the model's order. Repeats.")
    ],
    predict: Annotated[
        list[str],
        typer.Option(metavar="NAME", help="Gives the output NAME_estimate, in the model's order. Repeats."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model folder to write.")],
    reading: "ReadOptions",
    window: Annotated[
        int | None, typer.Option(min=1, help="Ticks that a net reads, where its input's shape does not say.")
    ] = None,
    channels_first: Annotated[
        bool | None,
        typer.Option("--channels-first/--channels-last", help="Whether a net reads (1, channels, window)."),
    ] = None,
    category: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An input that LightGBM got as a pandas category. Repeats."),
    ] = None,
    sparse: Annotated[
        bool | None, typer.Option("--sparse/--dense", help="Whether XGBoost was fitted on a sparse matrix.")
    ] = None,
    allow_readings: Annotated[
        bool, typer.Option("--allow-readings", help="Accept a model that keeps rows of its training data.")
    ] = False,
    data: Annotated[
        list[Path] | None, typer.Option(help="Real samples to check the model on. Repeats.")
    ] = None,
    monitor: Annotated[
        list[str] | None,
        typer.Option(metavar="HISTORY", help="Learn sensor checks, intervals and alarms from it. Repeats."),
    ] = None,
    horizon: Annotated[
        list[str] | None,
        typer.Option(metavar="DURATION", help="The model is a forecast this far ahead. Repeats."),
    ] = None,
    limit: Annotated[
        list[str] | None, typer.Option(metavar="[COLUMN=]DEGREES", help="Raises alarm_limit. Repeats.")
    ] = None,
    warning: Annotated[
        list[str] | None, typer.Option(metavar="[COLUMN=]DEGREES", help="Raises alarm_warning. Repeats.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A TOML file with lags, sensor checks or reading options.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Fixes the made-up samples of the golden trace.")] = 0,
) -> Answer:
    """Make a model from one that was trained elsewhere. --period is the time between its samples."""
    import shlex

    import rich

    from edgethermo.training.importing import import_model

    imported = import_model(
        file,
        inputs=inputs,
        predict=predict,
        output=output,
        window=window,
        channels_first=channels_first,
        categories=category or (),
        sparse=sparse,
        allow_readings=allow_readings,
        data=data or None,
        reading=reading,
        config=config,
        seed=seed,
        monitor=monitor or None,
        horizon=horizon,
        limit=limit,
        warning=warning,
    )
    print(imported)
    if monitor:
        rich.print(imported.summary)
    interface, parity = imported.model.program.interface, imported.parity
    document = {
        "path": output,
        "inputs": [channel.name for channel in interface.channels],
        "outputs": [each.name for each in interface.outputs],
        "window": imported.window,
        "library": imported.library,
        "check": parity and {"rows": parity.rows, "largest_error": parity.largest_error},
    }
    return Answer(f"\nTry next:\n  edgethermo export {shlex.quote(str(output))} -o model.etb", document)
