"""A model on disk: a folder with the program, its golden trace and what training recorded. No pickles."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import treelite

from edgethermo_export.atomic import atomic_folder
from edgethermo_export.program import MADE_BY_EXPORT, Delay, Floats, Forest, Graph, Node, Program, Window
from edgethermo_export.program.checker import check
from edgethermo_export.program.reference import Reference
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Durable, Interface
from edgethermo_runtime.migrations.models import upgrade_model

FORMAT_VERSION = 3
INDEX = "model.json"


@dataclass(frozen=True)
class GoldenTrace:
    """Raw inputs, and the reference's outputs for them from a fresh state with default settings."""

    inputs: Floats
    outputs: Floats
    is_measured: bool = False
    """Whether the inputs are a user's readings, which no bundle may carry."""

    @staticmethod
    def record(program: Program, inputs: Floats) -> "GoldenTrace":
        return GoldenTrace(inputs.astype(np.float32), Reference(program).replay(inputs))


@dataclass(frozen=True)
class Model:
    program: Program
    golden: GoldenTrace
    provenance: dict[str, Any]
    """JSON that travels into the bundle. It has `family`, and `trained_at` in Unix seconds."""

    def save(self, folder: Path, documents: Mapping[str, str] | None = None) -> None:
        """Writes the folder whole. `documents` are files for people, such as report.html."""
        parts = {
            "golden-inputs.f32": self.golden.inputs.astype("<f4").tobytes(),
            "golden-outputs.f32": self.golden.outputs.astype("<f4").tobytes(),
        }
        nodes = [_store(node, number, parts) for number, node in enumerate(self.program.nodes)]
        index = {
            "format_version": FORMAT_VERSION,
            "interface": self.program.interface.to_json(),
            "provenance": self.provenance,
            "nodes": nodes,
            "golden_is_measured": self.golden.is_measured,
            "parts": {name: hashlib.sha256(content).hexdigest() for name, content in parts.items()},
        }
        with atomic_folder(folder, INDEX) as draft:
            (draft / "program").mkdir()
            for name, content in parts.items():
                (draft / "program" / name).write_bytes(content)
            for name, text in {**(documents or {}), INDEX: json.dumps(index, indent=1)}.items():
                (draft / name).write_text(text, encoding="utf-8")

    @staticmethod
    def load(folder: Path) -> "Model":
        if not (folder / INDEX).is_file():
            raise BadInput(f"{folder} is not a model: it has no {INDEX}. `edgethermo train` makes one.")
        try:
            return _load(folder)
        except (ValueError, LookupError, TypeError, AttributeError, FileNotFoundError) as error:
            raise BadInput(
                f"The model in {folder} is damaged ({error}). Restore it or train it again."
            ) from error


def _load(folder: Path) -> Model:
    index = json.loads((folder / INDEX).read_bytes())
    if index["format_version"] in (1, 2):
        index = upgrade_model(index)
    elif index["format_version"] != FORMAT_VERSION:
        raise BadInput(
            f"{folder} has model format {index['format_version']}, which needs a newer edgethermo."
        )

    def part(name: str) -> bytes:
        content = (folder / "program" / Path(name).name).read_bytes()
        if hashlib.sha256(content).hexdigest() != index["parts"][name]:
            raise ValueError(f"program/{name} has changed")
        return content

    interface = Interface.from_json(index["interface"])
    program = Program(interface, tuple(_restore(node, part) for node in index["nodes"]))
    check(program)
    inputs = np.frombuffer(part("golden-inputs.f32"), "<f4").reshape(-1, 1 + len(interface.channels))
    outputs = np.frombuffer(part("golden-outputs.f32"), "<f4").reshape(len(inputs), len(interface.outputs))
    return Model(program, GoldenTrace(inputs, outputs, index["golden_is_measured"]), index["provenance"])


def _store(node: Node, number: int, parts: dict[str, bytes]) -> dict[str, Any]:
    stored = {"kind": type(node).__name__, **vars(node)}
    match node:
        case Graph():
            stored = {key: stored[key] for key in stored if key not in MADE_BY_EXPORT}
            stored["model"] = f"{number}.onnx"
            parts[stored["model"]] = node.model.SerializeToString(deterministic=True)
        case Forest():
            stored["model"] = f"{number}.treelite"
            parts[stored["model"]] = node.model.serialize_bytes()
        case Delay():
            # As text, because JSON has no NaN.
            stored["initial"] = node.initial.astype(str).tolist()
    return stored


def _restore(stored: dict[str, Any], part: Callable[[str], bytes]) -> Node:
    match stored["kind"]:
        case "Graph":
            model = onnx.load_from_string(part(stored["model"]))
            return Graph(model, tuple(stored["inputs"]), tuple(stored["outputs"]), stored["is_net"])
        case "Forest":
            trees = treelite.Model.deserialize_bytes(part(stored["model"]))
            return Forest(trees, stored["input"], stored["output"])
        case "Window":
            return Window(stored["length"], stored["input"], stored["output"])
        case "Delay":
            initial = np.array(stored["initial"]).astype(np.float32)
            durable = stored["durable"] and Durable(*stored["durable"])
            return Delay(initial, stored["input"], stored["output"], durable, stored.get("fitted", False))
    raise ValueError(f"unknown node kind {stored['kind']!r}")
