import json

import numpy as np
import pytest

from edgethermo.running import run
from edgethermo.training import train
from edgethermo_export.build.replay import replay
from edgethermo_export.build.targets import target_file
from edgethermo_export.exporting import export
from edgethermo_runtime.errors import BadInput, CheckFailed
from tests.training.rig import unit

FRAME = unit(400)
OPTIONS = {
    "predict": "oil",
    "horizon": "120min",
    "virtual": True,
    "load": "load",
    "ambient": "ambient",
    "limit": 60,
    "config": {"xgboost": {"trees": 10}, "auto": {"folds": 2}},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(FRAME, output=tmp_path_factory.mktemp("train") / "model", **OPTIONS)


@pytest.fixture(scope="module")
def bundle(trained):
    return export(trained.path, trained.path.parent / "oil.etb").path


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_outputs_are_named_as_typed_and_beat_their_baselines(trained):
    scores = json.loads((trained.path / "metrics.json").read_text())["outputs"]
    assert list(scores) == ["oil+120min", "oil_estimate"]
    assert scores["oil+120min"]["mae"] < 0.6 * scores["oil+120min"]["baselines"]["persistence"]["mae"]
    assert scores["oil_estimate"]["mae"] < 0.15


def test_the_test_part_changes_nothing_in_the_program(trained, tmp_path):
    altered = FRAME.copy()
    altered.loc[340:, ["load", "ambient", "oil"]] *= 1.5
    again = train(altered, output=tmp_path / "model", **OPTIONS)

    def program_of(model):
        index = json.loads((model.path / "model.json").read_text())
        parts = {name: digest for name, digest in index["parts"].items() if not name.startswith("golden")}
        return index["interface"], index["nodes"], parts

    assert program_of(again) == program_of(trained)
    assert again.metrics["outputs"] != trained.metrics["outputs"]


def test_an_estimate_reads_its_column_only_to_start_from(trained):
    program = trained.model.program
    estimate = [output.name for output in program.interface.outputs].index("oil_estimate")
    inputs = trained.model.golden.inputs
    without = inputs.copy()
    has_drive = np.isfinite(inputs[:, 1:]).any(axis=1)
    starts = has_drive & ~np.append(False, has_drive[:-1])
    without[~starts, 1 + [channel.name for channel in program.interface.channels].index("oil")] = np.nan
    assert np.isfinite(replay(program, without)[:, estimate]).mean() > 0.9
    np.testing.assert_array_equal(replay(program, without)[:, estimate], replay(program, inputs)[:, estimate])


def test_a_model_and_its_bundle_give_the_same_rows_from_shuffled_columns(trained, bundle):
    reference = run(trained.path, FRAME)
    native = run(bundle, FRAME[["oil", "ambient", "time", "load"]])
    assert list(reference["time"]) == list(FRAME["time"])
    assert list(native["status"]) == list(reference["status"])
    assert (reference["status"].iloc[0], reference["status"][200]) == ("warming_up", "good")
    np.testing.assert_allclose(native.select_dtypes("number"), reference.select_dtypes("number"), atol=1e-3)


def test_run_writes_the_same_text_as_the_device(bundle, cli, tmp_path):
    history, written = tmp_path / "history.csv", tmp_path / "out.csv"
    FRAME.round({"load": 3, "ambient": 1, "oil": 1}).to_csv(history, index=False)
    cli("run", bundle, history, "-o", written, "--set", "limit=45")
    device = cli("run", bundle, "--set", "limit=45", program="edgethermo-device", input=history.read_text())
    assert written.read_text() == device.stdout


def test_a_setting_moves_an_alarm_on_both_engines(trained, bundle):
    for model in (trained.path, bundle):
        assert not run(model, FRAME[:50])["alarm_limit"].any()
        assert run(model, FRAME[:50], settings={"limit": 30})["alarm_limit"].any()
        with pytest.raises(BadInput, match="Did you mean 'limit'"):
            run(model, FRAME, settings={"limt": 30})


def test_run_refuses_bad_input_and_keeps_the_earlier_output(bundle, tmp_path):
    output = tmp_path / "out.csv"
    FRAME.to_csv(output, index=False)
    before = output.read_bytes()
    (tmp_path / "cut.etb").write_bytes(bundle.read_bytes()[:-100])
    with pytest.raises(BadInput, match="'load'"):
        run(bundle, FRAME.drop(columns="load"), output)
    with pytest.raises((BadInput, CheckFailed), match=r"cut\.etb"):
        run(tmp_path / "cut.etb", FRAME, output)
    for data in (output, str(tmp_path / "*.csv"), tmp_path):
        with pytest.raises(BadInput, match="also an input"):
            run(bundle, data, output)
    assert output.read_bytes() == before


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME, {"predict": "oyl"}, "Did you mean 'oil'"),
        (FRAME, {"predict": ()}, "--predict"),
        (FRAME, {"model": "xgbost"}, "Did you mean 'xgboost'"),
        (FRAME, {"horizon": "90min"}, "no multiple of the period, 1h"),
        (FRAME, {"horizon": ["1h", "60min"]}, "are the same"),
        (FRAME, {"horizon": "30d"}, r"Too few rows for oil\+30d"),
        (FRAME, {"split": "70/20"}, "adding up to 100"),
        (FRAME, {"split": "100/0/0"}, "82/18/0"),
        (FRAME, {"load": "oil"}, "only one of"),
        (FRAME, {"model": "thermal", "config": {"thermal": {"guess": False}}}, "--load"),
        (FRAME, {"model": "persistence", "virtual": True}, "cannot be a virtual sensor"),
        (FRAME, {"model": "linear", "simulated": FRAME}, "Only stacked-forest"),
        (FRAME, {"model": "persistence", "config": {"xgboost": {"dept": 3}}}, "Did you mean 'depth'"),
        (FRAME[:20], {}, "Too few rows"),
        (FRAME[["time", "oil"]], {"virtual": True}, "another column"),
        (FRAME.assign(load=FRAME["load"][300:]), {"load": "load"}, "no readings in the training rows"),
    ],
)
def test_bad_input_is_named_and_leaves_the_earlier_model_whole(trained, frame, options, message):
    before = files_of(trained.path)
    with pytest.raises(BadInput, match=message):
        train(frame, output=trained.path, **{"predict": "oil"} | options)
    assert files_of(trained.path) == before


