"""Runs the onnx back end's whole-step model on ONNX Runtime."""

import os
from array import array
from collections.abc import Sequence
from typing import Any

# ONNX Runtime reports to its maker unless this is set before the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

from edgethermo_runtime.interface import Interface, StateLayout
from edgethermo_runtime.runners.runner import Runner


class OnnxRunner(Runner):
    backend = "onnx"

    def __init__(self, model: bytes, initial_state: bytes, interface: Interface, layout: StateLayout) -> None:
        self._initial = initial_state
        super().__init__(interface, layout, memoryview(bytearray(initial_state)))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        # Turning x * (1 / y) into x / y rounds differently, and can leave a graph that does not load.
        self._session = onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"], disabled_optimizers=["DivMulFusion"]
        )
        feeds = {
            "inputs": np.zeros(1 + len(interface.channels), np.float32),
            "state": np.frombuffer(self._state, np.float32),
            "settings": np.frombuffer(self.settings, np.float32),
        }
        self._inputs, self._floats = feeds["inputs"], feeds["state"]
        self._feeds = {value.name: feeds[value.name] for value in self._session.get_inputs()}

    def reset(self) -> None:
        self._state[:] = self._initial

    def step(self, *inputs: float) -> Sequence[float]:
        self._inputs[:] = inputs
        outputs, self._floats[:] = self._session.run(["outputs", "next_state"], self._feeds)
        row: list[float] = outputs.tolist()
        return row

    def replay(self, inputs: Any) -> "array[float]":
        view, ticks = self._input_rows(inputs)
        outputs = array("f")
        for row in np.frombuffer(view, np.float32).reshape(ticks, len(self._inputs)):
            outputs.extend(self.step(*row.tolist()))
        return outputs
