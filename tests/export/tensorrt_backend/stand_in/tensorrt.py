"""TensorRT without a GPU: an engine is the ONNX model itself, and ONNX Runtime runs it.

It has only what the runner uses, and test_bindings.py holds each public name to NVIDIA's own bindings.
STAND_IN_VERSION picks the version. STAND_IN_FAULT is `parse`, `build`, `inexact`, `crash` or `late`.
Each build adds a line to the file STAND_IN_BUILDS, and lasts as long as the file STAND_IN_BUSY exists.
"""

import ctypes as _ctypes
import enum as _enum
import os as _os
import signal as _signal
import time as _time

import numpy as _np
import onnxruntime as _onnxruntime

_onnxruntime.set_default_logger_severity(3)

__version__ = _os.environ.get("STAND_IN_VERSION", "10.3.0")
_MAJOR = int(__version__.partition(".")[0])
_FAULT = _os.environ.get("STAND_IN_FAULT")
_STAMP = f"{__version__} {_os.environ.get('STAND_IN_GPU')}".encode()
_RUNS_BEFORE_A_LATE_FAULT = 500

NetworkDefinitionCreationFlag = _enum.IntEnum(
    "NetworkDefinitionCreationFlag", {"EXPLICIT_BATCH": 0} if _MAJOR < 11 else {"STRONGLY_TYPED": 0}
)
BuilderFlag = _enum.Enum("BuilderFlag", ["TF32"])
MemoryPoolType = _enum.Enum("MemoryPoolType", ["WORKSPACE"])
TensorIOMode = _enum.Enum("TensorIOMode", ["INPUT", "OUTPUT"])
DataType = _enum.Enum("DataType", ["FLOAT"])


class Logger:
    ERROR = 1

    _made = 0

    def __init__(self, min_severity):
        Logger._made += 1
        assert Logger._made == 1, "TensorRT would go on using the first logger"


class INetworkDefinition:
    _flags, _model = 0, b""


class IBuilderConfig:
    _tf32 = True

    def clear_flag(self, flag):
        self._tf32 &= flag != BuilderFlag.TF32

    def set_memory_pool_limit(self, pool, pool_size):
        assert pool == MemoryPoolType.WORKSPACE
        assert pool_size > 0


class ParserError:
    def desc(self):
        return "the stand-in refuses"


class OnnxParser:
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network._model = model
        self.num_errors = int(_FAULT == "parse" or (_MAJOR == 8 and self._network._flags != 1))
        return not self.num_errors

    def get_error(self, index):
        return ParserError()


class Builder:
    def __init__(self, logger):
        pass

    def create_network(self, flags):
        network = INetworkDefinition()
        network._flags = flags
        return network

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        while _os.path.exists(_os.environ.get("STAND_IN_BUSY", "")):
            _time.sleep(0.02)
        with open(_os.environ["STAND_IN_BUILDS"], "a") as builds:
            print(__version__, file=builds)
        precision = b"tf32" if config._tf32 or _FAULT == "inexact" else b"fp32"
        return None if _FAULT == "build" else memoryview(b"\n".join([_STAMP, precision, network._model]))


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._addresses, self._runs = engine, {}, 0

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        self._runs += 1
        engine = self._engine
        values = self._buffer(engine._input).copy()
        if engine._precision == b"tf32":
            values.view(_np.uint32)[...] &= 0xFFFFE000
        self._buffer(engine._output)[...] = engine._session.run(None, {engine._input.name: values})[0]
        return bool(stream_handle) and not (_FAULT == "late" and self._runs > _RUNS_BEFORE_A_LATE_FAULT)

    def _buffer(self, tensor):
        floats = _ctypes.c_float * int(_np.prod(tensor.shape))
        return _np.frombuffer(floats.from_address(self._addresses[tensor.name]), "f").reshape(tensor.shape)


class ICudaEngine:
    num_io_tensors = 2

    def __init__(self, precision, model):
        self._precision, self._session = precision, _onnxruntime.InferenceSession(model)
        (self._input,), (self._output,) = self._session.get_inputs(), self._session.get_outputs()

    def get_tensor_name(self, index):
        # Nothing promises that inputs come first.
        return (self._output, self._input)[index].name

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name == self._input.name else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return (self._input if name == self._input.name else self._output).shape

    def get_tensor_dtype(self, name):
        return DataType.FLOAT

    def create_execution_context(self):
        return IExecutionContext(self)


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, serialized_engine):
        stamp, precision, model = serialized_engine.split(b"\n", 2)
        # As the real one has been seen to, on another machine's engine.
        if stamp != _STAMP or _FAULT == "crash":
            _os.kill(_os.getpid(), _signal.SIGSEGV)
        return ICudaEngine(precision, model)
