"""The configuration: the options of `train` at the top of a TOML file, and a table for each part below."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, ValidationError

from edgethermo.data import ReadOptions
from edgethermo_runtime.errors import BadInput, unknown

MAX_CHARACTERS = 1 << 20

Config: TypeAlias = str | PathLike[str] | Mapping[str, Any]
Table = TypeVar("Table", bound=BaseModel)

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
"""A repeatable option, written as a list or as its only item."""


def _levels(given: Any) -> Any:
    if isinstance(given, Mapping):
        return given
    levels: dict[str, Any] = {}
    for item in given if isinstance(given, list | tuple) else [given]:
        column, _, degrees = item.rpartition("=") if isinstance(item, str) else ("", "", item)
        if levels.setdefault(column.strip(), degrees) != degrees:
            raise ValueError(f"it gives {column or 'the columns'} two levels")
    return levels


Levels = Annotated[dict[str, FiniteFloat], BeforeValidator(_levels)]
"""Degrees by column, written as `95`, `"top_oil=95"` or a list of those. "" stands for any other column."""


class TrainOptions(BaseModel, frozen=True):
    """What `train` is asked for. Each key is the command-line option of the same name."""

    predict: Names = ()
    model: Annotated[Names, Field(min_length=1)] = ("auto",)
    horizon: Names = ()
    virtual: bool = False
    sensorless: bool = False
    input: Names = ()
    load: Names = ()
    ambient: str | None = None
    speed: Names = ()
    simulated: Any = None
    cooling: Names = ()
    planned: Names = ()
    phase: Names = ()
    limit: Levels | None = None
    warning: Levels | None = None
    period: str | None = None
    split: str = "70/15/15"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    target: str | None = None
    like: Path | None = None


def read_config(config: Config | None) -> dict[str, Any]:
    """A TOML file's content, or a copy of a mapping of the same form."""
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    try:
        with Path(config).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        # The parser's work grows with the square of a key's depth.
        if len(text) > MAX_CHARACTERS or re.search(
            r"""\.([ \t]*([\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*\.){32}""", text
        ):
            raise RecursionError
        return tomllib.loads(text)
    except RecursionError:
        raise BadInput(f"{config} is over 1 MiB or too deeply nested to be a configuration.") from None
    except OSError as error:
        raise BadInput(f"Cannot read the configuration {config}: {error.strerror}.") from error
    except ValueError as error:
        raise BadInput(f"{config} is not valid TOML: {error}.") from error


def options_of(config: Mapping[str, Any], given: Mapping[str, Any]) -> TrainOptions:
    """The configuration's top-level keys, overridden by whichever of `given` are not None or empty."""
    stored = {key: value for key, value in config.items() if not _is_table(key, value)}
    stated = {k: v for k, v in given.items() if v is not None and (not isinstance(v, tuple | list) or v)}
    return _validated(stored | stated, TrainOptions, ())


def tables_of(config: Mapping[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """The configuration's tables by name, refusing any that nothing would read."""
    tables, known = {name: table for name, table in config.items() if _is_table(name, table)}, [*known]
    for name in tables:
        if name not in known:
            raise unknown("configuration table", name, known)
    return tables


def _is_table(key: str, value: Any) -> bool:
    return isinstance(value, Mapping) and key not in ("limit", "warning")


def section(config: Mapping[str, Any], name: str, schema: type[Table]) -> Table:
    """One table, checked against its schema. An absent table gives the defaults."""
    return _validated(config.get(name, {}), schema, (name,))


def _validated(values: Any, schema: type[Table], table: tuple[str, ...]) -> Table:
    try:
        return schema.model_validate(values, extra="forbid")
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and its spelling is the more useful news.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        path = [*table, *map(str, problem["loc"])]
        if problem["type"] == "extra_forbidden":
            place = f"[{'.'.join(path[:-1])}]" if path[:-1] else "top-level"
            raise unknown(f"{place} key", path[-1], _keys(schema, problem["loc"][:-1])) from None
        if problem["type"] == "missing":
            raise BadInput(f"The configuration needs the key {'.'.join(path)}.") from None
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        raise BadInput(f"{'.'.join(path)} cannot be {problem['input']!r}: {reason}.") from None


def _keys(schema: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    """The keys of the table that `path` leads to."""
    for step in path:
        if field := schema.model_fields.get(str(step)):
            schema = _table_in(field.annotation) or schema
    return [field.alias or name for name, field in schema.model_fields.items()]


def _table_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_table_in, get_args(annotation))), None)


def reading_of(config: Config | None, given: ReadOptions | None) -> ReadOptions:
    """The `[data]` table, with the options that were given laid over it."""
    return section(read_config(config), "data", ReadOptions).overridden_by(given or ReadOptions())
