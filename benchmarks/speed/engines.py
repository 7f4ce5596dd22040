"""Our step and its peers, each set up as a C call for loop.c to time. All run on one thread."""

import ctypes
import hashlib
import os
import subprocess
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import tl2cgen
from onnx import helper

from edgethermo_export.assembly import tracing
from edgethermo_export.backends.onnx import emit
from edgethermo_export.build.replay import shared_library
from edgethermo_export.program import IR_VERSION, declared_shape
from edgethermo_export.signals import channel, concat, forest
from edgethermo_runtime.interface import Channel

CACHE = Path("build/benchmarks").resolve()
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Places in ONNX Runtime's table of C functions, which only ever grows at its end.
ORT = {"CreateEnv": 3, "DisableTelemetryEvents": 6, "CreateSessionFromArray": 8, "Run": 9}
ORT |= {
    "CreateSessionOptions": 10,
    "SetIntraOpNumThreads": 24,
    "CreateTensorWithData": 49,
    "CreateCpuMemoryInfo": 69,
}


class Engine(ctypes.Structure):
    _fields_ = (
        ("call", c_void_p),
        ("arguments", c_void_p * 8),
        ("input", c_void_p),
        ("output", c_void_p),
        ("input_bytes", c_size_t),
        ("output_bytes", c_size_t),
    )

    def __init__(self, function, arguments, source, result, rows, keep=()):
        words = (c_void_p * 8)(*(a if isinstance(a, int) else ctypes.cast(a, c_void_p) for a in arguments))
        addresses = (source.ctypes.data, result.ctypes.data, source.nbytes, result.nbytes)
        super().__init__(ctypes.cast(function, c_void_p), words, *addresses)
        self.rows = np.ascontiguousarray(rows).reshape(len(rows), -1)
        self.answers = np.zeros((len(rows), result.size), result.dtype)
        self._keep, self._position = (arguments, source, result, keep), 0

    def rewind(self):
        self._position = 0

    def run(self, count):
        """Microseconds per row for the next rows, whose results go to `answers`."""
        start = self._position if self._position + count <= len(self.rows) else 0
        self._position = start + count
        pointers = (c_void_p(array[start:].ctypes.data) for array in (self.rows, self.answers))
        return loop().run(byref(self), *pointers, c_size_t(count))


@cache
def loop():
    CACHE.mkdir(parents=True, exist_ok=True)
    source, library = Path(__file__).with_name("loop.c"), CACHE / "loop.so"
    subprocess.run(["cc", "-O2", "-march=native", "-shared", "-fPIC", source, "-o", library], check=True)
    loaded = ctypes.CDLL(library)
    loaded.run.restype = loaded.peak_gflops.restype = ctypes.c_double
    return loaded


def ours(program, inputs, target):
    code, layout = shared_library(program, target)
    return compiled(code, layout.size, inputs, len(program.interface.outputs))


def compiled(code, state_bytes, inputs, outputs):
    path = _cached(code, ".so")
    if not path.exists():
        path.write_bytes(code)
    library, memory = ctypes.CDLL(path), np.zeros(state_bytes + 64, np.uint8)
    state = memory.ctypes.data + -memory.ctypes.data % 64
    library.model_reset(c_void_p(state))
    source, result = inputs[0].copy(), np.zeros(outputs, np.float32)
    return Engine(
        library.model_step, [state, 0, source.ctypes.data, result.ctypes.data], source, result, inputs, memory
    )


def onnx_runtime(model, rows):
    def create(name, *arguments):
        handle = c_void_p()
        assert not _ort(name)(*arguments, byref(handle)), name
        return handle

    def tensor(value):
        array = np.zeros(declared_shape(value), np.float32)
        described = (c_size_t(array.nbytes), array.ctypes.shape, c_size_t(array.ndim), onnx.TensorProto.FLOAT)
        handle = create("CreateTensorWithData", create("CreateCpuMemoryInfo", 0, 0), array.ctypes, *described)
        return array, (ctypes.c_char_p * 1)(value.name.encode()), (c_void_p * 1)(handle)

    environment, options = create("CreateEnv", 3, b"benchmark"), create("CreateSessionOptions")
    _ort("DisableTelemetryEvents")(environment)
    _ort("SetIntraOpNumThreads")(options, 1)
    content = model.SerializeToString()
    session = create("CreateSessionFromArray", environment, content, c_size_t(len(content)), options)
    (source, *inputs), (result, names, outputs) = tensor(model.graph.input[0]), tensor(model.graph.output[0])
    return Engine(_ort("Run"), [session, 0, *inputs, 1, names, 1, outputs], source, result, rows)


