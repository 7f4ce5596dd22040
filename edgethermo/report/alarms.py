"""How the alarms behaved over a history, and how soon they catch a fault that is added to it."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import gammaincinv

from edgethermo.data.durations import DAY_S
from edgethermo.data.units import is_temperature, temperature_conversion
from edgethermo.report.backtest import Backtest
from edgethermo.task import Goal
from edgethermo_export.build.replay import replay_endings
from edgethermo_export.program import Floats
from edgethermo_runtime.interface import Timing
from edgethermo_runtime.stepping.clock import Clock

YEAR_S = 365.25 * DAY_S
# Alarms that are less than this far apart are one call-out.
CALL_OUT_S = 7 * DAY_S
EPISODES_LISTED, FAULT_TRIALS, WARMING_TICKS = 20, 12, 400
# A rate needs a year of readings, or this many false alarms.
COUNTABLE = 5
RESIDUAL = "alarm_residual"
# A fault of the cooling, and a probe that has come off.
STEPS_K = (10, -14)


def episodes(alarm: Floats) -> list[tuple[int, int]]:
    """The row at which the alarm rises each time, and the row after its last one on."""
    edges = np.flatnonzero(np.diff(alarm, prepend=0, append=0)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def alarm_counts(backtest: Backtest, goals: Sequence[Goal], timing: Timing) -> dict[str, Any]:
    """The history is taken as healthy: a residual alarm is false, as is a warning that did not come true."""
    times, clock = backtest.history.times[backtest.first :], Clock(timing)
    # Time without the temperatures can raise no false alarm, and would flatter the rate.
    is_read = np.isfinite(backtest.history.samples[backtest.first :])
    watched = np.isin(backtest.history.names, [goal.column for goal in goals])
    is_read = is_read[:, watched] if is_read[:, watched].any() else is_read
    years = is_read.any(axis=1).sum() * timing.period_s / YEAR_S
    horizon = max((goal.ticks for goal in goals), default=0)
    counts = {}
    interface = backtest.program.interface
    for alarm in (output for output in interface.outputs if output.kind == "alarm"):
        raised = episodes(backtest.outputs[alarm.name])
        false = len(raised) if alarm.role in (RESIDUAL, "alarm_phase") else None
        if alarm.role == "alarm_forecast":
            false = sum(not backtest.outputs["alarm_limit"][on : off + horizon].any() for on, off in raised)
        calls = bool(raised) + sum(
            (on - off) * timing.period_s >= CALL_OUT_S for (_, off), (on, _) in pairwise(raised)
        )
        listed = raised[:EPISODES_LISTED]
        counts[alarm.name] = {
            "raised": len(raised),
            "share_on": float(backtest.outputs[alarm.name].mean()),
            "false": false,
            "call_outs": calls,
            # Poisson's upper bound, at 90 %.
            "most_call_outs_per_year": float(gammaincinv(calls + 1, 0.9) / max(years, 1e-9)),
            "days": float(years * YEAR_S / DAY_S),
            "false_per_year": float(false / years)
            if false is not None and (years >= 1 or false >= COUNTABLE)
            else None,
            "episodes": [[clock.stamp(times[on]), clock.stamp(times[off - 1])] for on, off in listed],
            "causes": [_why(backtest, alarm.name, on) for on, _ in listed],
        }
    return counts


def _why(backtest: Backtest, alarm: str, row: int) -> dict[str, Any]:
    why: dict[str, Any] = {}
    for output in backtest.program.interface.outputs:
        if output.alarm == alarm and np.isfinite(value := float(backtest.outputs[output.name][row])):
            why[str(output.role)] = output.labels[int(value)] if output.labels else value
    return why


def lead_times(backtest: Backtest, goals: Sequence[Goal], timing: Timing) -> dict[str, Any]:
    """How long `alarm_forecast` had been on each time that `alarm_limit` rose. Empty without those two."""
    if "alarm_forecast" not in backtest.outputs or not any(goal.ticks for goal in goals):
        return {}
    warned = episodes(backtest.outputs["alarm_forecast"])
    leads = [
        next((on - start for start, end in warned if start < on <= end), 0) * timing.period_s
        for on, _ in episodes(backtest.outputs["alarm_limit"])
        if on
    ]
    given = [lead for lead in leads if lead]
    return {
        "crossings": len(leads),
        "missed": len(leads) - len(given),
        "median_lead_s": _finite(np.median, given),
        "least_lead_s": _finite(min, given),
    }


def injected_faults(
    backtest: Backtest, goals: Sequence[Goal], timing: Timing, ambient: str | None
) -> list[dict[str, Any]]:
    """Makes each watched column read wrongly, as a step at several times, and times `alarm_residual`."""
    if RESIDUAL not in backtest.outputs:
        return []
    history, results = backtest.history, []
    watched = {output.column for output in backtest.program.interface.with_role("estimate", "drift")}
    for column in dict.fromkeys(goal.column for goal in goals if goal.column in watched):
        kelvin = history.kelvin(column) if is_temperature(history.unit(column)) else 1
        steps = [step * kelvin for step in STEPS_K]
        faults = {f"{step:+.3g} degrees": np.full(len(history), step, np.float32) for step in steps}
        if ambient and ambient in history.names:
            gain, shift = temperature_conversion(history.unit(ambient), history.unit(column))
            rise = backtest.trusted.column(column) - (backtest.trusted.column(ambient) * gain + shift)
            faults = {"+25 % rise": np.nan_to_num(np.maximum(rise, 0)) / 4, **faults}
        found = _detections(backtest, column, np.array([*faults.values()]), timing)
        results += [{"column": column, "fault": name, **own} for name, own in zip(faults, found, strict=True)]
    return results


def _detections(backtest: Backtest, column: str, faults: Floats, timing: Timing) -> list[dict[str, Any]]:
    """For each of `[faults, rows]`. A trial comes after enough healthy rows to warm the program up."""
    interface, history = backtest.program.interface, backtest.history
    length = min(max(math.ceil(DAY_S / timing.period_s), 8), (len(history) - backtest.first) // 4 + 1)
    length = min(length, max(span.stop - span.start for span in history.spans) // 2 + 1)
    lead = max(interface.memory, WARMING_TICKS)
    inputs = history.inputs(interface.channels)
    position = 1 + [channel.name for channel in interface.channels].index(column)
    readable = backtest.first + np.flatnonzero(
        np.isfinite(backtest.trusted.column(column))[backtest.first :] & (backtest.outputs["status"] == 0)
    )
    runs = np.append(history.run_of_row, np.full(length, -1))
    candidates = readable[(readable > 0) & (runs[readable - 1] == runs[readable + length - 1])]
    onsets = [part[0] for part in np.array_split(candidates, FAULT_TRIALS) if len(part)]
    alarms: Floats = np.empty((0, len(faults), 0), np.float32)
    if onsets:
        # Each trial starts with one healthy row, which shows whether the alarm was on already.
        trials = np.array(
            [[inputs[onset - 1 : onset + length]] * len(faults) for onset in onsets], np.float32
        )
        trials[:, :, 1:, position] += [faults[:, onset : onset + length] for onset in onsets]
        healthy = [inputs[max(onset - lead, history.starts[runs[onset]]) : onset - 1] for onset in onsets]
        names = [output.name for output in interface.outputs]
        alarms = replay_endings(backtest.program, healthy, trials)[..., names.index(RESIDUAL)]
    return [_timed(alarms[:, fault], length, timing.period_s) for fault in range(len(faults))]


def _timed(alarms: Floats, length: int, period_s: float) -> dict[str, Any]:
    delays = [
        (during.index(1) + 1) * period_s if 1 in during else math.inf
        for before, *during in alarms
        if not before
    ]
    return {
        "trials": len(delays),
        "caught": sum(delay < math.inf for delay in delays),
        "within_s": length * period_s,
        "median_s": _finite(np.median, delays),
        "worst_s": _finite(max, delays),
    }


def _finite(summarise: Callable[[list[float]], Any], delays: list[float]) -> float | None:
    return float(summary) if delays and (summary := summarise(delays)) < math.inf else None
