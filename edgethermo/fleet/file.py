"""FLEET.toml: shared defaults, and what each asset changes."""

import glob
import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from edgethermo.config import Names, TrainOptions, options_of, read_config, section, tables_of
from edgethermo.data import ReadOptions
from edgethermo.data.durations import parse_duration
from edgethermo.models.families import built_in, family_name
from edgethermo.monitor.options import TABLES, MonitorOptions
from edgethermo_runtime import DEFAULT_ROOT
from edgethermo_runtime.bundle.manifest import is_asset_name
from edgethermo_runtime.errors import BadInput, unknown

PLACEHOLDER = "{asset}"
MAX_ASSETS = 100_000
OVERVIEW, SUMMARY, CONTACT = "index.html", "fleet.json", "device.json"
_NAME = re.compile(r"\w([\w .+()-]{0,78}[\w)])?")


class Shipping(BaseModel, frozen=True):
    """An asset's keys that say what is built, besides those of `train`."""

    history: Names = ()
    backend: str = "native"
    release: int | None = Field(None, ge=0)
    float16: bool = False
    int8: bool = False
    timeout: str = "2h"
    repaired: Annotated[date | datetime | None, BeforeValidator(lambda given: _date(given))] = None


class Placement(BaseModel, frozen=True):
    """An asset's keys that say where it runs. A change to them builds nothing."""

    host: str | None = None
    root: str = Field(DEFAULT_ROOT, min_length=1)
    site: str | None = None
    fields: dict[str, str | bool | int | float] = {}
    libraries: str | None = None
    service: bool = False
    sudo: bool = False
    python: str = "python3"
    canary: bool = False
    patience: str | None = None
    sisters: str = ""
    formerly: Names = ()


_OWN_KEYS = [*Shipping.model_fields, *Placement.model_fields]


class FleetKeys(BaseModel, frozen=True):
    output: str | None = None
    sign: str | None = None
    collected: str | None = None
    trust: Names = ()
    ssh_config: str | None = None
    ssh_options: Names = ()
    defaults: dict[str, Any] = {}
    assets: Annotated[
        dict[str, dict[str, Any]] | None,
        BeforeValidator(
            lambda given: {str(name): {} for name in given} if isinstance(given, list) else given
        ),
    ] = None


@dataclass(frozen=True)
class AssetConfig:
    name: str
    settings: dict[str, Any]
    """The defaults with the asset's own in their place, and its name in place of `{asset}`."""

    @property
    def identity(self) -> str:
        """Its name in a bundle and on a device, where names are shorter."""
        return _identity(self.name)

    @property
    def identities(self) -> list[str]:
        """Its own, and then those of the names that it has had."""
        return [*map(_identity, (self.name, *self.placement.formerly))]

    @property
    def like(self) -> str | None:
        return like if isinstance(like := self.settings.get("like"), str) else None

    @cached_property
    def placement(self) -> Placement:
        own = {key: value for key, value in self.settings.items() if key in Placement.model_fields}
        return section({self.name: own}, self.name, Placement)

    @cached_property
    def shipping(self) -> Shipping:
        own = {key: value for key, value in self.settings.items() if key in Shipping.model_fields}
        return section({self.name: own}, self.name, Shipping)

    @property
    def config(self) -> dict[str, Any]:
        """The configuration of `train`."""
        return {key: value for key, value in self.settings.items() if key not in _OWN_KEYS}

    def check(self) -> None:
        """Raises BadInput for a key that is misspelt or has a wrong value."""
        known = [*_OWN_KEYS, *TrainOptions.model_fields]
        for key, value in self.settings.items():
            if key == "data" and not isinstance(value, Mapping):
                raise BadInput("`data` is the table of reading options. Name the files with `history`.")
            if key not in known and not isinstance(value, Mapping):
                raise unknown("key", key, known)
        for key, duration in (("timeout", self.shipping.timeout), ("patience", self.placement.patience)):
            try:
                parse_duration("1s" if duration is None else duration)
            except BadInput as error:
                raise BadInput(f"{key}: {error}") from None
        options = options_of(self.config, {})
        section(self.config, "data", ReadOptions)
        if self.name != "defaults":
            families = [*built_in(), *map(family_name, options.model)]
            MonitorOptions.read(tables_of(self.config, ["data", "features", *TABLES, *families]), options)


