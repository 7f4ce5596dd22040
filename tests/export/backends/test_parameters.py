"""Code follows from a program's structure, and a block of numbers makes it one asset's."""

import ctypes
import math
import struct
import zlib
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgethermo_export import signals as s
from edgethermo_export.assembly import build
from edgethermo_export.backends import native
from edgethermo_export.build import toolchain
from edgethermo_export.build.targets import load_target
from edgethermo_export.passes.rounding import rounded
from edgethermo_export.program import Graph, Program, structure
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_export.program.parameters import is_parameter
from edgethermo_export.program.reference import Reference
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Channel, Output
from tests.export.backends.engines import assert_all_agree, program_of, stream
from tests.export.backends.test_nets import windowed
from tests.export.backends.test_trees import Y, bagged, boosted

TARGETS = ["x86-64-v3", "aarch64", "cortex-m4f", "cortex-m0plus", "cortex-m55"]
OK, SHORT, MISALIGNED, DAMAGED, OTHER_VERSION, FOREIGN = range(6)
A, B = s.channel("x0"), s.channel("x1")


def monitor(draw, limit=1.0, constant=2.0):
    """Parameters in every place that the compiler treats in a way of its own."""

    def fitted(*shape):
        return s.parameter(draw(shape))

    x, level, flag = s.concat([A, B, fitted()]), s.Feedback(fitted(3)), s.Feedback(fitted())
    flag.feed(A > 0)
    parts = [
        level.feed(s.clip(s.fill(level / constant + x * fitted(3), 0), -9, 9)),
        flag,
        s.clip(x, fitted(3), fitted()) - s.fill(A, fitted()),
        s.clip(s.fill(A, 0), fitted(), fitted()),
        s.where(fitted(3) > 0, x, -abs(fitted(3) * 2)),
        s.number(s.any_of(s.equal(A, fitted(4)))) + (s.setting("limit", limit, "") > B),
        s.total(s.window(A, 40) * fitted(40) + fitted(40)),
        s.window(B, 9) @ fitted(9, 3),
        s.window(B, 9) @ fitted(9),
        abs(A) ** fitted(),
        fitted(2),
    ]
    whole = s.concat(parts)
    return build([Channel("x0"), Channel("x1")], [(Output(f"y{i}"), whole[i]) for i in range(whole.size)])


def drawn(seed):
    random = np.random.default_rng(seed)
    return lambda shape: random.normal(size=shape)


def assert_one_code(programs, targets=TARGETS, **options):
    for target in targets:
        sources = [
            native.generate(p, native.Options.for_target(load_target(target), **options)) for p in programs
        ]
        assert len({each.files["model.c"] for each in sources}) == 1, target
        assert len({each.block for each in sources}) == len(programs)


class Loader:
    """The compiled code of one program, with a state."""

    def __init__(self, program, folder, **options):
        self.options, self.outputs = native.Options(**options), len(program.interface.outputs)
        sources, host = native.generate(program, self.options), load_target()
        code = toolchain.compile_object(sources.files, host, "-O0")
        (folder / "model.so").write_bytes(toolchain.shared_library(code, host))
        self.code, self.saved = ctypes.CDLL(folder / "model.so"), sources.state.saved
        self.state, self.blocks = np.full(sources.state.size, 0xA5, np.uint8), []
        self.code.model_reset(self.state.ctypes)

    def block_of(self, program):
        return native.generate(program, self.options).block

    def load(self, block, offset=0):
        self.blocks.append(np.frombuffer(bytes(offset) + block, np.uint8).copy()[offset:])
        return self.code.model_load(self.state.ctypes, self.blocks[-1].ctypes, ctypes.c_size_t(len(block)))

    def replay(self, inputs):
        outputs = np.empty((len(inputs), self.outputs), np.float32)
        self.code.model_replay(
            self.state.ctypes, None, inputs.ctypes, outputs.ctypes, ctypes.c_size_t(len(inputs))
        )
        return outputs


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_no_value_of_a_parameter_shows_in_the_code():
    uniform = [lambda shape, v=value: np.full(shape, v) for value in (0, 1, 0.5, math.inf, math.nan)]
    programs = [monitor(drawn(0), limit=7), *map(monitor, uniform)]
    assert_one_code(programs)
    assert_one_code(programs, ["cortex-m4f"], unroll=0)
    assert_one_code(programs, ["cortex-m0plus"], smallest=True)
    assert_all_agree(programs[-1], stream(50, 2), engines=["onnx"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lanes": 1, "soft_float": True},
        *({"lanes": 1, "unroll": 32, "smallest": s} for s in (False, True)),
    ],
)
def test_a_loaded_block_gives_its_own_model_s_answers(options, tmp_path):
    random, edges = np.random.default_rng(2), [0, 1, -1, 2, math.inf, -math.inf, math.nan]
    others = [
        monitor(drawn(1), limit=0),
        monitor(lambda shape: random.choice(edges if len(shape) < 1 else edges[:4], shape)),
    ]
    first, inputs = monitor(drawn(0)), stream(60, 2, missing=0.01)
    loader = Loader(first, tmp_path, **options)
    for other in others:
        assert loader.load(loader.block_of(other)) == OK
        assert_same(loader.replay(inputs), Reference(other).replay(inputs))
        loader.code.model_reset(loader.state.ctypes)
    assert_same(loader.replay(inputs), Reference(first).replay(inputs))


