"""Everything that a user asked of training, checked and typed before any data is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from edgethermo.choices import Choices
from edgethermo.config import Config, TrainOptions, options_of, read_config, section, tables_of
from edgethermo.data import ReadOptions
from edgethermo.models.families import built_in, family_name, load_family
from edgethermo.models.learners.features import FeatureOptions
from edgethermo.monitor.options import TABLES, MonitorOptions
from edgethermo.training.recipe import Recipe
from edgethermo_runtime.errors import BadInput


@dataclass(frozen=True)
class Configuration:
    options: TrainOptions
    reading: ReadOptions
    monitor: MonitorOptions
    families: Mapping[str, ModuleType]
    tables: Mapping[str, Any]
    """The families' tables by name. Those of built-in families are already their `OPTIONS`."""
    written: Mapping[str, Any]
    """Every table, as it was given."""
    like: Recipe | None


def configure(config: Config | None, reading: ReadOptions | None, given: Mapping[str, Any]) -> Configuration:
    """`given` are options of `train`, which win over the same keys in `config`."""
    stored, reading = read_config(config), reading or ReadOptions()
    given = {**given, "period": given.get("period") or reading.period}
    options, like = options_of(stored, given), None
    if options.like:
        like = Recipe.read(options.like)
        stored = like.under(stored, options.model)
        options = options_of(stored, given)
    if not options.predict:
        raise BadInput("Name the column to predict with --predict, or as `predict` in the configuration.")
    if options.simulated is not None and options.model == ("auto",):
        options = options.model_copy(update={"model": ("stacked-forest",)})
    if options.sensorless:
        options = options.model_copy(update={"virtual": True})
    families = {family_name(name): load_family(name) for name in options.model}
    tables = tables_of(stored, ["data", "features", *TABLES, *families, *built_in()])
    reading = section(tables, "data", ReadOptions).overridden_by(reading)
    if options.sensorless and not reading.file_runs:
        reading = reading.overridden_by(ReadOptions(file_runs="paused"))
    if options.period:
        reading = reading.overridden_by(ReadOptions(period=options.period))
    typed = tables | {"features": section(tables, "features", FeatureOptions)}
    for name in filter({*families, *built_in()}.__contains__, tables):
        if schema := getattr(families.get(name) or load_family(name), "OPTIONS", None):
            checked = section(tables, name, schema)
            typed[name] = checked if name in built_in() else tables[name]
    monitor = MonitorOptions.read(tables, options, Choices(like.choices, are_given=True) if like else None)
    return Configuration(options, reading, monitor, families, typed, tables, like)
