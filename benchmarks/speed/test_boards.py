"""Instructions per step on emulated microcontrollers, beside the peers there. Counts, not times."""

import numpy as np
import pytest
import torch
import treelite
from sklearn.ensemble import RandomForestRegressor
from torch import nn

from benchmarks.every_target import REFERENCE_MODELS
from benchmarks.models import ett, folder_of
from benchmarks.speed import boards
from benchmarks.speed.monitors import DATA_LIMIT, DATA_MODELS, as_constants, small_monitor
from benchmarks.speed.race import OURS
from edgethermo.data import read_history
from edgethermo.models.nets.export import to_onnx
from edgethermo_export import signals as s
from edgethermo_export.assembly import tracing
from edgethermo_export.build.artefacts import footprint
from edgethermo_export.build.targets import load_target
from edgethermo_export.exporting import export
from edgethermo_export.passes.rounding import rounded
from edgethermo_export.program import Graph
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_export.program.reference import Reference
from edgethermo_export.verify.benchmarking import bench
from edgethermo_runtime.interface import Channel

M4F = load_target("cortex-m4f")
LSTM_MACS = 10 * 4 * (100 * (1 + 100) + 50 * (100 + 50))
# The most instructions that a multiply-accumulate may take.
LSTM_LIMITS = {"cortex-m4f": 1.8, "cortex-m55": 0.7}
# The same with --int8, and the most modelled cycles.
INTEGER_LSTM_LIMITS, INTEGER_LSTM_CYCLES = {"cortex-m4f": 1.1, "cortex-m55": 0.7, "cortex-m0plus": 12}, 1.8
INTEGER_DENSE_LIMIT, DENSE_MACS = 12, 96 * (8 + 96 + 1)
SMALL_PART = {"flash": 12 << 10, "ram": 2 << 10}
# The most that `auto` may take, in instructions.
AUTO_LIMITS = {
    "cortex-m4f": 12_000,
    "cortex-m7": 12_000,
    "cortex-m33": 12_000,
    "cortex-m55": 12_000,
    "cortex-m0plus": 120_000,
    "riscv32": 120_000,
}


def stateless(formula, rows, target):
    """Our firmware for a formula of a row's values, and the rows as its inputs."""
    names = [str(i) for i in range(rows.shape[1])]
    program = tracing(list(map(Channel, names)), formula(s.concat(list(map(s.channel, names)))))
    return boards.ours(program, target), np.pad(rows, ((0, 0), (1, 0)))


def record(benchmark, measure, **facts):
    benchmark.extra_info |= {"engines": benchmark.pedantic(measure), **facts}
    return benchmark.extra_info["engines"].values()


@pytest.mark.parametrize("board", LSTM_LIMITS)
def test_lstm(benchmark, bare, board):
    model, target = bare("LSTM 100/50, 10 x 1"), load_target(board)
    (net,) = (node for node in model.program.nodes if isinstance(node, Graph) and node.is_net)
    inputs, outputs = model.golden.inputs[:16], model.golden.outputs[:16]
    reference, seen = Reference(model.program), []
    for row in inputs:
        reference.step(row)
        seen.append(reference.signals)
    windows, answers = (np.array([tick[name] for tick in seen[-4:]]) for name in (*net.inputs, *net.outputs))
    mine, peer = record(
        benchmark,
        lambda: {
            OURS: boards.ours(model.program, target).measure(inputs, outputs),
            "emx-onnx-cgen": boards.emx_onnx_cgen(net.model, target).measure(windows, answers),
        },
        macs=LSTM_MACS,
        limit=round(LSTM_LIMITS[board] * LSTM_MACS),
    )
    assert mine["instructions"] <= min(benchmark.extra_info["limit"], peer["instructions"])


def in_integers(benchmark, program, inputs, board, macs, limit):
    model = Model(program, GoldenTrace.record(program, inputs), {})
    small, _, obstacles = rounded(model, "int8", integers=True, integer_gates=board == "cortex-m0plus")
    assert not obstacles
    firmware = boards.ours(small.program, load_target(board))
    (mine,) = record(
        benchmark, lambda: {OURS: firmware.measure(inputs, small.golden.outputs)}, macs=macs, limit=limit
    )
    assert mine["instructions"] <= limit * macs
    return mine


@pytest.mark.parametrize("board", INTEGER_LSTM_LIMITS)
def test_integer_lstm(benchmark, bare, board):
    model = bare("LSTM 100/50, 10 x 1")
    mine = in_integers(
        benchmark, model.program, model.golden.inputs[:16], board, LSTM_MACS, INTEGER_LSTM_LIMITS[board]
    )
    assert mine.get("cycles", 0) <= INTEGER_LSTM_CYCLES * LSTM_MACS


