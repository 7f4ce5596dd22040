"""Measures intervals, alarms, sensor checks and the life sum, and rewrites their table in results.md.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.monitoring [SECTION...]

With sections, it measures those alone and leaves the page as it is. It exits 1 if a figure misses its bound.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.figures import Figure, replayed, report, trained_on
from edgethermo.data import ReadOptions, read_history
from edgethermo.data.history import History
from edgethermo.report.alarms import episodes
from edgethermo.simulation import transformer
from edgethermo.training import Trained
from edgethermo_export.build.replay import compiled, replay
from edgethermo_export.build.targets import load_target
from edgethermo_export.program.reference import Reference

SIMULATED = {"predict": "top_oil", "load": "load", "ambient": "ambient", "virtual": True}
PLATE = {"cooling": "ONAF", "rated_load": 1000, "top_oil_rise": 52, "hot_spot_gradient": 26, "loss_ratio": 6}
LABELLED_ANOMALIES = [
    ("2013-12-10", "2013-12-12"),
    ("2013-12-15", "2013-12-17"),
    ("2014-01-27", "2014-01-29"),
    ("2014-02-07", "2014-02-09"),
]


def etth1(folder: Path) -> Iterator[Figure]:
    trained, history = _train(folder / "ETTh1.csv", predict="OT", horizon=["1h", "6h", "24h"])
    yield from _coverage("ETTh1", trained)

    outputs = _run(trained, history)
    day = outputs.time.dt.day == 31
    # With nothing to stand in for a frozen reading, there is no answer.
    is_flagged = outputs.status.isin(["held", "invalid"])
    flagged = is_flagged[day].groupby(outputs.time.dt.date).sum()
    result = (
        f"{(flagged > 0).sum()} of {len(flagged)}, flagged for at least {flagged.min()} of their 24 hours"
    )
    yield Figure("ETTh1", "frozen days found", result, "all", bool(flagged.all()))
    yield Figure("ETTh1", "other rows `held` or `invalid`", f"{100 * is_flagged[~day].mean():.1f} %")

    end = len(history) - 100
    gapped = _run(trained, _edited(history, slice(end - 6, end), slice(None), np.nan))
    statuses = gapped.status[end - 6 : end + 24]
    runs = statuses.groupby((statuses != statuses.shift()).cumsum()).agg(["first", "size"])
    result = (
        ", ".join(f"`{status}` {size} h" for status, size in runs.to_numpy()[:-1])
        + f", then `{statuses.iloc[-1]}`"
    )
    met = gapped.iloc[end][:"alarm_sensor"].notna().all() and "good" not in set(statuses[:7])
    yield Figure("ETTh1", "status from the start of a 6 h gap", result, "forecasts resume at once", bool(met))

    program = trained.model.program
    inputs = history.inputs(program.interface.channels)
    error = np.nanmax(np.abs(Reference(program).replay(inputs) - replay(program, inputs)))
    measure = f"native against the reference, {len(inputs):,} rows"
    yield Figure("ETTh1", measure, f"{error:.1g} K", "0.001 K", error <= 1e-3)


def simulated(_: Path) -> Iterator[Figure]:
    name = "simulated transformer"
    trained, _history = _train(transformer.history(365), horizon=["1h", "6h"], **SIMULATED)
    yield from _coverage(name, trained)
    years = [_run(trained, read_history(transformer.history(365, seed))) for seed in range(1, 11)]
    most = max(len(episodes(year.alarm_residual.to_numpy())) for year in years)
    yield Figure(name, "false alarms, worst of 10 healthy years", str(most), "1", most <= 1)
    delays = []
    for seed, onset in enumerate(range(240, 8600, 349), 11):
        alarm = _run(trained, read_history(transformer.history(365, seed, onset / 24))).alarm_residual
        delays.append(_ticks_to_rise(alarm, onset))
    result = f"median {np.median(delays):g} h, worst {max(delays):g} h"
    yield Figure(name, f"25 % more rise, caught in {len(delays)} trials", result, "6 h", max(delays) <= 6)


def distribution(folder: Path) -> Iterator[Figure]:
    name = "distribution transformer"
    trained, history = _train(
        folder / "distribution_transformer",
        ReadOptions(period="15min"),
        predict="OTI",
        inputs="ATI",
        ambient="ATI",
        load=["IL1", "IL2", "IL3"],
        horizon=["1h", "6h"],
        virtual=True,
    )
    yield from _coverage(name, trained)
    healthy, oil = _run(trained, history), history.names.index("OTI")
    read = np.isfinite(history.samples).all(axis=1)
    test = len(history) - trained.metrics["rows"]
    for part, rows in (("test part", slice(test, None)), ("whole history", slice(None))):
        share = healthy.alarm_residual[rows][read[rows]].mean()
        yield Figure(name, f"`alarm_residual` on, {part}", f"{100 * share:.2f} %", "2 %", share < 0.02)
    delays = []
    for onset in range(test, len(history) - 96, 113):
        if read[onset] and not healthy.alarm_residual[onset - 1]:
            faulty = _edited(history, slice(onset, None), oil, history.samples[onset:, oil] + 10)
            delays.append(_ticks_to_rise(_run(trained, faulty).alarm_residual, onset) / 4)
    result = f"median {np.median(delays):g} h, worst {max(delays):g} h"
    yield Figure(name, f"10 K added, caught in {len(delays)} trials", result, "12 h", max(delays) <= 12)


def machine(folder: Path) -> Iterator[Figure]:
    """There is one channel, so no virtual sensor. What is left is the status, and misses of the interval."""
    trained, history = _train(folder / "machine_failure.csv", predict="value", horizon="1h")
    yield from _coverage("machine", trained)
    outputs, reading = _run(trained, history), history.column("value")
    said, low, high = (outputs[f"value+1h{end}"].shift(12) for end in ("", "_low", "_high"))
    far_out = (reading - said > 3 * (high - said)) | (said - reading > 3 * (said - low))
    days = outputs.time.dt.strftime("%Y-%m-%d")
    for measure, flags in (
        ("any alarm", outputs.filter(like="alarm_").any(axis=1)),
        ("`extrapolating`", outputs.status == "extrapolating"),
        ("a reading three times as far out as its interval", far_out),
    ):
        inside = [days.between(*anomaly) for anomaly in LABELLED_ANOMALIES]
        others = days[~np.any(inside, axis=0)]
        hits = sum(flags[rows].any() for rows in inside)
        result = (
            f"{hits} of 4 labelled anomalies, and {others[flags].nunique()} of {others.nunique()} other days"
        )
        yield Figure("machine", measure, result)


def life(_: Path) -> Iterator[Figure]:
    """The program's own sum, against a float64 sum of the rates that it gave."""
    days = transformer.history(30, period_s=60, dropouts=False)
    trained, history = _train(days, model="thermal", config={"nameplate": PLATE}, **SIMULATED)
    interface = trained.model.program.interface
    names = [output.name for output in interface.outputs]
    runner = compiled(trained.model.program, load_target())
    inputs, exact = history.inputs(interface.channels), 0.0
    inputs[:, 1 + history.names.index("load")] *= 1.4
    for _month in range(487):
        outputs = np.frombuffer(runner.replay(inputs), np.float32).reshape(len(inputs), -1)
        exact += outputs[:, names.index("ageing_rate")].sum(dtype=float) / 60
    error = abs(outputs[-1, names.index("life_used")] / exact - 1)
    result = f"{exact:,.0f} h, off by {100 * error:.1g} %"
    yield Figure("simulated transformer", "life used in 40 years of minutes", result, "0.1 %", error <= 1e-3)


