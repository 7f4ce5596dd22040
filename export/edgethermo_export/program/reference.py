"""The plain interpreter that says what a program means: onnxruntime for graphs, treelite for forests."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import treelite
from numpy.typing import NDArray
from onnx.helper import tensor_dtype_to_np_dtype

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
    # Most tensors hold a few numbers, and pooling them costs more than it saves.
    options.enable_cpu_mem_arena = options.enable_mem_reuse = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


class Reference:
    """A running program. `state` maps each window and delay to its value, and may be copied and put back."""

    def __init__(self, program: Program, settings: Floats | None = None) -> None:
        shapes = check(program)
        self.program = program
        self.settings = program.default_settings() if settings is None else settings
        self.state: dict[str, Floats] = {}
        # Each signal has one place, which its sessions are bound to. Passing arrays takes a third of a step.
        self._values: dict[str, NDArray[Any]] = {
            name: np.zeros(shape, np.float32) for name, shape in shapes.items()
        }
        self._graphs: dict[Graph, Callable[[], None]] = {}
        for node in program.nodes:
            match node:
                case Graph():
                    self._graphs[node] = self._bound(node)
                case Window():
                    self.state[node.output] = np.full(shapes[node.output], np.nan, np.float32)
                case Delay():
                    self.state[node.output] = node.initial
        self._delays = [node for node in program.nodes if isinstance(node, Delay)]

    def _bound(self, node: Graph) -> Callable[[], None]:
        session, graph, values = plain_session(node.model), node.model.graph, self._values
        binding, in_place = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
        for port, name in zip(graph.input, node.inputs, strict=True):
            binding.bind_ortvalue_input(port.name, in_place(values[name]))
        for port, name in zip(graph.output, node.outputs, strict=True):
            values[name] = values[name].astype(tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
            binding.bind_ortvalue_output(port.name, in_place(values[name]))
        return partial(session.run_with_iobinding, binding)

    @property
    def signals(self) -> dict[str, NDArray[Any]]:
        """Every signal's value at the last tick."""
        return {name: value.copy() for name, value in self._values.items()}

    def step(self, inputs: Floats) -> Floats:
        values, state = self._values, self.state
        values[INPUTS][:], values[SETTINGS][:] = inputs, self.settings
        for node in self.program.nodes:
            match node:
                case Delay():
                    values[node.output][...] = state[node.output]
                case Graph():
                    self._graphs[node]()
                case Forest():
                    prediction = treelite.gtil.predict(node.model, values[node.input][None], nthread=1)
                    values[node.output][:] = prediction.reshape(-1)
                case Window():
                    state[node.output] = np.concatenate([state[node.output][1:], values[node.input][None]])
                    values[node.output][:] = state[node.output]
        state.update((node.output, values[node.input].copy()) for node in self._delays)
        return values[OUTPUTS].copy()

    def replay(self, inputs: Floats) -> Floats:
        """Steps through `[ticks, 1 + channels]`, and returns `[ticks, outputs]`."""
        outputs = np.empty((len(inputs), len(self.program.interface.outputs)), np.float32)
        for tick, row in enumerate(np.array(inputs, np.float32, order="C")):
            outputs[tick] = self.step(row)
        return outputs
