"""The options that say how to read data, shared by every command that takes some."""

import functools
import inspect
from typing import Annotated, Any

import typer

from edgethermo_export.cli.verbs import Answer, Verb
from edgethermo_runtime.errors import BadInput

_ONE, _MANY = str | None, list[str] | None
_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "period": (_ONE, "DURATION", "Time between ticks, such as 15min. Needed if there is no time column."),
    "time_column": (_MANY, "COLUMN", "The column with the time. Repeat it for a date and a time."),
    "time_format": (_ONE, "FORMAT", "A strptime pattern, 'excel', or a number's unit: ms, s, min, h, d."),
    "date_order": (_ONE, "dmy|mdy|ymd", "Settles dates such as 01/02/2024."),
    "zone": (_ONE, "ZONE", "The zone of stamps that name none, such as Europe/Madrid or +08:00."),
    "snap": (bool | None, "", "Move each stamp to the nearest tick, for a clock that jitters."),
    "start": (_ONE, "TIME", "Leave out readings before this ISO 8601 time."),
    "end": (_ONE, "TIME", "Leave out readings after this ISO 8601 time."),
    "run_column": (_ONE, "COLUMN", "Rows with one value in this column are one independent run."),
    "file_runs": (bool | None, "", "Each file is an independent run, whatever its times."),
    "change_only": (
        _MANY,
        "COLUMN[=LONGEST]",
        "A column, or 'all', whose value stands until the next. Repeats.",
    ),
    "polled": (_MANY, "COLUMN", "A column, or 'all', that is missing wherever it is silent. Repeats."),
    "decimal": (_ONE, ".|,", "The decimal mark. Settles numbers such as 1,234."),
    "missing": (_MANY, "CODE", "A word or number that means no reading, or COLUMN=CODE. Repeats."),
    "units": (_MANY, "COLUMN=UNIT", "The unit of a column whose header gives none. Repeats."),
    "quantities": (_MANY, "COLUMN=temperature|difference", "Whether degrees are a rise or a level. Repeats."),
    "where": (_MANY, "COLUMN=TEXT", "Read only the rows with this text in this column. Repeats."),
    "tag_column": (_MANY, "COLUMN", "In a tag/value export, the column that names the signal. Repeats."),
    "value_column": (_ONE, "COLUMN", "In a tag/value export, the column with the readings."),
    "quality_column": (_ONE, "COLUMN", "The column that says whether a row's readings are good."),
    "good_quality": (_MANY, "CODE", "A quality that counts as good. Repeats."),
    "sheet": (_ONE, "NAME", "The workbook's sheet."),
    "header_row": (int | None, "LINE", "The line with the column names, from 1. 0 if there is none."),
    "separator": (_ONE, "CHARACTER", "What separates the cells, or 'tab'."),
    "encoding": (_ONE, "NAME", "The text encoding, such as cp1252."),
}


def reads_data(command: Verb) -> Verb:
    """Replaces a command's `reading` parameter by the options, and calls it with their `ReadOptions`."""
    signature = inspect.signature(command)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "reading"]
    for name, (kind, metavar, text) in _OPTIONS.items():
        flag = _flag(name)
        option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading data")
        annotation = Annotated[kind, option]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )

    @functools.wraps(command)
    def with_options(**arguments: Any) -> Answer:
        given = {name: value for name in _OPTIONS if (value := arguments.pop(name)) not in (None, [])}
        return command(**arguments, reading=_read_options(given))

    with_options.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


def _read_options(given: dict[str, Any]) -> Any:
    from pydantic import ValidationError

    from edgethermo.data.options import ReadOptions

    for name in given.keys() & {"units", "quantities", "where"}:
        if malformed := [pair for pair in given[name] if "=" not in pair]:
            raise BadInput(f"{malformed[0]!r} must have the form {_OPTIONS[name][1]}.")
        given[name] = dict(pair.rsplit("=", 1) for pair in given[name])
    try:
        return ReadOptions(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise BadInput(f"{_flag(str(fault['loc'][0]))}: {fault['msg']}.") from None


def _flag(key: str) -> str:
    return "--" + {"units": "unit", "quantities": "quantity"}.get(key, key.replace("_", "-"))
