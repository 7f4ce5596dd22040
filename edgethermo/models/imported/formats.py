"""Tells which library a model file or object comes from."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import onnx
import treelite

from edgethermo.models.imported.boosters import LightGBM, XGBoost, from_checkpoint
from edgethermo.models.imported.source import MAX_BYTES, ForeignModel, InputLayout
from edgethermo_runtime.errors import BadInput, EdgethermoError

FORMATS = "ONNX, XGBoost's JSON or UBJSON, LightGBM's text, or a treelite checkpoint"


def open_source(model: Any, layout: InputLayout, predictions: int, seed: int) -> ForeignModel:
    """`model` is a path, or one of the libraries' own objects."""
    label = str(model) if isinstance(model, str | PathLike) else f"the {type(model).__name__}"
    with _plain_errors(label):
        if isinstance(model, str | PathLike):
            model = _read(Path(model), layout)
        libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
        if isinstance(model, onnx.ModelProto) or "torch" in libraries:
            from edgethermo.models.imported.nets import from_onnx, from_torch

            return (from_torch if "torch" in libraries else from_onnx)(model, layout, predictions, seed)
        if layout.window not in (None, 1) or layout.channels_first:
            raise BadInput(
                "--window and --channels-first are for nets. Declare other models' lags in [inputs]."
            )
        if "xgboost" in libraries or isinstance(model, XGBoost):
            return (model if isinstance(model, XGBoost) else XGBoost(model)).source(seed, layout)
        if layout.sparse:
            raise BadInput("--sparse is for XGBoost alone. A pipeline shows by its steps what is sparse.")
        if "lightgbm" in libraries or isinstance(model, LightGBM):
            return (model if isinstance(model, LightGBM) else LightGBM(model, layout.categories)).source(seed)
        if "treelite" in libraries:
            return from_checkpoint(model, seed)
        if "sklearn" in libraries:
            from edgethermo.models.imported.regressors import from_sklearn

            return from_sklearn(model, seed)
    raise BadInput(f"A {type(model).__name__} cannot be imported. Save it as {FORMATS}.")


def _read(path: Path, layout: InputLayout) -> Any:
    """Goes by the content, since these formats have no settled endings."""
    if not path.is_file():
        raise BadInput(f"There is no file {path}. Give a model file: {FORMATS}.")
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than {MAX_BYTES >> 20} MiB, which is the limit.")
    content = path.read_bytes()
    if content.startswith(b"\x08"):
        from edgethermo.models.imported.nets import load

        return load(path)
    if content.startswith(b"{"):
        return XGBoost(content)
    if re.match(rb"tree\r?\n", content):
        return LightGBM(content.decode().replace("\r\n", "\n"), layout.categories)
    if re.match(rb"[\x03-\x09]\0\0\0.\0\0\0", content, re.DOTALL):
        return treelite.Model.deserialize_bytes(content)
    if content.startswith(b"\x89HDF") or path.suffix == ".keras":
        raise BadInput(f'{path} is a Keras model. Save it with model.export("model.onnx", format="onnx").')
    if content.startswith((b"\x80", b"PK", b"\x1f\x8b", b"\x78")):
        raise BadInput(
            f"{path} is a pickle or an archive, and loading one can run any code. Save the model as "
            f"{FORMATS}; or load it yourself and pass it to edgethermo.import_model."
        )
    raise BadInput(f"{path} is not a model file that can be imported. Save the model as {FORMATS}.")


@contextmanager
def _plain_errors(label: str) -> Iterator[None]:
    """Five libraries' errors share no base class, and come with C++ source paths and stack traces."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except EdgethermoError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        reason = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", first_line)[:300].rstrip(". ") or type(error).__name__
        raise BadInput(
            f"Cannot import {label}: {reason}. It must be a whole, trained model: {FORMATS}."
        ) from error
