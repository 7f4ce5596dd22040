"""The step as one ONNX model: flat `inputs`, `state` and `settings` in; `outputs`, `next_state` out."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgethermo_export import program as ir
from edgethermo_export.program.checker import check
from edgethermo_export.program.trees import ensemble
from edgethermo_runtime.interface import Durable, StateLayout

ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 3


@dataclass(frozen=True)
class Step:
    model: onnx.ModelProto
    initial_state: ir.Floats
    state: StateLayout


def emit(program: ir.Program) -> Step:
    shapes = check(program)
    step = _StepGraph()
    for node in program.nodes:
        match node:
            case ir.Graph():
                step.inline(node)
            case ir.Forest():
                step.forest(node)
            case ir.Window():
                step.window(node, shapes[node.input])
            case ir.Delay():
                step.delay(node)
    # ONNX Runtime cannot bind an empty tensor, so a program with no state carries one unused value.
    if not step.initial:
        step.carried.append(step.reserve(np.zeros(1, np.float32)))
    step.add("Concat", [step.reshape(name, (-1,)) for name in step.carried], "next_state", axis=0)
    initial = np.concatenate(step.initial)
    shapes |= {"state": initial.shape, "next_state": initial.shape}

    def declare(*names: str) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, shapes[n]) for n in names if shapes[n][0]
        ]

    graph = helper.make_graph(
        step.nodes,
        "step",
        declare(ir.INPUTS, "state", ir.SETTINGS),
        declare(ir.OUTPUTS, "next_state"),
        step.constants,
    )
    opsets = [helper.make_opsetid(domain, version) for domain, version in step.opsets.items()]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=ir.IR_VERSION, producer_name="edgethermo"
    )
    return Step(model, initial, StateLayout(initial.nbytes, initial.nbytes, step.durable))


def _add_prefix(graph: onnx.GraphProto, prefix: str) -> None:
    """To every name, inside loops and branches too, which may read those of the graph around them."""
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = prefix + value.name
    for node in graph.node:
        node.name = node.name and prefix + node.name
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _add_prefix(attribute.g, prefix)


class _StepGraph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.opsets = {"": ir.OPSET}
        self.initial: list[ir.Floats] = []
        self.carried: list[str] = []
        self.durable: dict[Durable, tuple[int, int]] = {}
        self._numbers = count()

    def add(self, operator: str, inputs: Sequence[str], output: str | None = None, **attributes: Any) -> str:
        output = output or f"step/{next(self._numbers)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def integers(self, *values: int) -> str:
        self.constants.append(
            numpy_helper.from_array(np.array(values, np.int64), f"step/{next(self._numbers)}")
        )
        return self.constants[-1].name

    def reshape(self, name: str, shape: ir.Shape, output: str | None = None) -> str:
        return self.add("Reshape", [name, self.integers(*shape)], output)

    def slice(self, name: str, start: int, stop: int) -> str:
        return self.add("Slice", [name, self.integers(start), self.integers(stop)])

    def reserve(self, initial: ir.Floats) -> str:
        """Reserves the next stretch of the state, and reads it."""
        start = sum(map(len, self.initial))
        self.initial.append(initial.ravel())
        return self.slice("state", start, start + initial.size)

    def inline(self, node: ir.Graph) -> None:
        graph = copy.deepcopy(node.model.graph)
        _add_prefix(graph, f"graph{next(self._numbers)}/")
        for signal, value in zip(node.inputs, graph.input, strict=True):
            self.add("Identity", [signal], value.name)
        self.nodes += graph.node
        self.constants += graph.initializer
        self.opsets |= {entry.domain: entry.version for entry in node.model.opset_import}
        for signal, value in zip(node.outputs, graph.output, strict=True):
            self.add("Identity", [value.name], signal)

    def window(self, node: ir.Window, shape: ir.Shape) -> None:
        width = int(np.prod(shape))
        flat = self.reshape(node.input, (width,))
        if node.length > 1:
            earlier = self.reserve(np.full((node.length - 1) * width, np.nan, np.float32))
            flat = self.add("Concat", [earlier, flat], axis=0)
            self.carried.append(self.slice(flat, width, node.length * width))
        self.reshape(flat, (node.length, *shape), node.output)

    def delay(self, node: ir.Delay) -> None:
        if node.durable:
            self.durable[node.durable] = (sum(map(len, self.initial)), node.initial.size)
        self.reshape(self.reserve(node.initial), node.initial.shape, node.output)
        self.carried.append(node.input)

    def forest(self, node: ir.Forest) -> None:
        forest = ensemble(node.model)
        parts: dict[str, list[Any]] = {}
        for number, tree in enumerate(forest.trees):
            nodes = np.arange(len(tree.left))
            is_leaf = tree.left == nodes
            leaves = nodes[is_leaf]
            for name, values in {
                "nodes_treeids": np.full(len(nodes), number),
                "nodes_nodeids": nodes,
                "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
                "nodes_featureids": tree.feature,
                "nodes_values": tree.threshold,
                "nodes_truenodeids": np.where(is_leaf, 0, tree.left),
                "nodes_falsenodeids": np.where(is_leaf, 0, tree.right),
                "nodes_missing_value_tracks_true": tree.missing_left.astype(int),
                "target_treeids": np.full(len(leaves) * len(tree.targets), number),
                "target_nodeids": np.repeat(leaves, len(tree.targets)),
                "target_ids": np.tile(tree.targets, len(leaves)),
                "target_weights": tree.values[leaves].ravel(),
            }.items():
                parts.setdefault(name, []).extend(values.tolist())
        self.opsets[ML_DOMAIN] = ML_OPSET
        summed = self.add(
            "TreeEnsembleRegressor",
            [self.reshape(node.input, (1, -1))],
            None,
            domain=ML_DOMAIN,
            n_targets=len(forest.base),
            base_values=forest.base.tolist(),
            **parts,
        )
        self.reshape(self.add(forest.link, [summed]), (-1,), node.output)
