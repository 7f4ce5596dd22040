"""The families as a user gets them: trained, exported and run."""

import zipfile

import numpy as np
import pytest

import edgethermo_runtime
from edgethermo.data import read_history
from edgethermo.simulation import transformer
from edgethermo.training import train
from edgethermo_export.build.replay import replay
from edgethermo_export.exporting import export
from tests.models.nets.rig import TINY

HISTORY = transformer.history(days=84)
COLUMNS = ["clock", "load", "ambient", "top_oil"]


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    options = {"model": "cnn-lstm", "horizon": "6h", "virtual": True, "config": TINY}
    return train(HISTORY, predict="top_oil", output=tmp_path_factory.mktemp("net"), **options)


@pytest.fixture
def inputs(net):
    return read_history(HISTORY).inputs(net.model.program.interface.channels)[:2000]


def outputs_of(net, inputs):
    program = net.model.program
    return dict(
        zip((output.name for output in program.interface.outputs), replay(program, inputs).T, strict=True)
    )


def test_a_refilling_window_falls_back_and_is_never_good(net, inputs):
    inputs[100:110, COLUMNS.index("load")] = np.nan
    outputs, oil = outputs_of(net, inputs), inputs[:, COLUMNS.index("top_oil")]
    assert (outputs["status"][100:121] != 0).all()
    np.testing.assert_array_equal(outputs["top_oil+6h"][110:121], oil[110:121])
    assert outputs["top_oil+6h"][121] != oil[121]


def test_an_estimate_reads_its_own_column_only_to_start(net, inputs):
    assert net.metrics["outputs"]["top_oil_estimate"]["r2"] > 0.8
    seeing = outputs_of(net, inputs)["top_oil_estimate"]
    has_drive = np.isfinite(inputs[:, : COLUMNS.index("top_oil")]).all(axis=1)
    starts = has_drive & ~np.append(False, has_drive[:-1])
    inputs[~starts, COLUMNS.index("top_oil")] = np.nan
    np.testing.assert_array_equal(outputs_of(net, inputs)["top_oil_estimate"], seeing)


def test_samples_streamed_singly_with_a_restart_equal_the_backtest(net, inputs, tmp_path):
    bundle = export(net.model, tmp_path / "oil.etb").path
    first, second = (edgethermo_runtime.load(bundle).runner for _ in range(2))
    outputs = [[*first.step(*row)] for row in inputs[:1000]]
    second.restore(first.save())
    outputs += [[*second.step(*row)] for row in inputs[1000:]]
    np.testing.assert_array_equal(outputs, replay(net.model.program, inputs))


def test_the_stack_ships_without_a_pickle(tmp_path):
    folder = train(
        HISTORY, predict="top_oil", model="arima-lstm-xgboost", config=TINY, output=tmp_path / "model"
    ).path
    with zipfile.ZipFile(export(folder, tmp_path / "oil.etb").path) as bundle:
        contents = [*map(bundle.read, bundle.namelist()), *(p.read_bytes() for p in folder.rglob("*.*"))]
    for content in contents:
        assert not (content.startswith(b"\x80") and content.endswith(b"."))
        assert b"statsmodels" not in content