@pytest.mark.parametrize("board", boards.GCC_FLAGS)
def test_integer_dense(benchmark, board):
    """CMSIS-NN rounds activations to 8 bits, so it is held to its own exact answers, and those to the net."""
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Flatten(), nn.Linear(8, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 1)
    )
    names = [str(i) for i in range(8)]
    program = tracing(
        list(map(Channel, names)), s.net(to_onnx(module, 1, 8), s.concat(list(map(s.channel, names))))
    )
    inputs = np.random.default_rng(0).normal(size=(16, 9)).astype(np.float32)
    mine = in_integers(benchmark, program, inputs, board, DENSE_MACS, INTEGER_DENSE_LIMIT)
    layers = [(layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in module[1::2]]
    firmware, answers = boards.cmsis_nn(layers, inputs[:, 1:], load_target(board))
    np.testing.assert_allclose(answers, Reference(program).replay(inputs), atol=0.02)
    benchmark.extra_info["engines"]["CMSIS-NN"] = peer = firmware.measure(inputs[:, 1:], answers)
    # With no FPU it is ahead: its ranges are fixed, while ours follow each row, in software floats.
    assert mine["instructions"] <= peer["instructions"] or board == "cortex-m0plus"


@pytest.mark.parametrize("board", LSTM_LIMITS)
def test_matrix(benchmark, board):
    random, target = np.random.default_rng(0), load_target(board)
    matrix, rows = (random.normal(size=(n, 64)).astype(np.float32) for n in (64, 16))
    firmware, inputs = stateless(lambda row: row @ matrix.T, rows, target)
    mine, peer = record(
        benchmark,
        lambda: {
            OURS: firmware.measure(inputs, rows @ matrix.T),
            "CMSIS-DSP": boards.cmsis_dsp(matrix, target).measure(rows, rows @ matrix.T),
        },
        macs=matrix.size,
    )
    benchmark.extra_info["limit"] = round(0.8 * peer["instructions"])
    assert mine["instructions"] <= benchmark.extra_info["limit"]


@pytest.mark.parametrize("board", ["cortex-m4f"])
def test_forest(benchmark, board):
    history, target = read_history(ett()), load_target(board)
    # On whole numbers, the thresholds are halves, which emlearn's few digits print exactly.
    samples = np.round(100 * history.samples).astype(np.float32)
    forest = RandomForestRegressor(20, max_depth=6, random_state=0).fit(
        samples[:-6], history.column("OT")[6:]
    )
    rows = samples[:: len(samples) // 128]
    firmware, inputs = stateless(
        lambda row: s.forest(treelite.sklearn.import_model(forest), row), rows, target
    )
    mine, peer = record(
        benchmark,
        lambda: {
            OURS: firmware.measure(inputs, forest.predict(rows)),
            "emlearn": boards.emlearn_forest(forest, target).measure(rows, forest.predict(rows)),
        },
    )
    benchmark.extra_info["limit"] = int(0.95 * peer["instructions"])
    assert mine["instructions"] <= benchmark.extra_info["limit"]
    assert mine["flash"] <= peer["flash"] / 3


@pytest.mark.parametrize("board", AUTO_LIMITS)
def test_auto(benchmark, board, tmp_path):
    exported = benchmark.pedantic(export, [folder_of("auto"), tmp_path / "auto.etb"], {"target": board})
    count = bench(exported.path).figures.cost.instructions_per_step
    benchmark.extra_info |= {
        "instructions": count,
        "limit": AUTO_LIMITS[board],
        **exported.footprint._asdict(),
    }
    assert count <= AUTO_LIMITS[board]
    assert board != "cortex-m4f" or (
        exported.footprint.flash <= 64 << 10 and exported.footprint.ram <= 16 << 10
    )


@pytest.mark.parametrize("board", ["cortex-m0plus"])
def test_small_part(benchmark, board, tmp_path):
    target = load_target(board).model_copy(update=SMALL_PART)
    exported = benchmark.pedantic(export, [small_monitor(), tmp_path / "small.etb"], {"target": target})
    count = bench(exported.path).figures.cost.instructions_per_step
    benchmark.extra_info |= {"instructions": count, **exported.footprint._asdict()}


@pytest.mark.parametrize("name", DATA_MODELS)
def test_data_on_board(benchmark, name):
    model = DATA_MODELS[name]()
    inputs, outputs = (
        rows[: 16 if name == "LSTM 100/50" else 600] for rows in (model.golden.inputs, model.golden.outputs)
    )
    forms = {"data": model.program, "constants": as_constants(model.program)}
    data, constants = record(
        benchmark,
        lambda: {form: boards.ours(program, M4F).count(inputs, outputs) for form, program in forms.items()},
    )
    assert data <= DATA_LIMIT * constants


@pytest.mark.parametrize("family", REFERENCE_MODELS[1:])
def test_papers(benchmark, family):
    model = Model.load(folder_of(family))
    used = benchmark.pedantic(footprint, [model.program, M4F])
    benchmark.extra_info |= used._asdict()
    assert used.fits(M4F)
    if family == "stacked-forest":
        assert used.flash <= 256 << 10
        return
    small, cost, _ = rounded(model, "int8", integers=True)
    benchmark.extra_info |= {"int8": footprint(small.program, M4F, narrow_weights=True).flash, "cost": cost}
    # Nearly a sixth of that one is trees, which keep their size.
    assert benchmark.extra_info["int8"] <= used.flash / (2 if family == "arima-lstm-xgboost" else 3)
