"""What a model keeps so that `train --like` can fit its structure to another asset: recipe.json."""

import json
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from edgethermo.config import TrainOptions
from edgethermo.data import ReadOptions
from edgethermo.data.history import History
from edgethermo.data.names import few, match_column, namesakes
from edgethermo_export.program import Program, structure
from edgethermo_export.program.model import INDEX
from edgethermo_runtime.errors import BadInput

RECIPE = "recipe.json"
# These say which of a file's rows are one asset's, so they do not pass to the next.
OWN_KEYS = {"data": {"start", "end", "where", "sheet"}, "sensors": {"exclude"}}


class Recipe(BaseModel):
    format_version: Literal[1] = 1
    config: dict[str, Any]
    """The options and the tables, in the form of a configuration file."""
    channels: dict[str, str | None]
    """The columns that were read, in order, with their units."""
    choices: dict[str, Any]
    structure: str
    checksum: int
    """Of the choices, which are taken as they are."""

    @staticmethod
    def of(
        options: TrainOptions,
        reading: ReadOptions,
        tables: Mapping[str, Any],
        history: History,
        choices: dict[str, Any],
        program: Program,
    ) -> "Recipe":
        # One structure has one size, and a target's file may not be there for the next asset.
        config = options.model_dump(exclude={"simulated", "like", "target"}, exclude_defaults=True)
        for name, table in {**tables, "data": reading}.items():
            keys = table.model_dump(exclude_unset=True) if isinstance(table, BaseModel) else table
            config[name] = {key: keys[key] for key in keys if key not in OWN_KEYS.get(name, ())}
        if history.timing:
            config["period"] = f"{history.period_s!r}s"
        channels = {channel.name: channel.unit for channel in history.channels}
        # Threads make the choices in no fixed order.
        choices = dict(sorted(choices.items()))
        return Recipe(
            config=config,
            channels=channels,
            choices=choices,
            structure=structure(program),
            checksum=_checksum(choices),
        )

    @staticmethod
    def read(model: Path) -> "Recipe":
        if not (model / INDEX).is_file():
            raise BadInput(f"--like takes a model's folder, and {model} has no {INDEX}.")
        if not (model / RECIPE).is_file():
            raise BadInput(
                f"{model} has no {RECIPE}: it was imported, made from a nameplate, or trained before 0.3.0. "
                "Give --like a model that this version has trained on a history."
            )
        with suppress(ValidationError):
            recipe = Recipe.model_validate_json((model / RECIPE).read_bytes())
            if recipe.checksum == _checksum(recipe.choices):
                return recipe
        raise BadInput(f"{model / RECIPE} is damaged, or needs a newer edgethermo.")

    def under(self, config: Mapping[str, Any], models: Sequence[str]) -> dict[str, Any]:
        """The user's configuration, with this one's keys where it has none."""
        if (own := self.config.get("model", [""])[0]).endswith(".py") and not models[0].endswith(".py"):
            # A model's folder must never be what makes code run.
            raise BadInput(f"The model of --like came from {Path(own).name}. Name that file with --model.")
        merged = self.config | dict(config)
        for name in self.config.keys() & config.keys() - TrainOptions.model_fields.keys():
            if isinstance(config[name], Mapping):
                merged[name] = self.config[name] | dict(config[name])
        return merged

    def require_columns(self, named: Sequence[str]) -> None:
        """Under another asset's names, `run` would later read that asset's columns from a shared file."""
        for typed in named:
            try:
                match_column(typed, self.channels)
            except BadInput:
                raise BadInput(
                    f"The model of --like reads {few([*self.channels])}, and not {typed!r}. The names are "
                    "part of the C that the two share. Give each asset a file with the same column names, "
                    "or leave out --like."
                ) from None

    def arranged(self, history: History) -> History:
        """The history with the columns of the model, in their order."""
        for name, unit in self.channels.items():
            if name not in history.names or history.unit(name) != unit:
                found = ", ".join(map(repr, namesakes(name, history.names) or history.names))
                raise BadInput(
                    f"The model of --like reads {name!r}{f' in {unit}' * bool(unit)}, and this history has "
                    f"{found}. Give its columns the same names and units."
                )
        order = [*map(history.names.index, self.channels)]
        return replace(
            history, channels=tuple(history.channels[at] for at in order), samples=history.samples[:, order]
        )

    def require_structure(self, program: Program) -> None:
        if structure(program) != self.structure:
            raise BadInput(
                "This model would not have the structure of the one given to --like. Leave out any option "
                "that adds or removes an output, an input or a check, and keep its interval coverage and "
                "its kinds of paper and cooling. If another version of edgethermo trained it, train it again."
            )


def _checksum(choices: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(choices, sort_keys=True).encode())
