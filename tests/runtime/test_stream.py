import gc
import os
from datetime import datetime, timedelta

import numpy as np
import pytest

from edgethermo_export.program.reference import Reference
from edgethermo_runtime import BadInput, CheckFailed, load, snapshot
from edgethermo_runtime.bundle import manifest as names
from edgethermo_runtime.bundle.machine import this_machine
from edgethermo_runtime.bundle.manifest import Hardware
from edgethermo_runtime.interface import STATUSES

MONDAY = datetime(2024, 1, 1)
READINGS = {"oil": 60, "load": 0}


def step_through(stream, inputs, rows):
    results = []
    for row in rows:
        readings = dict(zip(["oil", "load", "ambient"], inputs[row, 1:].tolist(), strict=True))
        *numbers, status = stream.step(MONDAY + timedelta(hours=row), readings).values()
        results.append([*numbers, STATUSES.index(status)])
    return results


@pytest.mark.parametrize("backend", ["native", "onnx"])
def test_single_steps_across_a_restart_equal_the_backtest(make_bundle, inputs, expected, tmp_path, backend):
    bundle = make_bundle(backend=backend)
    before, after = load(bundle), load(bundle)
    assert before.runner.backend == backend
    results = step_through(before, inputs, range(1000))
    snapshot.save(before, tmp_path / "state")
    assert snapshot.restore(after, tmp_path / "state")
    results += step_through(after, inputs, range(1000, 2000))
    np.testing.assert_allclose(results, expected, atol=1e-3)


@pytest.mark.parametrize("gap", [1, 2, 4, 500])
def test_missed_ticks_count_as_missing_samples(bundle, program, inputs, gap):
    rows, holed = [*range(10), *range(10 + gap, 20 + gap)], inputs[: 20 + gap].copy()
    holed[10 : 10 + gap, 1:] = np.nan
    wanted = Reference(program).replay(holed)[rows]
    np.testing.assert_allclose(step_through(load(bundle), inputs, rows), wanted, atol=1e-3)


def test_an_outage_of_any_length_takes_bounded_work(bundle, monkeypatch):
    stream, replayed = load(bundle), []
    stream.step(0, READINGS)
    monkeypatch.setattr(stream.runner, "replay", replayed.extend)
    stream.step("9000-01-01T00:00", READINGS)
    assert len(replayed) == 4 * stream.interface.memory


@pytest.mark.parametrize(
    ("time", "readings", "reason"),
    [
        ("2024-01-01T00:00", READINGS, "not after the last tick, 2024-01-01T01:00:00"),
        ("2024-01-01T00:59", READINGS, "not after the last tick"),
        ("soon", READINGS, "'soon' is not a time"),
        (float("nan"), READINGS, "out of range"),
        (1.7e12, READINGS, "out of range"),
        (None, READINGS, "time"),
        ("2024-01-02T00:00", {"oil": 60}, "no channel 'load'"),
        ("2024-01-02T00:00", {"oil": "hot", "load": 0}, "'hot' of 'oil'"),
    ],
)
def test_a_refused_step_says_why_and_changes_nothing(bundle, time, readings, reason):
    stream = load(bundle)
    stream.step("2024-01-01T01:00", READINGS)
    before = stream.tick, stream.runner.save()
    with pytest.raises(BadInput, match=reason):
        stream.step(time, readings)
    assert (stream.tick, stream.runner.save()) == before


@pytest.mark.parametrize("reading", [None, float("nan"), float("inf"), -1e300])
def test_what_is_no_measurement_counts_as_missing(bundle, reading):
    outputs = load(bundle).step(MONDAY, {"oil": reading, "load": 1})
    assert (outputs["status"], outputs["life"]) == ("invalid", 0)


def test_a_misspelt_optional_channel_is_said_once(bundle):
    stream = load(bundle)
    with pytest.warns(UserWarning, match="no channel 'ambeint'. Did you mean 'ambient'") as said:
        assert [stream.step(hour * 3600, READINGS | {"ambeint": "x"})["status"] for hour in range(3)]
    assert len(said) == 1


def test_a_site_changes_a_setting_by_name(bundle):
    assert [load(bundle, given).step(0, READINGS)["alarm_hot"] for given in ({}, {"limit": 55})] == [0, 1]
    with pytest.raises(BadInput, match="Did you mean 'limit'"):
        load(bundle, {"limt": 55})


def test_only_durable_values_reach_another_release(bundle, make_bundle, inputs, tmp_path):
    old, new = load(bundle), load(make_bundle(release=2, backend="onnx"))
    step_through(old, inputs, range(10))
    snapshot.save(old, tmp_path / "state")
    assert not snapshot.restore(new, tmp_path / "state")
    outputs = new.step(MONDAY, READINGS)
    assert outputs["life"] == pytest.approx(np.nansum(inputs[:10, 1]) / 1000 + 0.06)
    assert outputs["status"] == "warming_up"


def test_foreign_code_is_refused_by_name_before_it_loads(make_bundle):
    here, junk = this_machine().architecture, {names.SHARED_LIBRARY: b"not code"}
    with pytest.raises(CheckFailed, match=f"target cortex-m7: it holds cortex-m code, .* is {here}"):
        load(make_bundle(members=junk, target=Hardware("cortex-m7", "cortex-m")))
    with pytest.raises(CheckFailed, match="target future: this CPU lacks avx1024"):
        load(make_bundle(members=junk, target=Hardware("future", here, ("avx1024",))))
    with pytest.raises(CheckFailed, match="does not load"):
        load(make_bundle(members=junk))


def test_an_engine_that_dies_on_import_gives_way_to_native_code(make_bundle, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import signal; signal.raise_signal(signal.SIGILL)")
    monkeypatch.syspath_prepend(tmp_path)
    stream = load(make_bundle(backend="onnx"))
    assert (stream.runner.backend, stream.step(MONDAY, READINGS)["oil+1h"]) == ("native", 60)
    assert "Illegal instruction" in stream.runner.notice
    with pytest.raises(CheckFailed, match=r"Illegal instruction.*--backend native"):
        load(make_bundle(backend="onnx", members={names.SHARED_LIBRARY: None}))


def test_a_library_goes_with_its_stream_and_never_stands_in_for_the_next(bundle, make_bundle, library):
    gc.collect()
    descriptors = len(os.listdir("/proc/self/fd"))
    load(bundle)
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == descriptors
    with pytest.raises(CheckFailed, match="incomplete"):
        load(make_bundle(members={names.SHARED_LIBRARY: library(**{"other.c": "int other;"})}))
