"""Every way to run a program, so that one suite holds them all to the reference."""

import numpy as np

from edgethermo_export.assembly import tracing
from edgethermo_export.backends import native, onnx
from edgethermo_export.build.replay import compiled
from edgethermo_export.build.targets import load_target
from edgethermo_export.program.reference import Reference, plain_session
from edgethermo_runtime.interface import Channel


def on_native(**options):
    def run(program, inputs):
        runner = compiled(program, load_target(), native.Options(**options))
        first = runner.replay(inputs[: len(inputs) // 2])
        saved = runner.save()
        runner.reset()
        runner.replay(inputs[::-1].copy())
        runner.restore(saved)
        return np.array(first + runner.replay(inputs[len(inputs) // 2 :])).reshape(len(inputs), -1)

    return run


def on_onnx(program, inputs):
    step = onnx.emit(program)
    session, state, rows = plain_session(step.model), step.initial_state, []
    settings = {"settings": program.default_settings()} if program.interface.settings else {}
    for row in inputs:
        outputs, state = session.run(None, {"inputs": row, "state": state, **settings})
        rows.append(outputs)
    return np.array(rows)


# The compiler splits vectors that are wider than this CPU's, so every width runs here.
ENGINES = {
    "onnx": on_onnx,
    "avx2": on_native(lanes=8, registers=16),
    "avx512": on_native(lanes=16, registers=32),
    "neon": on_native(lanes=4, registers=32),
    "scalar": on_native(lanes=1, registers=32, unroll=32, reach=4),
    "scalar-whole-window": on_native(lanes=1, registers=32, streaming=False),
    "soft": on_native(lanes=1, registers=8, unroll=32, soft_float=True),
    "smallest": on_native(lanes=1, registers=8, unroll=32, soft_float=True, smallest=True),
    "portable": on_native(lanes=1, registers=16, portable=True),
}
USUAL = ["onnx", "avx2", "avx512", "neon", "scalar-whole-window"]


def program_of(signal, channels):
    return tracing([Channel(f"x{i}") for i in range(channels)], signal)


def stream(ticks, channels, missing=0.0, seed=0):
    random = np.random.default_rng(seed)
    samples = np.where(
        random.random((ticks, channels)) < missing, np.nan, random.normal(size=(ticks, channels))
    )
    return np.column_stack([np.arange(ticks) * 3600 % 604800, samples]).astype(np.float32)


def assert_all_agree(program, inputs, *, engines=USUAL, atol=0.0, rtol=0.0):
    expected = Reference(program).replay(inputs)
    assert np.isfinite(expected).any()
    for name in engines:
        np.testing.assert_allclose(
            ENGINES[name](program, inputs), expected, rtol=rtol, atol=atol, err_msg=name
        )
    return expected
