import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgethermo.cli.reading import reads_data
from edgethermo_export.cli.verbs import Answer

if TYPE_CHECKING:
    from edgethermo.data import ReadOptions

Repeated = list[str] | None


def _option(metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, show_default=False)


@reads_data
def command(
    output: Annotated[Path, _option("MODEL", "The folder to write.", "--output", "-o")],
    reading: "ReadOptions",
    data: Annotated[
        Repeated,
        typer.Argument(help="Files, folders or patterns with the history. None for a nameplate alone."),
    ] = None,
    predict: Annotated[Repeated, _option("COLUMN", "The column to predict. Repeats.")] = None,
    model: Annotated[
        Repeated,
        _option(
            "NAME",
            "auto (the default), persistence, linear, xgboost, thermal, arima, arima-lstm-xgboost, cnn-lstm, "
            "cnn, lstm, graph-lstm, stacked-forest, or your own FILE.py. Of several, the best on validation "
            "is kept.",
        ),
    ] = None,
    horizon: Annotated[
        Repeated, _option("DURATION", "How far ahead to forecast, such as 6h. Repeats. Default: one period.")
    ] = None,
    virtual: Annotated[
        bool, typer.Option("--virtual", help="Estimate the column now, from the other channels alone.")
    ] = False,
    sensorless: Annotated[
        bool,
        typer.Option(
            "--sensorless", help="The predicted columns are measured only in training. Implies --virtual."
        ),
    ] = False,
    inputs: Annotated[
        Repeated, _option("COLUMN", "A column to learn from. Repeats. Default: every other one.", "--input")
    ] = None,
    load: Annotated[Repeated, _option("COLUMN", "The load or current. Repeat it for each phase.")] = None,
    ambient: Annotated[str | None, _option("COLUMN", "The ambient temperature.")] = None,
    speed: Annotated[Repeated, _option("COLUMN", "A shaft's speed, which both heats and cools.")] = None,
    simulated: Annotated[
        str | None, _option("TABLE", "Simulated operating points, for stacked-forest.")
    ] = None,
    cooling: Annotated[Repeated, _option("COLUMN", "A fan or pump's state or speed. Repeats.")] = None,
    planned: Annotated[
        Repeated,
        _option("COLUMN", "An input whose future is known, from a schedule or a weather forecast. Repeats."),
    ] = None,
    phase: Annotated[
        Repeated, _option("COLUMN", "One of several temperatures that should move together. Repeats.")
    ] = None,
    limit: Annotated[
        Repeated, _option("[COLUMN=]DEGREES", "The temperature that raises alarm_limit. Repeats.")
    ] = None,
    warning: Annotated[
        Repeated, _option("[COLUMN=]DEGREES", "A lower one that raises alarm_warning. Repeats.")
    ] = None,
    split: Annotated[
        str | None, _option("A/B/C", "Train/validation/test in per cent, in time order. Default: 70/15/15.")
    ] = None,
    seed: Annotated[int | None, _option("N", "Fixes every random choice. Default: 0.")] = None,
    target: Annotated[
        str | None, _option("NAME", "The board whose flash and RAM the model must fit.")
    ] = None,
    like: Annotated[
        Path | None, _option("MODEL", "Take that model's options and structure, and fit only the numbers.")
    ] = None,
    config: Annotated[
        Path | None, _option("FILE.toml", "These options and the models' own. The command line wins.")
    ] = None,
) -> Answer:
    """Train a model on a history, and score it beside simple baselines."""
    arguments: dict[str, Any] = locals() | {"data": data or None}
    arguments |= {"virtual": virtual or None, "sensorless": sensorless or None}
    from edgethermo.training import train

    if not (model or config or like or simulated):
        _load_xgboost_alone()
    trained = train(**arguments)
    wrote = f"Wrote {output}. Its report is {output / 'report.html'}."
    return Answer(trained.summary, {"path": output, **trained.metrics}, [wrote])


def _load_xgboost_alone() -> None:
    """It would spend 0.3 s on loading scikit-learn, for wrappers that the default model never uses."""
    if "sklearn" not in sys.modules:
        sys.modules["sklearn"] = None  # type: ignore[assignment]
        import_module("xgboost")
        del sys.modules["sklearn"]
