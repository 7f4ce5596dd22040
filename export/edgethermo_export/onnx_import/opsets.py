"""Moves an ONNX model to another opset. The onnx package does it, but for two operators that it lacks."""

import logging
import sys
from collections.abc import Collection, Iterator

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
import onnxscript.optimizer
from onnx import helper, numpy_helper

from edgethermo_export.program import OPSET, declared_shape
from edgethermo_runtime.errors import BadInput

SET_ASIDE = "edgethermo.set_aside"
"""The converter passes over the operators of a domain that it does not know."""

for library in ("onnxscript", "onnx_ir"):
    logging.getLogger(library).setLevel(logging.ERROR)


def opset_of(model: onnx.ModelProto) -> int:
    return next(int(entry.version) for entry in model.opset_import if not entry.domain)


def every_node(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Those inside loops and branches too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from every_node(attribute.g)


def at_opset(original: onnx.ModelProto, version: int, set_aside: Collection[str] = ()) -> onnx.ModelProto:
    """The same function, with whatever does not depend on the input worked out. Shapes must be static.

    The operators in `set_aside` keep their form, in the domain `SET_ASIDE`.
    """
    source = opset_of(original)
    model = onnx.inliner.inline_local_functions(original)
    if source > version:
        model = _folded(model)
        # Many newer operators, such as Gelu, are defined as functions of older ones.
        if newer := {
            ("", n.op_type) for n in model.graph.node if not (n.domain or onnx.defs.has(n.op_type, version))
        }:
            model = _folded(
                onnx.inliner.inline_selected_functions(model, list(newer), inline_schema_functions=True)
            )
        if version < 18:
            _set_aside_splits_and_pads(model)
            for node in every_node(model.graph):
                if node.op_type in set_aside and not node.domain:
                    node.domain = SET_ASIDE
    try:
        model = onnx.version_converter.convert_version(model, version)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        reason = str(error).rpartition("failed: ")[2].partition("\n")[0].replace("$", "")
        used = {
            node.op_type
            for node in every_node(model.graph)
            if not node.domain and onnx.defs.has(node.op_type)
        }
        changed = sorted(name for name in used if _since(name, source) != _since(name, version))
        raise BadInput(
            f"The model cannot be converted from opset {source} to {version} ({reason}). "
            f"Export it with opset {OPSET}, which differs in {', '.join(changed)}."
        ) from error
    for node in every_node(model.graph):
        if node.domain == SET_ASIDE and node.op_type not in set_aside:
            node.domain = ""
    return model if set_aside else _folded(model)


def _since(operator: str, version: int) -> int | None:
    return onnx.defs.get_schema(operator, version).since_version if onnx.defs.has(operator, version) else None


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    shaped = onnx.shape_inference.infer_shapes(model, data_prop=True)
    return onnxscript.optimizer.optimize(shaped, input_size_limit=sys.maxsize, output_size_limit=sys.maxsize)


def _set_aside_splits_and_pads(model: onnx.ModelProto) -> None:
    """Opset 18 gave Split `num_outputs` and Pad `axes`. Both can be spelt out in the older way."""
    graph = model.graph
    shapes = {value.name: declared_shape(value) for value in (*graph.input, *graph.value_info, *graph.output)}
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    model.opset_import.append(helper.make_opsetid(SET_ASIDE, 1))

    def set_second_input(node: onnx.NodeProto, values: list[int]) -> None:
        graph.initializer.append(
            numpy_helper.from_array(np.array(values, np.int64), f"{node.output[0]}/sizes")
        )
        node.input[:] = [node.input[0], graph.initializer[-1].name, *node.input[2:3]]

    for node in graph.node:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.domain or node.op_type not in ("Split", "Pad") or attributes.get("mode") == b"wrap":
            continue
        if attributes.pop("num_outputs", None):
            if not all(shapes.get(name) for name in node.output):
                continue
            set_second_input(node, [shapes[name][attributes.get("axis", 0)] for name in node.output])
            del node.attribute[:]
            node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        elif any(node.input[3:]):
            if not (shapes.get(node.input[0]) and {node.input[1], node.input[3]} <= tensors.keys()):
                continue
            pads, axes = (numpy_helper.to_array(tensors[name]) for name in node.input[1::2])
            on_every_axis = np.zeros((2, len(shapes[node.input[0]])), int)
            on_every_axis[:, axes] = pads.reshape(2, -1)
            set_second_input(node, on_every_axis.ravel().tolist())
        node.domain = SET_ASIDE
