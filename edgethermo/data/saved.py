"""What a model keeps of how its history was read, and which of that fits a later table."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from edgethermo.data.names import fold, match_column, namesakes
from edgethermo.data.options import ReadOptions
from edgethermo.data.table import Table
from edgethermo.data.values.quality import find_quality
from edgethermo_runtime.errors import BadInput

_COLUMNS = ("time_column", "tag_column", "value_column", "quality_column", "run_column")
_KEPT = {
    *_COLUMNS,
    "time_format",
    "date_order",
    "decimal",
    "missing",
    "units",
    "good_quality",
    "file_runs",
    "polled",
}


def options_to_save(options: ReadOptions, names: Sequence[str]) -> dict[str, Any]:
    """The options that say what cells mean, for a model's provenance. `names` are its channels."""
    kept = options.model_dump(mode="json", include=_KEPT, exclude_defaults=True)
    for typed in options.units:
        # A corrected unit goes with the whole header that it corrected.
        with suppress(BadInput):
            name = match_column(typed, names)
            kept["units"][name] = kept["units"].pop(typed)
    return kept


def with_saved_columns(table: Table, options: ReadOptions) -> ReadOptions:
    """With the columns and quality codes that were named in training, where this table has them."""
    saved, names = options.saved, [column.name for column in table.columns]
    for key in _COLUMNS:
        if (named := getattr(saved, key)) and not getattr(options, key):
            with suppress(BadInput):
                for name in [named] if isinstance(named, str) else named:
                    match_column(name, names)
                options = options.model_copy(update={key: named})
    if saved.good_quality and not options.good_quality:
        held = {
            fold(text) for column in find_quality(table, table.columns, options) for text in column.sample
        }
        if held.intersection(map(fold, saved.good_quality)):
            options = options.model_copy(update={"good_quality": saved.good_quality})
    return options


def missing_entries(options: ReadOptions, names: Sequence[str]) -> tuple[str, ...]:
    """The user's `missing`, and those of training that concern any of these columns."""
    saved = [
        entry
        for entry in options.saved.missing
        if not (name := entry.rpartition("=")[0]) or namesakes(name, names)
    ]
    return (*options.missing, *saved)
