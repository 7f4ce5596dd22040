"""A program: the step function that every family builds and every back end compiles.

Nodes are joined by named signals and listed in the order they run. Two signals exist from the start,
`inputs` and `settings`, and the nodes must produce `outputs`.
"""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import treelite
from numpy.typing import NDArray

from edgethermo_export.program.parameters import meaning, without_values
from edgethermo_runtime.interface import Durable, Interface

Floats = NDArray[np.float32]
Shape = tuple[int, ...]

INPUTS, SETTINGS, OUTPUTS = "inputs", "settings", "outputs"

# The newest that the TensorRT of JetPack 5.1 and 6.0 reads.
OPSET, IR_VERSION = 17, 8
# The fields of a Graph that no stored model has.
MADE_BY_EXPORT = ("rounded_to", "in_integers", "integer_gates")


@dataclass(frozen=True, eq=False)
class Graph:
    """A stateless ONNX graph with static shapes. Its inputs and outputs bind to signals by position."""

    model: onnx.ModelProto
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    is_net: bool = False
    """A trained net, with one input and one output, which a back end may hand to an accelerator."""
    rounded_to: str | None = None
    """Set by `export`: the form, "float16" or "int8", that holds the net's matrices exactly."""
    in_integers: onnx.ModelProto | None = None
    """Made by `export`: the net as layers that compute in integers, whose meaning `model` spells out."""
    integer_gates: bool = False
    """In that meaning, an LSTM's tanh and sigmoid are in integers too."""


@dataclass(frozen=True, eq=False)
class Forest:
    """A stateless tree ensemble, from a vector of features to a vector with one value per target."""

    model: treelite.Model
    input: str
    output: str


@dataclass(frozen=True, eq=False)
class Window:
    """The last `length` values of a signal, oldest first, on a new leading axis. It starts full of NaN."""

    length: int
    input: str
    output: str


@dataclass(frozen=True, eq=False)
class Delay:
    """A signal's value at the previous tick. Its input may come from a later node, which forms a cycle."""

    initial: Floats
    input: str
    output: str
    durable: Durable | None = None
    """The identity under which a device carries the value over to another release."""
    fitted: bool = False
    """The initial value is a parameter."""


Node = Graph | Forest | Window | Delay


@dataclass(frozen=True, eq=False)
class Program:
    interface: Interface
    nodes: tuple[Node, ...]

    def default_settings(self) -> Floats:
        return np.array([setting.default for setting in self.interface.settings], np.float32)


def declared_shape(value: onnx.ValueInfoProto) -> Shape:
    return tuple(dimension.dim_value for dimension in value.type.tensor_type.shape.dim)


def identity(program: Program) -> str:
    """A hash of the structure and every number in it, which names one fitted model."""
    digest = hashlib.sha256(structure(program).encode() + program.default_settings().tobytes())
    for node in program.nodes:
        match node:
            case Graph():
                for tensor in node.model.graph.initializer:
                    digest.update(tensor.raw_data or tensor.SerializeToString())
            case Forest():
                digest.update(node.model.serialize_bytes())
            case Delay():
                digest.update(str(node.initial.tolist()).encode())
    return digest.hexdigest()[:16]


def structure(program: Program) -> str:
    """A hash that two programs share exactly when they differ only in their parameters' values.

    Of the interface it takes what `meaning` does. Of a forest it takes the number of trees and their depth.
    """
    digest = hashlib.sha256(meaning(program.interface).encode())
    for node in program.nodes:
        facts: dict[str, Any] = dict(vars(node))
        match node:
            case Graph():
                facts["model"] = without_values(node.model)
                facts = {key: facts[key] for key in facts if key not in MADE_BY_EXPORT}
            case Forest():
                header: Any = node.model.get_header_accessor()
                trees = sorted(Counter(header.get_field("target_id").tolist()).items())
                depth = int(node.model.get_tree_depth().max(initial=0))
                facts["model"] = node.model.num_feature, trees, depth, header.get_field("postprocessor")
            case Delay():
                facts["initial"] = node.initial.shape, node.fitted or node.initial.astype(str).tolist()
        digest.update(repr(facts).encode())
    return digest.hexdigest()[:16]
