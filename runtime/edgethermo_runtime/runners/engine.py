"""One net on TensorRT, through only those calls that every version from 8.6 to 11 has."""

import math
from typing import Any

from edgethermo_runtime.errors import CheckFailed
from edgethermo_runtime.runners.cuda import Gpu

WORKSPACE_BYTES = 256 << 20


def build_engine(tensorrt: Any, logger: Any, net: bytes) -> bytes:
    """A serialised float32 engine for this GPU, from an ONNX model."""
    builder = tensorrt.Builder(logger)
    # Version 8 parses ONNX only with this flag, and version 11 no longer has it.
    explicit_batch = getattr(tensorrt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    network = builder.create_network(0 if explicit_batch is None else 1 << int(explicit_batch))
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(net):
        reasons = "; ".join(parser.get_error(i).desc() for i in range(parser.num_errors))
        raise CheckFailed(f"TensorRT {tensorrt.__version__} cannot parse a net ({reasons})")
    config = builder.create_builder_config()
    # It is on by default, and rounds the operands of every product to 10 bits.
    config.clear_flag(tensorrt.BuilderFlag.TF32)
    config.set_memory_pool_limit(tensorrt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise CheckFailed(f"TensorRT {tensorrt.__version__} cannot build an engine for a net")
    return bytes(engine)


class Engine:
    """A loaded engine, with a buffer on the GPU for its one input and for its one output."""

    def __init__(self, tensorrt: Any, logger: Any, gpu: Gpu, serialised: bytes) -> None:
        self._gpu = gpu
        self._runtime = tensorrt.Runtime(logger)
        self._engine = engine = self._runtime.deserialize_cuda_engine(serialised)
        self._context = None if engine is None else engine.create_execution_context()
        if self._context is None:
            raise CheckFailed(f"TensorRT {tensorrt.__version__} cannot load an engine")
        buffers: dict[Any, tuple[int, int]] = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            mode, size = engine.get_tensor_mode(name), 4 * math.prod(engine.get_tensor_shape(name))
            if mode in buffers or size <= 0 or engine.get_tensor_dtype(name) != tensorrt.DataType.FLOAT:
                raise CheckFailed(f"an engine's tensor {name!r} is not its only float32 input or output")
            buffers[mode] = gpu.allocate(size), size
            if not self._context.set_tensor_address(name, buffers[mode][0]):
                raise CheckFailed(f"TensorRT refuses the buffer for {name!r}")
        self._execute = self._context.execute_async_v3
        self._input, self._output = (
            buffers[tensorrt.TensorIOMode.INPUT],
            buffers[tensorrt.TensorIOMode.OUTPUT],
        )

    def run(self, source: int, result: int) -> None:
        """From the float32s at one host address to those at another."""
        self._gpu.activate()
        self._gpu.upload(self._input[0], source, self._input[1])
        if not self._execute(self._gpu.stream):
            raise CheckFailed("TensorRT cannot run an engine")
        self._gpu.download(result, *self._output)