def quantised(net):
    """ONNX Runtime's own int8 form of a net, which is the only one that it has for an LSTM."""
    from onnxruntime.quantization import quantize_dynamic  # It must load after the setting above.

    copy, path = (
        onnx.load_from_string(net.SerializeToString()),
        _cached(net.SerializeToString(), ".int8.onnx"),
    )
    del copy.graph.value_info[:]
    quantize_dynamic(copy, path, per_channel=True)
    return onnx.load(path)


def onnx_runtime_trees(trees, rows):
    """The one `ai.onnx.ml` node that any converter gives, with nothing of our step around it."""
    names = [str(i) for i in range(trees.num_feature)]
    step = emit(tracing(list(map(Channel, names)), forest(trees, concat(list(map(channel, names)))))).model
    (node,) = (node for node in step.graph.node if node.domain)
    shapes = {node.input[0]: len(names), node.output[0]: declared_shape(step.graph.output[0])[0]}
    source, result = (
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, (1, size))] for n, size in shapes.items()
    )
    graph = helper.make_graph([node], "trees", source, result)
    return onnx_runtime(
        helper.make_model(graph, opset_imports=step.opset_import, ir_version=IR_VERSION), rows
    )


def openvino(model, rows):
    library = _library("openvino", "libs/libopenvino_c.so*")

    def create(name, *arguments, after=()):
        handle = c_void_p()
        assert not getattr(library, f"ov_{name}")(*arguments, byref(handle), *after), name
        return handle

    def tensor(side, value):
        data = create("tensor_data", create(f"infer_request_get_{side}_tensor", request))
        return np.ctypeslib.as_array(ctypes.cast(data, ctypes.POINTER(ctypes.c_float)), declared_shape(value))

    path = _cached(model.SerializeToString(), ".onnx")
    onnx.save(model, path)
    # Left to itself, OpenVINO computes in bfloat16 where the CPU has it.
    properties = (
        b"INFERENCE_PRECISION_HINT",
        b"f32",
        b"INFERENCE_NUM_THREADS",
        b"1",
        b"ENABLE_CPU_PINNING",
        b"NO",
    )
    arguments = (create("core_create"), bytes(path), b"CPU", c_size_t(len(properties)))
    compiled = create("core_compile_model_from_file", *arguments, after=properties)
    request = create("compiled_model_create_infer_request", compiled)
    source, result = tensor("input", model.graph.input[0]), tensor("output", model.graph.output[0])
    return Engine(library.ov_infer_request_infer, [request], source, result, rows)


def tl2cgen_trees(trees, rows):
    """A large forest takes minutes to build, so the library is kept.

    tl2cgen is only a peer, and no back end. Its last release adds the first output's base score to every
    output of a multi-output model, and its code needs libc and double arithmetic.
    """
    content = trees.serialize_bytes()
    path = _cached(content, ".so")
    if not path.exists():
        pieces = {"parallel_comp": trees.num_tree} if len(content) > 4 << 20 else {}
        tl2cgen.export_lib(trees, "gcc", path, pieces, nthread=1, options=["-march=native"])
    entries = rows.astype(trees.input_type)
    entries.view(f"i{entries.itemsize}")[np.isnan(rows)] = -1
    targets = int(trees.get_header_accessor().get_field("num_target")[0])
    source, result = entries[0].copy(), np.zeros(targets, trees.output_type)
    return Engine(
        ctypes.CDLL(path).predict, [source.ctypes.data, 0, result.ctypes.data], source, result, entries
    )


def _cached(content, suffix):
    CACHE.mkdir(parents=True, exist_ok=True)
    return CACHE / (hashlib.sha256(content).hexdigest()[:16] + suffix)


@cache
def _library(package, pattern):
    return ctypes.CDLL(next(Path(find_spec(package).origin).parent.glob(pattern)))


def _ort(name):
    base = _library("onnxruntime", "capi/libonnxruntime.so*").OrtGetApiBase
    base.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), ctypes.c_uint32))
    return ctypes.CFUNCTYPE(c_void_p)(base()[0](17)[ORT[name]])
