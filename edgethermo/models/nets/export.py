"""Turns a torch module into the ONNX graph that a program holds."""

import io
import sys
import warnings

import onnx
import onnxscript.optimizer
import torch

from edgethermo_export.program import OPSET


def to_onnx(net: torch.nn.Module, window: int, features: int) -> onnx.ModelProto:
    """The net in evaluation mode, from `[1, window, features]` to `[1, outputs]`, with constants folded.

    The same weights give the same bytes.
    """
    traced = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The dynamo exporter starts at opset 18, takes ten times as long and records source paths.
        torch.onnx.export(
            net.eval(),
            (torch.zeros(1, window, features),),
            traced,  # type: ignore[arg-type]
            input_names=["window"],
            output_names=["prediction"],
            opset_version=OPSET,
            dynamo=False,
        )
    return onnxscript.optimizer.optimize(
        onnx.load_from_string(traced.getvalue()), input_size_limit=sys.maxsize, output_size_limit=sys.maxsize
    )