def test_of_several_families_the_best_is_kept_also_with_no_test_part(cli, tmp_path):
    FRAME.to_csv(tmp_path / "history.csv", index=False)
    (tmp_path / "unit.toml").write_text('predict = "oil"\nsplit = "82/18/0"\n')
    models = ["--model", "persistence", "--model", "linear"]
    result = cli("train", "history.csv", *models, "--config", "unit.toml", "-o", "model", cwd=tmp_path)
    metrics = json.loads((tmp_path / "model" / "metrics.json").read_text())
    assert (metrics["family"], metrics["part"]) == ("linear", "validation")
    assert "oil+1h" in result.stdout
    assert "same time of day" in result.stdout


def test_auto_shrinks_to_a_budget_and_other_families_fail_it(tmp_path):
    def board(flash):
        text = target_file("cortex-m4f").read_text().replace('flash = "1 MiB"', f"flash = {flash}")
        (tmp_path / "small.toml").write_text(text)
        return str(tmp_path / "small.toml")

    stepped = FRAME.assign(oil=FRAME["oil"] + 10 * (FRAME["load"] * 20 % 2 > 1))
    config = {"xgboost": {"loss": "squared", "depth": 7, "min_leaf": 1}, "features": {"full": False}}
    config |= {"auto": {"folds": 1}, "intervals": {"enabled": False}}
    options = {"predict": "oil", "virtual": True, "config": config, "output": tmp_path / "model"}
    with pytest.raises(CheckFailed, match=r"flash .* KiB of 39"):
        train(stepped, model="xgboost", target=board(40_000), **options)
    assert not (tmp_path / "model").exists()
    shrunk = train(stepped, target=board(40_000), **options)
    assert "xgboost" in shrunk.metrics["details"]["chosen"]["oil_estimate"]
    for block in None, tmp_path / "oil.bin":
        bundle = export(shrunk.path, tmp_path / "oil.etb", target=board(40_000), parameters=block)
        assert bundle.footprint.flash <= 40_000
