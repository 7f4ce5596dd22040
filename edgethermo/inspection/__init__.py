"""What is in some data, a model or a bundle."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

from edgethermo.data.options import Data, ReadOptions
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.archive import Archive
from edgethermo_runtime.bundle.manifest import MANIFEST
from edgethermo_runtime.errors import BadInput


def inspect(source: Data, reading: ReadOptions | None = None) -> dict[str, Any]:
    """The document that `edgethermo inspect --json` prints. Its `kind` is `data`, `model` or `bundle`.

    A bundle's hashes are checked, and none of its code is loaded.
    """
    given = source if isinstance(source, list | tuple) else [source]
    paths = [Path(item) for item in given if isinstance(item, str | os.PathLike)]
    for path in paths:
        if describe_one := _model if _is_model(path) else _bundle if _is_bundle(path) else None:
            if len(given) > 1:
                raise BadInput(f"{path} is a model or a bundle. Inspect it on its own.")
            return describe_one(path)
    from edgethermo.inspection.description import describe

    return describe(source, reading or ReadOptions()).to_json()


def _is_model(path: Path) -> bool:
    return (path / "model.json").is_file() or (path / "program").is_dir()


def _is_bundle(path: Path) -> bool:
    if path.suffix == ".etb" or not path.is_file():
        return path.suffix == ".etb"
    try:
        return MANIFEST in Archive(str(path)).members
    except ValueError:
        return False


def _bundle(path: Path) -> dict[str, Any]:
    bundle = Bundle(path)
    signed = bundle.signature is not None
    return {"kind": "bundle", "identity": bundle.identity, "signed": signed, **bundle.manifest.to_json()}


def _model(path: Path) -> dict[str, Any]:
    from edgethermo_export.program.model import Model

    model = Model.load(path)
    try:
        metrics = json.loads((path / "metrics.json").read_bytes())
    except FileNotFoundError:
        metrics = None
    except ValueError as error:
        raise BadInput(f"{path / 'metrics.json'} is damaged ({error}). Restore it or train again.") from None
    return {
        "kind": "model",
        **model.program.interface.to_json(),
        "provenance": model.provenance,
        "nodes": dict(Counter(type(node).__name__ for node in model.program.nodes)),
        "golden_ticks": len(model.golden.inputs),
        "metrics": metrics,
    }
