"""Puts healthy assets through glitches, outages and other seasons, and rewrites the table in results.md.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.upsets [SECTION...]

With sections, it measures those alone and leaves the page as it is. It exits 1 if a figure misses its bound.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.extremes.faults import PLATE
from benchmarks.extremes.plants import PLANTS
from benchmarks.extremes.real import AIR, DISTRIBUTION, GENERATOR, POWER, turbine
from benchmarks.figures import Figure, outputs_of, replayed, report, trained_on
from benchmarks.service.inverters import OPTIONS, alarm_of, inverters
from benchmarks.service.scoring import YEAR, call_outs, years_of
from edgethermo.data import read_history
from edgethermo.data.history import History
from edgethermo_export.program import Program

NAME, PLANT = "three assets", PLANTS["natural cooling, 15 min"]
ONSETS, DAYS_BEFORE, DAYS_AFTER = 20, 4, 2


class Asset(NamedTuple):
    program: Program
    service: History
    heat: str

    @property
    def hour(self) -> int:
        return round(3600 / self.service.period_s)

    def trials(self, upset: Callable[["Asset", pd.DataFrame], None]) -> Iterator[tuple[pd.DataFrame, ...]]:
        """The outputs from each onset on, without and with the upset, and the true readings beside them.

        `upset` changes readings in place. Their index is the hours since the onset.
        """
        before, after = (24 * self.hour * days for days in (DAYS_BEFORE, DAYS_AFTER))
        is_read = pd.Series(np.isfinite(self.service.samples).all(axis=1))
        onsets = np.flatnonzero(is_read.rolling(after, center=True).mean() > 0.98)
        onsets = onsets[(onsets > before) & (onsets < len(is_read) - after)]
        for onset in onsets[np.linspace(0, len(onsets) - 1, ONSETS).astype(int)]:
            rows = self.service[onset - before : onset + after]
            true = pd.DataFrame(rows.samples, np.arange(-before, after) / self.hour, rows.names)
            upset(self, read := true.copy())
            yield tuple(self.outputs(rows, each).join(true).loc[0:] for each in (true, read))

    def outputs(self, rows: History, readings: pd.DataFrame) -> pd.DataFrame:
        own = replace(rows, samples=readings.to_numpy(np.float32))
        return replayed(self.program, own).set_index(readings.index)

    def covered(self, outputs: pd.DataFrame, name: str, hours: float) -> pd.Series:
        """Whether an interval held the truth, in the first hours."""
        truth = outputs[self.heat].shift(0 if name == "_estimate" else -self.hour).loc[:hours].dropna()
        low, high = (outputs[f"{self.heat}{name}_{end}"][truth.index] for end in ("low", "high"))
        return truth.between(low, high)

    def width(self, outputs: pd.DataFrame, name: str, hours: float) -> float:
        return (outputs[f"{self.heat}{name}_high"] - outputs[f"{self.heat}{name}_low"]).loc[:hours].mean()


@cache
def assets(folder: Path) -> list[Asset]:
    data, options = folder / "distribution_transformer", {"virtual": True, "horizon": "1h"}
    oil = trained_on(data, config={"nameplate": PLATE}, **options, **DISTRIBUTION).model.program
    history = read_history(data, like=oil.interface)
    simulated = {"predict": "oil", "load": "load", "ambient": "ambient"}
    plate = PLATE | {"rated_load": 1000, "top_oil_rise": PLANT.rated_rise, "loss_ratio": PLANT.loss_ratio}
    slow = trained_on(PLANT.history(120), config={"nameplate": plate}, **options, **simulated)
    frame = turbine(folder, "T11")[[GENERATOR, POWER, AIR]]
    options |= {"predict": GENERATOR, "load": POWER, "ambient": AIR}
    generator = trained_on(frame.loc[:"2016-12"].reset_index(), **options).model.program
    later = read_history(frame.loc["2017":].reset_index(), like=generator.interface)
    return [
        Asset(oil, history[int(0.85 * len(history)) :], "OTI"),
        Asset(generator, later, GENERATOR),
        Asset(slow.model.program, read_history(PLANT.history(120, seed=1)), "oil"),
    ]


def glitches(folder: Path) -> Iterator[Figure]:
    """The heat reads 120 K too high, the load several times its highest, or both."""
    alone = [(120, 0), (0, 10)]
    for label, sizes, rows, silent_hours in (
        ("one wild row", [*alone, (120, 4), (120, 10)], 1, 0),
        ("one wild row after an outage", alone, 1, 6),
        ("twelve wild rows", alone, 12, 0),
    ):
        trials = [
            (asset.heat, *pair)
            for asset, size in product(assets(folder), sizes)
            for pair in asset.trials(partial(_glitch, *size, rows, silent_hours))
        ]
        life = max(
            own.life_used.max() - clean.life_used.max() for _, clean, own in trials if "life_used" in own
        )
        raised, reported = (_raised(trials, alarm) for alarm in ("alarm_residual", "alarm_sensor"))
        measure = f"{label}: `alarm_residual`; `alarm_sensor`; most drift and life added"
        result = f"{raised}; {reported} of {len(trials)}; {_drift_added(trials):.1f} %, {max(life, 0):.1f} h"
        yield Figure(NAME, measure, result, "1 h", life <= 1)


def outages(folder: Path) -> Iterator[Figure]:
    for label, upset, name, hours in (
        ("two hours after an outage", _outage, "_estimate", 2),
        ("a start before the thermometer reads", _late_thermometer, "_estimate", 2),
        ("a day without the thermometer", _lost_thermometer, "+1h", 24),
        ("a day with the probe 25 K low", _loose_probe, "_estimate", 24),
    ):
        trials = [(asset, *pair) for asset in assets(folder) for pair in asset.trials(upset)]
        covered = pd.concat([asset.covered(own, name, hours) for asset, _, own in trials]).mean()
        wider = np.mean(
            [asset.width(own, name, hours) / asset.width(clean, name, hours) for asset, clean, own in trials]
        )
        measure = f"{label}: `{name.lstrip('_')}` covers; its width; `alarm_residual`"
        result = f"{covered:.0%}; {wider:.1f} times; {_raised(trials, 'alarm_residual')} of {len(trials)}"
        yield Figure(NAME, measure, result)


def hidden_overloads(folder: Path) -> Iterator[Figure]:
    """The logger is silent for the first eight hours of an overload, which then ends or goes on."""
    asset, raised = assets(folder)[-1], []
    for onset, load, end in product(range(2000, 10_000, 1000), (1200, 1500, 1800), (399, 440)):
        rows = asset.service[onset - 400 : onset + 100]
        true = pd.DataFrame(rows.samples, columns=rows.names).astype(float)
        true.loc[368:end, "load"] = load
        read = PLANT.heated(true)
        read.loc[368:399] = np.nan
        outputs = asset.outputs(rows, read)
        raised.append(outputs.alarm_residual.any() or outputs.sensor_cause.str.contains("jumped").any())
    measure = "an overload that starts in an outage: false alarms"
    yield Figure("simulated transformer", measure, f"{sum(raised)} of {len(raised)}", "0", not any(raised))


def drift(folder: Path) -> Iterator[Figure]:
    def passing(asset: Asset, read: pd.DataFrame) -> None:
        read.loc[-72:-60, asset.heat] += 14

    trials = [(asset.heat, *pair) for asset in assets(folder) for pair in asset.trials(passing)]
    measure = "14 K more for half of the second day: most drift left after four days"
    yield Figure(NAME, measure, f"{_drift_added(trials):.1f} %")
    asset = assets(folder)[-1]
    true = pd.DataFrame(asset.service.samples, columns=asset.service.names)
    worn = true.assign(oil=true.oil + 0.3 * (true.oil - true.ambient) * (true.index > len(true) / 4))
    found = asset.outputs(asset.service, worn).oil_drift.iloc[-1]
    yield Figure("simulated transformer", "30 % more rise: the drift after 90 days", f"{found:.0f} %")


def nights(folder: Path) -> Iterator[Figure]:
    data, load = folder / "inverters", "P_AC(1(47596))"
    trained = trained_on(
        data, predict="T_WR(1(47596))", inputs=load, load=load, ambient="T_U0((47596))", virtual=True
    )
    share = outputs_of(trained, data).alarm_sensor.mean()
    yield Figure("an inverter that is silent at night", "`alarm_sensor` on", f"{share:.1%}")


def other_seasons(folder: Path) -> Iterator[Figure]:
    """Each inverter is commissioned in two months, at six times of the year, and then runs for a year."""
    calls, time_on, years = 0, 0.0, 0.0
    for frame, start in product(inverters(folder), pd.period_range("2019-03", "2020-01", freq="M")[::2]):
        later = frame.loc[str(start + 2) : str(start + 13)]
        if frame.heat.loc[str(start) : str(start + 1)].count() > 1000 and later.heat.count():
            trained = trained_on(frame.loc[str(start) : str(start + 1)].reset_index(), **OPTIONS)
            alarm, own = alarm_of(trained, later)(later), years_of(later)
            calls, years = calls + call_outs(alarm), years + own
            time_on += own * alarm[later.heat.notna()].mean()
    rate, share = calls / years, time_on / years
    measure = f"two months of any season: false call-outs a year; time in alarm, in {years:.0f} years"
    yield Figure("real inverters", measure, f"{rate:.2f}; {share:.1%}", "1; 5%", rate <= 1 and share <= 0.05)


def slow_creep(folder: Path) -> Iterator[Figure]:
    """Of those with three more years of readings."""
    shares = []
    for frame in (own for own in inverters(folder) if own.index[-1] > pd.Timestamp("2022-08")):
        trained = trained_on(frame.loc["2018-08":"2019-07"].reset_index(), **OPTIONS)
        later = frame.loc["2019-08":]
        crept = pd.Series(0.08 * (later.index - later.index[0]) / YEAR, later.index)
        worn = later.assign(heat=later.heat + crept * (later.heat - later.ambient).fillna(0))
        alarm = alarm_of(trained, later)(worn)[later.heat.notna()]
        shares.append(alarm[crept[alarm.index] > 0.25].mean())
    yield Figure(
        "real inverters", "creep of 8 % a year: time in alarm, once past 25 %", f"{np.mean(shares):.0%}"
    )


def _drift_added(trials: Sequence[tuple[Any, ...]]) -> float:
    return max(abs(own[f"{heat}_drift"] - clean[f"{heat}_drift"]).iloc[-1] for heat, clean, own in trials)


def _raised(trials: Sequence[tuple[Any, ...]], alarm: str) -> int:
    return sum((own[alarm] > clean[alarm]).any() for _, clean, own in trials)


def _glitch(
    degrees: float, times: float, rows: int, silent_hours: float, asset: Asset, read: pd.DataFrame
) -> None:
    wild = read.loc[0:].index[:rows]
    read.loc[-silent_hours:-1e-3] = np.nan
    read.loc[wild, asset.heat] += degrees
    for channel in asset.program.interface.channels:
        if times and channel.role == "load":
            read.loc[wild, channel.name] = times * np.nanmax(asset.service.column(channel.name))


def _outage(_: Asset, read: pd.DataFrame) -> None:
    read.loc[-12:-1e-3] = np.nan


def _late_thermometer(asset: Asset, read: pd.DataFrame) -> None:
    read.loc[:-1e-3] = read.loc[:0.5, asset.heat] = np.nan


def _lost_thermometer(asset: Asset, read: pd.DataFrame) -> None:
    read.loc[-6:, asset.heat] = np.nan


def _loose_probe(asset: Asset, read: pd.DataFrame) -> None:
    read.loc[-24:, asset.heat] -= 25


if __name__ == "__main__":
    sys.exit(
        report("upsets", [glitches, outages, drift, hidden_overloads, nights, other_seasons, slow_creep])
    )
