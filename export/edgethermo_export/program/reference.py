"""The plain interpreter that says what a program means: onnxruntime for graphs, treelite for forests."""

import os
from typing import Any

import numpy as np
import onnx
import treelite
from numpy.typing import NDArray

from edgethermo_export.program import INPUTS, OUTPUTS, SETTINGS, Delay, Floats, Forest, Graph, Program, Window
from edgethermo_export.program.checker import check

# ONNX Runtime reports its use to its maker unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


def plain_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """Runs each operator as written, on one thread."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


class Reference:
    """A running program. `state` maps each window and delay to its value, and may be copied and put back."""

    def __init__(self, program: Program, settings: Floats | None = None) -> None:
        shapes = check(program)
        self.program = program
        self.settings = program.default_settings() if settings is None else settings
        self.state: dict[str, Floats] = {}
        self.signals: dict[str, NDArray[Any]] = {}
        """Every signal's value at the last tick."""
        self._graphs = {}
        for node in program.nodes:
            match node:
                case Graph():
                    self._graphs[node] = plain_session(node.model), [v.name for v in node.model.graph.input]
                case Window():
                    self.state[node.output] = np.full(shapes[node.output], np.nan, np.float32)
                case Delay():
                    self.state[node.output] = node.initial

    def step(self, inputs: Floats) -> Floats:
        self.signals = values = {INPUTS: inputs, SETTINGS: self.settings}
        for node in self.program.nodes:
            match node:
                case Graph():
                    session, names = self._graphs[node]
                    feed = {name: values[signal] for name, signal in zip(names, node.inputs, strict=True)}
                    values.update(zip(node.outputs, session.run(None, feed), strict=True))
                case Forest():
                    prediction = treelite.gtil.predict(node.model, values[node.input][None], nthread=1)
                    values[node.output] = prediction.reshape(-1).astype(np.float32)
                case Window():
                    kept = np.concatenate([self.state[node.output][1:], values[node.input][None]])
                    values[node.output] = self.state[node.output] = kept
                case Delay():
                    values[node.output] = self.state[node.output]
        self.state.update((n.output, values[n.input]) for n in self.program.nodes if isinstance(n, Delay))
        return values[OUTPUTS]

    def replay(self, inputs: Floats) -> Floats:
        """Steps through `[ticks, 1 + channels]`, and returns `[ticks, outputs]`."""
        outputs = np.empty((len(inputs), len(self.program.interface.outputs)), np.float32)
        for tick, row in enumerate(np.array(inputs, np.float32, order="C")):
            outputs[tick] = self.step(row)
        return outputs
