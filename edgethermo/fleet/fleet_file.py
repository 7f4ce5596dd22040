"""FLEET.toml: shared defaults, and what each asset changes."""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from edgethermo.config import Names, Options, options_of, read_config, section
from edgethermo.data.durations import parse_duration
from edgethermo_runtime.errors import BadInput, unknown

PLACEHOLDER = "{asset}"
MAX_ASSETS = 100_000
OVERVIEW, SUMMARY = "index.html", "fleet.json"
_NAME = re.compile(r"\w([\w .+()-]{0,78}[\w)])?")


class Shipping(BaseModel, frozen=True):
    """An asset's keys besides those of `train`."""

    history: Names = ()
    backend: str = "native"
    release: int | None = Field(None, ge=0)
    float16: bool = False
    int8: bool = False
    timeout: str = "2h"


class FleetKeys(BaseModel, frozen=True):
    output: str | None = None
    sign: str | None = None
    defaults: dict[str, Any] = {}
    assets: Annotated[
        dict[str, dict[str, Any]] | None,
        BeforeValidator(
            lambda given: {str(name): {} for name in given} if isinstance(given, list) else given
        ),
    ] = None


@dataclass(frozen=True)
class Asset:
    name: str
    settings: dict[str, Any]
    """The defaults with the asset's own in their place, and its name in place of `{asset}`."""

    @property
    def shipping(self) -> Shipping:
        own = {key: value for key, value in self.settings.items() if key in Shipping.model_fields}
        return section({self.name: own}, self.name, Shipping)

    @property
    def config(self) -> dict[str, Any]:
        """The configuration of `train`."""
        return {key: value for key, value in self.settings.items() if key not in Shipping.model_fields}

    def check(self) -> None:
        """Raises BadInput for a key that is misspelt or has a wrong value."""
        known = [*Shipping.model_fields, *Options.model_fields]
        for key, value in self.settings.items():
            if key == "data" and not isinstance(value, Mapping):
                raise BadInput("`data` is the table of reading options. Name the files with `history`.")
            if key not in known and not isinstance(value, Mapping):
                raise unknown("key", key, known)
        parse_duration(self.shipping.timeout)
        options_of(self.config, {})


@dataclass(frozen=True)
class Fleet:
    folder: Path
    """That of the fleet's file. Its paths start here."""
    output: Path
    sign: Path | None
    assets: list[Asset]


def read_fleet(path: Path) -> Fleet:
    """Faults that concern every asset are raised here, and those of one asset when its turn comes."""
    stored, folder = read_config(path), path.parent
    try:
        for key in stored.keys() - FleetKeys.model_fields.keys():
            raise BadInput(
                f"{unknown('top-level key', key, FleetKeys.model_fields)} Shared options go in [defaults]."
            )
        fleet = section({"fleet": stored}, "fleet", FleetKeys)
        Asset("defaults", fleet.defaults).check()
        overrides = (
            fleet.assets if fleet.assets is not None else {name: {} for name in _discover(fleet, folder)}
        )
        _require_names(list(overrides))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    return Fleet(
        folder,
        folder / Path(fleet.output or f"{path.stem}-bundles").expanduser(),
        folder / Path(fleet.sign).expanduser() if fleet.sign else None,
        [Asset(name, _named(_merged(fleet.defaults, own), name)) for name, own in overrides.items()],
    )


def _discover(fleet: FleetKeys, folder: Path) -> list[str]:
    """With no assets listed, they are whatever stands for `{asset}` in the history's files."""
    patterns = [text for text in Asset("defaults", fleet.defaults).shipping.history if PLACEHOLDER in text]
    if not patterns:
        return []
    pattern = os.path.normpath(os.path.expanduser(patterns[0]))
    shape = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    shape = shape.replace(re.escape(PLACEHOLDER), r"([^/\\]+?)", 1).replace(re.escape(PLACEHOLDER), r"\1")
    files = glob.glob(pattern.replace(PLACEHOLDER, "*"), root_dir=folder)
    return sorted({found[1] for file in files if (found := re.fullmatch(shape, file))})


def _require_names(names: list[str]) -> None:
    if not names:
        raise BadInput(
            "There are no assets. Add [assets.NAME] tables, or files that match `{asset}` in `history`."
        )
    if len(names) > MAX_ASSETS:
        raise BadInput(f"There are {len(names):,} assets; the limit is {MAX_ASSETS:,}. Split the fleet.")
    taken = {OVERVIEW, SUMMARY}
    for name in names:
        if not _NAME.fullmatch(name) or name.casefold() in taken:
            raise BadInput(
                f"{name!r} cannot name an asset. Use up to 80 letters, digits, spaces and . _ + - ( ), "
                "in names that differ by more than case."
            )
        taken.add(name.casefold())


def _merged(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**defaults, **own}
    for key in defaults.keys() & own.keys():
        if isinstance(defaults[key], Mapping) and isinstance(own[key], Mapping):
            merged[key] = _merged(defaults[key], own[key])
    return merged


def _named(value: Any, name: str) -> Any:
    if isinstance(value, Mapping):
        return {_named(key, name): _named(item, name) for key, item in value.items()}
    if isinstance(value, list):
        return [_named(item, name) for item in value]
    return value.replace(PLACEHOLDER, name) if isinstance(value, str) else value
