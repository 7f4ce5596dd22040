"""Independent runs, from a column or from files."""

import json

import numpy as np
import pandas as pd
import pytest

import edgethermo
from edgethermo.data import ReadOptions, read_history
from edgethermo.data.sampling import read_for_training
from edgethermo_runtime.errors import BadInput

LENGTHS = {"7": 60, "2": 30, "11": 90}
RUNS = (("7", 0), ("2", 60), ("11", 90))
DATE = pd.Timestamp("2024-03-13 08:00")


def bench(time, name="time (s)"):
    """A frame for each run. `time` takes the run's number and its seconds."""
    rng = np.random.default_rng(0)
    return [
        pd.DataFrame(
            {
                name: time(at, np.arange(rows) * 2),
                "load": rng.uniform(0, 9, rows).round(2),
                "core": rng.uniform(20, 21, rows).round(2),
                "profile": int(run),
            }
        )
        for at, (run, rows) in enumerate(LENGTHS.items())
    ]


def dated(at, seconds):
    return DATE + pd.to_timedelta(seconds + at * 300_001, "s")


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("time (s)", lambda at, s: s),
        ("t", lambda at, s: s),
        ("time (s)", lambda at, s: s + [0, 120, 180][at]),
        ("time (s)", lambda at, s: s + at * 0.7),
        ("time", dated),
        ("time", lambda at, s: dated(-at, s)),
    ],
    ids=["restarts", "bare t", "goes on", "off the grid", "days apart", "newest run first"],
)
@pytest.mark.parametrize("interleaved", [False, True])
def test_rows_with_one_value_are_a_run_with_its_own_times(read, name, time, interleaved):
    table = pd.concat(bench(time, name))
    history = read(table.sort_index(kind="stable") if interleaved else table, run_column="profile")
    assert (history.runs, history.names, history.period_s) == (RUNS, ["load", "core"], 2)
    np.testing.assert_array_equal(history.column("core"), table["core"].to_numpy(np.float32))
    own = table[name] if name != "time" else (table[name] - pd.Timestamp(0)).dt.total_seconds()
    np.testing.assert_allclose(history.times, own, rtol=0, atol=1e-6)


def test_runs_need_no_time_and_may_cross_files(read):
    table = pd.concat(bench(dated)).drop(columns="time (s)")
    history = read(table[:70], table[70:], run_column="profile", period="2s")
    assert history.runs == RUNS
    assert history.times[[59, 60, 89, 90]].tolist() == [118, 0, 58, 0]


def test_files_that_start_over_are_runs(read):
    runs = [run.drop(columns="profile") for run in bench(lambda at, s: s)]
    named = (("a", 0), ("b", 60), ("c", 90))
    assert read(*runs).runs == named
    assert read(*(run.iloc[:, 1:] for run in runs), period="1s").runs == named
    assert read_history(runs).runs == (("1", 0), ("2", 60), ("3", 90))
    halves = [run[["time (s)", column]] for run in runs[:2] for column in ("load", "core")]
    assert read(*halves).runs == (("a", 0), ("c", 60))


def test_files_that_go_on_are_one(read):
    whole = bench(lambda at, s: s)[0].drop(columns="profile")
    counted = whole.iloc[:, 1:].rename_axis("row").reset_index()
    for history in (
        read(whole[:30], whole[30:]),
        read(whole[25:], whole[:35]),
        read(counted[:30], counted[30:], period="2s"),
    ):
        assert not history.runs
        np.testing.assert_array_equal(history.column("core"), whole["core"].to_numpy(np.float32))


def test_dated_files_are_runs_on_request(read):
    runs = bench(dated, "time")
    assert not read(*runs).runs
    assert read(*runs, file_runs=True, start="2024-03-15").runs == (("b", 0), ("c", 30))
    files = [runs[0][:20], runs[0][20:], *runs[1:]]
    assert read_for_training(files, ReadOptions(file_runs="paused"), (), 0.7)[0].starts == [0, 60, 90]


def test_training_learns_from_the_first_rows_end_to_end():
    runs = bench(lambda at, s: dated(-at, s), "time")
    runs[1].loc[20, "core"], runs[2].loc[5, "core"] = -9999, 32767
    history, resample = read_for_training(pd.concat(runs), ReadOptions(run_column="profile"), (), 0.5)
    assert history.channels[1].rules.codes == (-9999,)
    assert resample(history.channels).runs == RUNS


@pytest.mark.parametrize("time", [lambda at, s: s, lambda at, s: dated(0, s * 60)])
def test_time_that_starts_over_is_never_averaged(read, time):
    table = pd.concat(bench(time, "time"))
    with pytest.raises(BadInput, match=r"line 62: the time starts again.*--run-column profile"):
        read(table)
    found = edgethermo.inspect(table)
    assert [run["ticks"] for run in found["runs"]] == [*LENGTHS.values()]
    assert "--run-column profile" in found["warnings"][0]
    with pytest.raises(BadInput, match="values in 180 rows"):
        read(table, run_column="load")


def test_a_model_and_its_bundle_start_afresh_in_each_run(tmp_path):
    runs = [
        run.assign(profile=run["profile"] + 20 * k)
        for k in range(3)
        for run in bench(lambda at, s: s * 500, "time (ms)")
    ]
    table, model = pd.concat(runs), tmp_path / "model"
    edgethermo.train(
        table, output=model, predict=["core"], model="linear", reading=ReadOptions(run_column="profile")
    )
    assert json.loads((model / "model.json").read_text())["provenance"]["reading"] == {
        "run_column": "profile"
    }
    edgethermo.export(model, output=tmp_path / "m.etb")
    for path in (model, tmp_path / "m.etb"):
        frame = edgethermo.run(path, table, tmp_path / "out.csv")
        written = pd.read_csv(tmp_path / "out.csv")
        for rows in (frame, written):
            np.testing.assert_array_equal(rows[["profile", "time"]], table[["profile", "time (ms)"]])
        assert list(written) == list(frame)
        alone = edgethermo.run(path, runs[1].drop(columns="profile"))
        pd.testing.assert_frame_equal(alone.iloc[:, 1:], frame.iloc[60:90, 2:].reset_index(drop=True))
