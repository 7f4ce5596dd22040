"""What travels to a worker and back. A job carries its files, and never a signing key."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgethermo.config import options_of
from edgethermo.data.durations import parse_duration
from edgethermo.data.files.sources import expand
from edgethermo.fleet.file import AssetConfig, Placement
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.version import __version__

MAX_JOB_BYTES = 2 << 30
COLLECTED, RUNNING, LIKE = "collected", "running", "like"
"""A job's folders: what was collected, the asset's last build, and the model that it is like."""


@dataclass(frozen=True)
class Job:
    asset: AssetConfig
    """Its settings name files by their keys in `files`."""
    files: dict[str, bytes]
    timeout_s: float
    task: "Callable[[AssetConfig], Built]"
    """It runs in a folder that has the files."""
    wear: float = 1
    """How much it counts towards a fresh process."""
    version: str = __version__


@dataclass(frozen=True)
class Built:
    """A job's answer: a checked, unsigned bundle, or the reason why there is none."""

    failure: str | None = None
    log: str = ""
    bundle: bytes = b""
    model: dict[str, bytes] = field(default_factory=dict)
    """The model folder's files, by their paths in it."""
    metrics: dict[str, Any] = field(default_factory=dict)
    not_run: str | None = None
    """Why the bundle's code could not be run, as for a target with no emulator on the worker."""
    kept: bool = False
    """The running model stays, and there is no bundle."""
    verdict: str | None = None
    """How the new model did against the running one."""
    normal: dict[str, Any] = field(default_factory=dict)
    """What the next retraining must know: `Normal`, as JSON."""
    examination: Any = None
    """The answer to a review's job."""


class AssetFiles:
    """The files that one asset needs, each under a name that works in any folder."""

    def __init__(
        self, asset: AssetConfig, folder: Path, besides: Mapping[str, Path] = {}, like: Path | None = None
    ) -> None:
        """`like` is the model whose options and structure it takes."""
        asset.check()
        if not asset.shipping.history:
            raise BadInput("It has no `history`. Name its files, in [defaults] or in its own table.")
        self.paths: dict[str, Path] = {}
        self._structure: list[Any] = []
        asset = AssetConfig(
            asset.name, {key: value for key, value in asset.settings.items() if key != "like"}
        )
        if like:
            asset, self._structure, carried = _inheriting(asset, like)
            besides = {**besides, **carried}
        options = options_of(asset.config, {})

        def carry(*patterns: str) -> list[str]:
            found = [
                path
                for path in expand([folder / Path(p).expanduser() for p in patterns])
                if isinstance(path, Path)
            ]
            named = {f"input-{len(self.paths) + at}/{path.name}": path for at, path in enumerate(found)}
            self.paths |= named
            return list(named)

        settings = {key: value for key, value in asset.settings.items() if key not in Placement.model_fields}
        settings["history"] = carry(*asset.shipping.history)
        history = set(self.paths)
        settings["model"] = [carry(model)[0] if model.endswith(".py") else model for model in options.model]
        if simulated := options.simulated:
            settings["simulated"] = carry(
                *map(str, simulated if isinstance(simulated, list) else [simulated])
            )
        if options.target and options.target.endswith(".toml"):
            settings["target"] = carry(options.target)[0]
        self.asset, self._recipe = AssetConfig(asset.name, settings), self.paths.keys() - history
        self.paths |= besides
        if sum(path.stat().st_size for path in self.paths.values()) > MAX_JOB_BYTES:
            raise BadInput(
                f"Its files are over {MAX_JOB_BYTES >> 30} GiB. Compress them, or save them as Parquet."
            )

    def fingerprint(self) -> str:
        """Changes with the settings, the content of any file to learn from, or edgethermo's version."""
        return self._digest(
            {"timeout"}, [name for name in self.paths if not name.startswith((RUNNING, LIKE))]
        )

    def recipe(self) -> str:
        """The fingerprint without the data. Models of one recipe can stand in for each other."""
        files = [name for name in self.paths if name in self._recipe]
        return self._digest({"timeout", "history", "repaired"}, files)

    def _digest(self, ignored: set[str], files: list[str]) -> str:
        settings = {key: value for key, value in self.asset.settings.items() if key not in ignored}
        # A file's number moves when the history gains a file.
        described = re.sub(r"input-\d+/", "", json.dumps(settings, sort_keys=True, default=str))
        contents = [*(digest(self.paths[name]) for name in files), *self._structure]
        return hashlib.sha256(
            json.dumps([__version__, self.asset.name, described, contents]).encode()
        ).hexdigest()

    def job(self, task: Callable[[AssetConfig], Built], wear: float = 1) -> Job:
        files = {name: path.read_bytes() for name, path in self.paths.items()}
        return Job(self.asset, files, parse_duration(self.asset.shipping.timeout), task, wear)

    def localised(self, text: str) -> str:
        """A worker's message, with the files under the names that the user knows."""
        for name, path in self.paths.items():
            text = text.replace(name, str(path))
        return text


def _inheriting(asset: AssetConfig, model: Path) -> tuple[AssetConfig, list[Any], dict[str, Path]]:
    """The asset with a model's options, that model's structure, and the files that `train` needs of it.

    The model's numbers are only where a fit starts, so new ones are no reason to build its sisters again.
    """
    # Imported here, since a fleet without `like` loads no training library outside its workers.
    from edgethermo.training.recipe import RECIPE, Recipe
    from edgethermo_export.program.model import INDEX

    recipe, families = Recipe.read(model), options_of(asset.config, {}).model
    settings = {key: value for key, value in recipe.under(asset.settings, families).items() if value != {}}
    # Of the families that the fleet's defaults offer, the model has chosen one.
    if (chosen := recipe.config.get("model", ["auto"]))[0] in families:
        settings["model"] = chosen
    files = {f"{LIKE}/{name}": model / name for name in (INDEX, RECIPE)}
    return AssetConfig(asset.name, settings | {"like": LIKE}), [recipe.structure, recipe.channels], files


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