@dataclass(frozen=True)
class Fleet:
    path: Path
    output: Path
    sign: Path | None
    assets: list[AssetConfig]
    collected: Path
    trust: list[Path]
    ssh_config: Path | None
    ssh_options: tuple[str, ...]

    @property
    def folder(self) -> Path:
        """Where the file's paths start."""
        return self.path.parent

    @cached_property
    def by_identity(self) -> dict[str, AssetConfig]:
        return {identity: asset for asset in self.assets for identity in asset.identities}

    @cached_property
    def leaders(self) -> dict[str, str]:
        """For each asset that is `like` another, the other's name. One that the defaults name is its own."""
        names, likes = {asset.name for asset in self.assets}, {a.name: a.like for a in self.assets}
        return {name: like for name, like in likes.items() if like and like in names and like != name}

    def like(self, asset: AssetConfig) -> Path | None:
        """The folder of the model whose structure an asset takes."""
        if asset.name in self.leaders:
            return self.output / self.leaders[asset.name] / "model"
        return (
            self.folder / Path(asset.like).expanduser() if asset.like and asset.like != asset.name else None
        )

    def in_building_order(self) -> list[AssetConfig]:
        """Each after the one that it is like. Raises BadInput for a `like` that leads nowhere."""
        by_name = {asset.name: asset for asset in self.assets}
        for asset in self.assets:
            if asset.name not in self.leaders and (model := self.like(asset)) and not model.is_dir():
                raise self.error(
                    asset, "like", str(unknown("asset or model folder", str(asset.like), by_name))
                )
        order = TopologicalSorter(
            {name: [self.leaders[name]] if name in self.leaders else [] for name in by_name}
        )
        try:
            return [by_name[name] for name in order.static_order()]
        except CycleError as error:
            names = error.args[1][::-1]
            message = f"{' is like '.join(names[:20])}, so none can be built first. Take `like` from one."
            raise self.error(by_name[names[0]], "like", message) from None

    def follow_renames(self) -> None:
        """Gives each renamed asset the folders that it had, of its bundle and of what was collected."""
        for asset, folder in product(self.assets, (self.output, self.collected)):
            for old, new in ((folder / name, folder / asset.name) for name in _formerly(asset)):
                if not old.is_dir() or (new.exists() and old.samefile(new)):
                    continue
                # A deployment that was refused under the new name has left only its contact.
                if not any(path.name != CONTACT for path in new.glob("*")):
                    (new / CONTACT).unlink(missing_ok=True)
                    old.rename(new)
                elif (old / "results").exists():
                    advice = f"Move {new} away, and `collect` fetches its messages again."
                    raise self.error(asset, "formerly", f"Both names have collected data. {advice}")

    def check(self) -> None:
        """Raises BadInput for the first wrong key of any asset."""
        for asset in self.assets:
            try:
                asset.check()
            except BadInput as error:
                raise BadInput(f"{self.path}: assets.{asset.name}: {error}") from None

    def error(self, asset: AssetConfig, key: str, message: str) -> BadInput:
        return BadInput(f"{self.path}: assets.{asset.name}.{key}: {message}")


def read_fleet(path: Path) -> Fleet:
    """Faults that concern every asset are raised here, and those of one asset when its turn comes."""
    stored, folder = read_config(path), path.parent
    try:
        for key in stored.keys() - FleetKeys.model_fields.keys():
            raise BadInput(
                f"{unknown('top-level key', key, FleetKeys.model_fields)} Shared options go in [defaults]."
            )
        fleet = section({"fleet": stored}, "fleet", FleetKeys)
        AssetConfig("defaults", fleet.defaults).check()
        overrides = (
            fleet.assets if fleet.assets is not None else {name: {} for name in _discover(fleet, folder)}
        )
        _require_names(list(overrides))
        assets = [
            AssetConfig(name, _named(_merged(fleet.defaults, own), name)) for name, own in overrides.items()
        ]
        _require_former_names(assets)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None

    def located(name: str) -> Path:
        return folder / Path(name).expanduser()

    return Fleet(
        path,
        located(fleet.output or f"{path.stem}-bundles"),
        located(fleet.sign) if fleet.sign else None,
        assets,
        located(fleet.collected or f"{path.stem}-collected"),
        [located(key) for key in fleet.trust],
        located(fleet.ssh_config) if fleet.ssh_config else None,
        fleet.ssh_options,
    )


def _identity(name: str) -> str:
    return name if is_asset_name(name) else f"{name[:12]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def _formerly(asset: AssetConfig) -> tuple[str, ...]:
    return asset.placement.formerly if "formerly" in asset.settings else ()


def _require_former_names(assets: list[AssetConfig]) -> None:
    taken = {asset.name for asset in assets}
    for asset in assets:
        for name in _formerly(asset):
            if name in taken or not _NAME.fullmatch(name):
                raise BadInput(
                    f"assets.{asset.name}.formerly: {name!r} must be a name that no asset has now or had."
                )
            taken.add(name)


def _date(given: Any) -> date:
    if isinstance(given, str):
        return (date if len(given) <= len("2024-03-01") else datetime).fromisoformat(given)
    if not isinstance(given, date):
        raise ValueError("it must be a date, such as 2024-03-01")
    return given


def _discover(fleet: FleetKeys, folder: Path) -> list[str]:
    """With no assets listed, they are whatever stands for `{asset}` in the history's files."""
    patterns = [
        text for text in AssetConfig("defaults", fleet.defaults).shipping.history if PLACEHOLDER in text
    ]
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
