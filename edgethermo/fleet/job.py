"""What travels to a worker and back. A job carries its files, and never a signing key."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgethermo.config import options_of
from edgethermo.data.durations import parse_duration
from edgethermo.data.sources import expand
from edgethermo.fleet.fleet_file import Asset
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.version import __version__

MAX_JOB_BYTES = 2 << 30


@dataclass(frozen=True)
class Job:
    asset: Asset
    """Its settings name files by their keys in `files`."""
    files: dict[str, bytes]
    timeout_s: float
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


class AssetFiles:
    """The files that one asset needs, each under a name that works in any folder."""

    def __init__(self, asset: Asset, folder: Path) -> None:
        asset.check()
        if not asset.shipping.history:
            raise BadInput("It has no `history`. Name its files, in [defaults] or in its own table.")
        self.paths: dict[str, Path] = {}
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

        settings = asset.settings | {"history": carry(*asset.shipping.history)}
        settings["model"] = [carry(model)[0] if model.endswith(".py") else model for model in options.model]
        if simulated := options.simulated:
            settings["simulated"] = carry(
                *map(str, simulated if isinstance(simulated, list) else [simulated])
            )
        if options.target and options.target.endswith(".toml"):
            settings["target"] = carry(options.target)[0]
        self.asset = Asset(asset.name, settings)
        if sum(path.stat().st_size for path in self.paths.values()) > MAX_JOB_BYTES:
            raise BadInput(
                f"Its files are over {MAX_JOB_BYTES >> 30} GiB. Compress them, or save them as Parquet."
            )

    def fingerprint(self) -> str:
        """Changes with the settings, any file's content, or edgethermo's version."""
        settings = {key: value for key, value in self.asset.settings.items() if key != "timeout"}
        described = [__version__, settings, [digest(path) for path in self.paths.values()]]
        return hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode()).hexdigest()

    def job(self) -> Job:
        files = {name: path.read_bytes() for name, path in self.paths.items()}
        return Job(self.asset, files, parse_duration(self.asset.shipping.timeout))

    def localised(self, text: str) -> str:
        """A worker's message, with the files under the names that the user knows."""
        for name, path in self.paths.items():
            text = text.replace(name, str(path))
        return text


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
