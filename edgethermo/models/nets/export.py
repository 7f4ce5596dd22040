"""Turns a torch module into the ONNX graph that a program holds."""

import logging
import sys
import warnings

import onnx
import onnxscript.optimizer
import torch
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

from edgethermo_export.onnx_import.opsets import at_opset
from edgethermo_export.program import IR_VERSION, OPSET


def to_onnx(net: torch.nn.Module, window: int, features: int) -> onnx.ModelProto:
    """The net in evaluation mode, from `[1, window, features]` to `[1, outputs]`, with constants folded.

    The same weights give the same bytes.
    """
    for talkative in ("torch.onnx", "onnxscript"):
        logging.getLogger(talkative).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        exported = torch.onnx.export(
            net.eval(),
            (torch.zeros(1, window, features),),
            input_names=["window"],
            output_names=["prediction"],
            opset_version=OPSET,
            verbose=False,
        )
    assert exported
    onnxscript.optimizer.optimize(exported.model, input_size_limit=sys.maxsize, output_size_limit=sys.maxsize)
    # The exporter records source paths in every node.
    ClearMetadataAndDocStringPass()(exported.model)
    # Where torch cannot reach the opset, as for a mean along an axis, it quietly stays at a later one.
    model = at_opset(exported.model_proto, OPSET)
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info, *model.graph.initializer):
        value.ClearField("metadata_props")
    model.ir_version = IR_VERSION
    return model
