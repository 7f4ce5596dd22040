"""Five real inverters with no known fault, for up to four and a half years after their training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.figures import Figure, trained_on
from benchmarks.service.peer import train_peer
from benchmarks.service.scoring import Alarm, Service, call_outs, serve, years_of
from edgethermo.data import read_history
from edgethermo.training import Trained
from edgethermo_export.build.replay import replay

OPTIONS = {"predict": "heat", "virtual": True, "load": "load", "ambient": "ambient", "inputs": "sun"}


def inverters(folder: Path) -> Iterator[pd.DataFrame]:
    plant = pd.read_parquet(folder / "inverter_years.parquet").set_index("time").asfreq("15min")
    for number in (name.removeprefix("heat_") for name in plant if name.startswith("heat_")):
        frame = plant.rename(columns={f"heat_{number}": "heat", f"load_{number}": "load"})
        yield frame[["heat", "load", "ambient", "sun"]].loc[: frame.heat.last_valid_index()]


def year_of_history(folder: Path) -> Iterator[Figure]:
    name = "a year of history"
    ours, theirs, sensor_rate = _trial(folder, slice("2018-08", "2019-07"), slice("2019-08", "2023-12"))
    yield from _figures(name, ours, theirs, most=(0.5, 1), least=(0.8, 0.95))
    yield Figure(name, "`alarm_sensor` call-outs a year", f"{sensor_rate:.1f}", "3", sensor_rate <= 3)
    days = sorted(service.creep_days for service in ours)
    result = ", ".join(f"{own:g}" if own < np.inf else "never" for own in days)
    yield Figure(
        name, "creep of 40 % in a year: days until caught", result, "4 of 5 in the year", days[-2] <= 365
    )


def commissioning(folder: Path) -> Iterator[Figure]:
    name = "eight winter weeks"
    ours, theirs, sensor_rate = _trial(folder, slice("2019-01", "2019-02"), slice("2019-03", "2020-02"))
    yield from _figures(name, ours, theirs, most=(1, 0.05), least=(0, 0.9))
    yield Figure(name, "`alarm_sensor` call-outs a year", f"{sensor_rate:.1f}")


def alarm_of(trained: Trained, whole: pd.DataFrame, name: str = "alarm_residual") -> Alarm:
    """For the first rows of `whole`, with any `heat`. It starts afresh there, as on a new device."""
    program = trained.model.program
    history = read_history(whole.reset_index(), like=program.interface)
    position = [output.name for output in program.interface.outputs].index(name)

    def alarm(frame: pd.DataFrame) -> pd.Series:
        own = replace(history[: len(frame)], samples=frame[history.names].to_numpy(np.float32))
        return pd.Series(replay(program, own.inputs(program.interface.channels))[:, position], frame.index)

    return alarm


def _trial(folder: Path, training: slice, service: slice) -> tuple[list[Service], list[Service], float]:
    ours, theirs, sensor_calls, years = [], [], 0, 0.0
    for frame in inverters(folder):
        trained, later = trained_on(frame.loc[training].reset_index(), **OPTIONS), frame.loc[service]
        ours.append(serve(alarm_of(trained, later), later))
        theirs.append(serve(train_peer(frame.loc[training]), later))
        sensor_calls += call_outs(alarm_of(trained, later, "alarm_sensor")(later))
        years += years_of(later)
    return ours, theirs, sensor_calls / years


def totals(assets: Sequence[Service]) -> tuple[float, float, float, float]:
    """Call-outs a year, the share of the time in alarm, and the share of each kind of fault caught."""
    years, calls, time_on, small, large, _ = zip(*assets, strict=True)
    caught = (float(np.concatenate(kind).mean()) for kind in (small, large))
    return sum(calls) / sum(years), sum(time_on) / sum(years), *caught


def _figures(
    name: str,
    ours: Sequence[Service],
    theirs: Sequence[Service],
    most: tuple[float, float],
    least: tuple[float, float],
) -> Iterator[Figure]:
    own, peer = totals(ours), totals(theirs)
    years, faults = sum(asset.years for asset in ours), sum(len(asset.quarter_more) for asset in ours)
    yield Figure(
        name,
        f"false call-outs a year; time in alarm, in {years:.0f} years",
        "{:.2f}; {:.1%} (peer {:.2f}; {:.1%})".format(*own[:2], *peer[:2]),
        f"{most[0]:g}" + f"; {most[1]:.0%}" * (most[1] < 1),
        own[0] <= most[0] and own[1] <= most[1],
    )
    yield Figure(
        name,
        f"3 K caught; 25 % more rise caught, of {faults} each",
        "{:.0%}; {:.0%} (peer {:.0%}; {:.0%})".format(*own[2:], *peer[2:]),
        "; ".join(f"{share:.0%}" if share else "–" for share in least),
        own[2] >= least[0] and own[3] >= least[1],
    )
