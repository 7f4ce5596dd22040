"""Compares models from change-only files with those from the polled files that they were thinned from.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.change_only [NAME ...]

Nothing tells `train` that a file is change-only. Errors are the estimate's mean absolute error over the last
fifth of the history, which training does not see. A model's own error is on its own kind of file and against
that file's ticks. The other is on the polled file, against the polled ticks. It exits 1 if either is over
0.1 K above the polled model's, if `alarm_sensor` comes on where the polled model's does not, or if a file
with no deadband gives other ticks than its polled file.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.figures import outputs_of, trained_on
from edgethermo.data import ReadOptions, read_history
from edgethermo.progress import console
from edgethermo.simulation import switchgear, transformer

BOUND_K = 0.1
DEADBANDS = (0, 0.2, 0.5)
"""In kelvins. A load's is that many times 3 % of its highest."""


class Case(NamedTuple):
    name: str
    table: pd.DataFrame
    """`time`, and then the load, the ambient and the predicted temperature."""
    period: str


def cases() -> Iterator[Case]:
    scanned = transformer.history(60, period_s=600, dropouts=False)
    delays = pd.to_timedelta(np.random.default_rng(0).integers(1, 400, len(scanned)), unit="s")
    yield Case("simulated transformer, 10 min at 10 min", scanned[:4320], "10min")
    yield Case("simulated transformer, 10 min at 1 h", scanned, "1h")
    yield Case("the same, stamped up to 400 s late", scanned.assign(time=scanned["time"] + delays), "1h")
    contact = switchgear.history(20, period_s=60, dropouts=False)[["time", "current", "ambient", "contact"]]
    yield Case("simulated switchgear, 1 min at 15 min", contact, "15min")
    if folder := os.environ.get("EDGETHERMO_DATA"):
        columns = ["Grd_Prod_Pwr_Avg", "Amb_Temp_Avg", "HVTrafo_Phase1_Temp_Avg"]
        turbine = _columns(
            Path(folder, "data", "wind_farm", "T11.parquet"), columns, "2017-07-01", "2017-09-30"
        )
        yield Case("wind turbine T11, 10 min at 1 h", turbine, "1h")
        columns = ["load_3", "ambient", "heat_3"]
        inverter = _columns(
            Path(folder, "data", "inverter_years.parquet"), columns, "2019-05-01", "2019-06-30"
        )
        yield Case("inverter, 15 min at 15 min", inverter, "15min")


def _columns(path: Path, columns: list[str], start: str, end: str) -> pd.DataFrame:
    history = read_history(path, ReadOptions(start=start, end=end), columns=columns)
    return pd.DataFrame(history.samples, columns=columns).assign(
        time=pd.to_datetime(history.times, unit="s")
    )[["time", *columns]]


def thinned(table: pd.DataFrame, deadbands: Mapping[str, float]) -> pd.DataFrame:
    """Rows of tag, time and value as a historian keeps them. An empty value marks the start of an outage."""
    rows = []
    for tag, deadband in deadbands.items():
        last = np.inf
        for time, value in zip(table["time"], table[tag].astype(float), strict=True):
            if abs(value - last) > deadband or np.isnan(value) != np.isnan(last):
                rows.append((tag, time, last := value))
    return pd.DataFrame(rows, columns=["tag", "time", "value"])


def _frozen(case: Case) -> NDArray[np.bool_]:
    """The ticks in which the whole logger had frozen for hours. Once thinned, that is rightly an outage."""
    moves = case.table.iloc[:, 1:].diff().ne(0).any(axis=1).cumsum()
    rests = case.table["time"].groupby(moves).transform(np.ptp) > pd.Timedelta(hours=6)
    marked = case.table.assign(frozen=(rests & case.table.notna().all(axis=1)) * 1.0)
    return read_history(marked, ReadOptions(period=case.period)).column("frozen") > 0


def compared(case: Case) -> Iterator[tuple[str, bool]]:
    _, load, ambient, column = case.table.columns
    reading = ReadOptions(period=case.period)
    options = {"predict": column, "load": load, "ambient": ambient, "virtual": True, "model": "thermal"}

    def error(outputs: pd.DataFrame) -> float:
        return float(
            (outputs[f"{column}_estimate"] - outputs[column]).iloc[-len(outputs) // 5 :].abs().mean()
        )

    polled = outputs_of(trained_on(case.table, reading=reading, **options), case.table)
    ticks, frozen = read_history(case.table, reading).samples, _frozen(case)
    for kelvins in DEADBANDS:
        stored = thinned(
            case.table, {load: 0.03 * kelvins * case.table[load].max(), ambient: kelvins, column: kelvins}
        )
        trained = trained_on(stored, reading=reading, **options)
        own, other = outputs_of(trained, stored), outputs_of(trained, case.table)
        # alarm_sensor takes a while to clear.
        is_sound = ~pd.Series(frozen, polled.index).rolling("6h").max().astype(bool)
        alarms = int(
            (own["alarm_sensor"].astype(bool) & ~polled["alarm_sensor"].astype(bool) & is_sound).sum()
        )
        found = read_history(stored, reading).samples
        differs = ~np.isclose(found, ticks[: len(found)], rtol=1e-6, atol=0, equal_nan=True)
        unlike = 0 if kelvins else int(differs[~frozen[: len(found)]].sum())
        met = max(error(own), error(other)) <= error(polled) + BOUND_K and not alarms and not unlike
        kept = len(stored) / case.table.iloc[:, 1:].count().sum()
        cells = [
            case.name,
            f"{kelvins:g} K",
            f"{kept:.0%}",
            *(f"{error(o):.3f}" for o in (polled, own, other)),
        ]
        yield (
            " | ".join([*cells, str(alarms), "" if kelvins else str(unlike), "yes" if met else "**no**"]),
            met,
        )


def main() -> int:
    console.quiet, is_met = True, True
    print("| Data | Deadband | Kept | Polled | Own | On polled | False alarm_sensor | Unlike samples | Met |")
    for case in cases():
        for row, met in (
            compared(case) if not sys.argv[1:] or any(n in case.name for n in sys.argv[1:]) else ()
        ):
            print(f"| {row} |", flush=True)
            is_met &= met
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