@pytest.mark.parametrize("loads_first", [True, False])
def test_saved_bytes_hold_no_address_and_survive_a_load(loads_first, tmp_path):
    loader, other, inputs = Loader(monitor(drawn(0)), tmp_path), monitor(drawn(1)), stream(60, 2)
    block = loader.block_of(other)
    loader.load(block)
    loader.replay(inputs[:50])
    saved = loader.state[: loader.saved].copy()
    loader.blocks[0][:] = 0xFF
    loader.code.model_reset(loader.state.ctypes)
    assert not loads_first or loader.load(block) == OK
    loader.state[: loader.saved] = saved
    assert loads_first or loader.load(block) == OK
    assert_same(loader.replay(inputs[50:]), Reference(other).replay(inputs)[50:])


def test_a_bad_block_is_refused_by_cause_with_the_state_untouched(tmp_path):
    loader = Loader(monitor(drawn(0)), tmp_path)
    block, before = loader.block_of(monitor(drawn(1))), loader.state.copy()
    assert struct.unpack_from("<4sIII", block) == (b"ETPB", zlib.crc32(block[8:]), 1, len(block))
    newer = struct.pack("<I", 2) + block[12:]
    assert loader.load(block[:4] + struct.pack("<I", zlib.crc32(newer)) + newer) == OTHER_VERSION
    assert {loader.load(block[:size]) for size in range(len(block))} == {SHORT}
    assert loader.code.model_load(loader.state.ctypes, None, ctypes.c_size_t(len(block))) == SHORT
    assert loader.load(block, offset=2) == MISALIGNED
    assert loader.load(b"\xff" * len(block)) == DAMAGED
    for at in range(len(block)):
        flipped = block[:at] + bytes([block[at] ^ 1 << at % 8]) + block[at + 1 :]
        assert loader.load(flipped) in ((SHORT, DAMAGED) if 12 <= at < 16 else (DAMAGED,))
    renamed = monitor(drawn(1))
    renamed = replace(renamed, interface=renamed.interface._replace(channels=(Channel("x1"), Channel("x0"))))
    assert {loader.load(loader.block_of(p)) for p in (renamed, monitor(drawn(1), constant=3))} == {FOREIGN}
    np.testing.assert_array_equal(loader.state, before)
    assert loader.load(block + b"\xff" * 100, offset=4) == OK


def with_other_weights(program):
    """Vectors are zeros, which tempts a compiler to leave them out or to merge them."""

    def changed(node):
        net = onnx.load_from_string(node.model.SerializeToString())
        for tensor in filter(is_parameter, net.graph.initializer):
            values = numpy_helper.to_array(tensor)
            tensor.ClearField("float_data")
            tensor.raw_data = (values * np.float32(-0.7 if np.squeeze(values).ndim > 1 else 0)).tobytes()
        return replace(node, model=net)

    nodes = [changed(node) if isinstance(node, Graph) and node.is_net else node for node in program.nodes]
    return Program(program.interface, tuple(nodes))


@pytest.mark.parametrize(
    ("name", "form"),
    [("graph-lstm", None), ("gru", None), ("cnn-lstm", "float16"), ("padded cnn-lstm", "int8")],
)
def test_nets_of_one_shape_share_their_code(name, form, tmp_path):
    programs, inputs = [windowed(name)[1], with_other_weights(windowed(name)[1])], stream(30, 3)
    assert structure(programs[0]) == structure(programs[1])
    if form:
        models = [Model(program, GoldenTrace.record(program, inputs), {}) for program in programs]
        programs = [rounded(model, form, integers=form == "int8").model.program for model in models]
    assert_one_code(programs, ["x86-64-v3", "cortex-m4f"], narrow_weights=bool(form))
    loader = Loader(programs[0], tmp_path, narrow_weights=bool(form))
    assert loader.load(loader.block_of(programs[1])) == OK
    assert_same(loader.replay(inputs), Reference(programs[1]).replay(inputs))


def test_forests_of_one_size_can_share_their_code(tmp_path):
    def program(model):
        return program_of(s.forest(model, s.concat([s.channel(f"x{i}") for i in range(4)])), 4)

    programs = [program(boosted(labels, 5, max_depth=4)[0]) for labels in (Y, Y[::-1] / 50)]
    assert structure(programs[0]) == structure(programs[1])
    assert_one_code(programs, ["x86-64-v3", "cortex-m4f"], trees_as_data=True)
    loader, inputs = Loader(programs[0], tmp_path, trees_as_data=True), stream(99, 4, missing=0.1)
    assert loader.load(loader.block_of(programs[1])) == OK
    assert_same(loader.replay(inputs), Reference(programs[1]).replay(inputs))
    with pytest.raises(BadInput, match="trees of up to 10 levels"):
        loader.block_of(program(bagged(Y, 1)[0]))