SECTIONS: list[Callable[[Path], Iterator[Figure]]] = [etth1, simulated, distribution, machine, life]


def _train(data: Any, reading: ReadOptions | None = None, **options: Any) -> tuple[Trained, History]:
    trained = trained_on(data, reading=reading, **options)
    return trained, read_history(data, reading or ReadOptions(), like=trained.model.program.interface)


def _run(trained: Trained, history: History) -> pd.DataFrame:
    return replayed(trained.model.program, history)


def _edited(history: History, rows: slice, columns: int | slice, values: Any) -> History:
    samples = history.samples.copy()
    samples[rows, columns] = values
    return replace(history, samples=samples)


def _ticks_to_rise(alarm: pd.Series, onset: int) -> float:
    """Counting the tick at which the fault starts."""
    on = np.flatnonzero(alarm[onset:])
    return float(on[0] + 1) if len(on) else np.inf


def _coverage(data: str, trained: Trained) -> Iterator[Figure]:
    for name, scores in trained.metrics["outputs"].items():
        overall, hottest = scores["coverage"], scores["hottest_coverage"]
        result = f"{100 * overall:.1f} %; hottest tenth {100 * hottest:.1f} %"
        met = 0.88 <= overall <= 0.92 and hottest >= 0.85
        yield Figure(data, f"coverage of `{name}`", result, "88–92 %; 85 %", met)


if __name__ == "__main__":
    sys.exit(report("monitoring", SECTIONS))
