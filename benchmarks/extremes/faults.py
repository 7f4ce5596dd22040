"""Alarms on real assets: their own faults, and faults that are added to their readings."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.extremes.real import AIR, DISTRIBUTION, GENERATOR, POWER, turbine
from benchmarks.figures import Figure, outputs_of, trained_on
from edgethermo.report.alarms import episodes
from edgethermo.training import Trained

PHASES = [f"HVTrafo_Phase{phase}_Temp_Avg" for phase in (1, 2, 3)]
CURRENTS = [f"Grd_Prod_CurPhse{phase}_Avg" for phase in (1, 2, 3)]
ESTIMATE = {"virtual": True, "load": POWER, "ambient": AIR, "inputs": ["Nac_Temp_Avg", "Gen_RPM_Avg"]}
PLATE = {
    "cooling": "distribution-ONAN",
    "rated_load": 350,
    "top_oil_rise": 50,
    "hot_spot_gradient": 23,
    "loss_ratio": 6,
}


def turbines(folder: Path) -> Iterator[Figure]:
    frame = turbine(folder, "T06")
    trained = trained_on(frame.loc[:"2016-06"].reset_index(), predict=GENERATOR, **ESTIMATE)
    outputs = outputs_of(trained, frame.reset_index()).loc["2016-07-12":"2016-09-04"]
    first = (outputs.residual_value > 0).idxmax() if (outputs.residual_value > 0).any() else outputs.index[-1]
    days = (pd.Timestamp("2016-09-04") - first).days
    yield Figure(
        "T06's generator", "`alarm_residual` before it tripped hot", f"{days} days", "30", days >= 30
    )

    frame = turbine(folder, "T11")
    trained = trained_on(frame.loc[:"2017-05"].reset_index(), predict=PHASES[0], **ESTIMATE)
    raised = len(episodes(outputs_of(trained, frame.reset_index()).loc["2017-06":].alarm_residual.to_numpy()))
    yield Figure(
        "T11's transformer", "`alarm_residual` in seven healthy months", str(raised), "0", not raised
    )


def phases(folder: Path) -> Iterator[Figure]:
    for name in ("T06", "T11"):
        frame = turbine(folder, name)
        options = {
            "predict": PHASES[0],
            "model": "persistence",
            "phase": PHASES,
            "load": CURRENTS,
            "inputs": AIR,
        }
        trained = trained_on(frame.loc[:"2017-05"].reset_index(), **options)
        later = frame.loc["2017-06":]
        share = outputs_of(trained, later.reset_index()).alarm_phase.mean()
        hours = np.concatenate([_delays(trained, later, phase, 6, "alarm_phase", 6) for phase in PHASES])
        result = f"{np.mean(hours <= 6):.0%} within 6 h, median {np.median(hours):.1f} h; {share:.1%}"
        yield Figure(
            f"{name}'s transformer",
            "6 K on one phase; on when healthy",
            result,
            "6 h; 1%",
            hours.max() <= 6 and share <= 0.01,
        )


def lying_sensors(folder: Path) -> Iterator[Figure]:
    name, data = "distribution transformer", folder / "distribution_transformer"
    trained = trained_on(
        data, horizon="1h", virtual=True, limit=95, config={"nameplate": PLATE}, **DISTRIBUTION
    )
    outputs = outputs_of(trained, data)
    clean = outputs[[channel.name for channel in trained.model.program.interface.channels]]
    clean = clean.assign(OTI=clean.OTI.where(clean.OTI.between(1, 100)))
    used, right = (rows.life_used.max() for rows in (outputs, outputs_of(trained, clean.reset_index())))
    result = f"{used:.1f} h, and {right:.1f} h without them"
    yield Figure(
        name, "`life_used` with its wild readings", result, "within 10%", abs(used - right) <= 0.1 * right
    )
    hours = _delays(trained, clean[int(0.85 * len(clean)) :], "OTI", -14, "alarm_residual", 24)
    result = f"{np.isfinite(hours).sum()} of {len(hours)}, at worst after {hours.max():g} h"
    yield Figure(name, "probe 14 K low: alarm rises and stays on", result, "8 h", hours.max() <= 8)


def _delays(
    trained: Trained, frame: pd.DataFrame, column: str, error: float, alarm: str, hours: int
) -> np.ndarray:
    """Hours from each of twelve onsets until the alarm is on for good, or infinity."""
    hour = round(pd.Timedelta("1h") / (frame.index[1] - frame.index[0]))
    complete = frame.notna().all(axis=1)[::-1].rolling(hours * hour, center=False).mean()[::-1] > 0.9
    onsets = np.flatnonzero(complete.to_numpy() & (np.arange(len(frame)) > 48 * hour))
    delays = []
    for onset in onsets[np.linspace(0, len(onsets) - 1, 12).astype(int)]:
        rows = frame[onset - 48 * hour : onset + (hours + 1) * hour].copy()
        rows.loc[frame.index[onset] :, column] += error
        on = outputs_of(trained, rows.reset_index())[alarm][frame.index[onset] :].to_numpy()
        delays.append((np.flatnonzero(on == 0).max(initial=-1) + 2) / hour if on[-1] else np.inf)
    return np.array(delays)
