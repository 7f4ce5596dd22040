"""Forecasts and estimates of real assets, outside the range that they were trained on, and with a plan."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.figures import Figure, outputs_of, trained_on
from edgethermo.data import read_history

POWER, AIR, GENERATOR = "Grd_Prod_Pwr_Avg", "Amb_Temp_Avg", "Gen_Phase1_Temp_Avg"
DISTRIBUTION = {
    "predict": "OTI",
    "inputs": "ATI",
    "ambient": "ATI",
    "load": ["IL1", "IL2", "IL3"],
    "period": "15min",
}


def table(path: Path) -> pd.DataFrame:
    history = read_history(path)
    return pd.DataFrame(
        history.samples, pd.to_datetime(history.times, unit="s").rename("time"), history.names
    )


def turbine(folder: Path, name: str) -> pd.DataFrame:
    return table(folder / "wind_farm" / f"{name}.parquet")


def calm_days(folder: Path) -> Iterator[Figure]:
    """Training sees the third of the days with the lowest peak load, or temperature, joined end to end."""
    wind, inverters = turbine(folder, "T01").loc["2016"], table(folder / "inverters")
    for name, frame, column, load, ambient in (
        ("T01's generator", wind, GENERATOR, POWER, AIR),
        ("T01's transformer", wind, "HVTrafo_Phase2_Temp_Avg", POWER, AIR),
        ("inverter 3", inverters, "T_WR(3(47596))", "P_AC(3(47596))", "T_U0((47596))"),
    ):
        frame = frame[[column, load, ambient]]
        for roles in ({"load": load, "ambient": ambient}, {}):
            peaks = frame[load if roles else column].resample("D").transform("max")
            calm = frame[peaks <= peaks.quantile(1 / 3)].reset_index()
            days = calm.time.dt.floor("D")
            calm["time"] += days.min() + pd.to_timedelta(days.rank(method="dense"), "D") - days
            trained = trained_on(calm, predict=column, horizon="1h", **roles)
            outputs = outputs_of(trained, frame.reset_index())
            now, said = outputs[column], outputs[f"{column}+1h"]
            truth = now.shift(freq="-1h").reindex(now.index)
            known = (now + said + truth).notna()
            hottest = [known & (by >= by[known].quantile(0.9)) for by in (truth, now)]
            ratios = [
                (said - truth)[rows].abs().mean() / (now - truth)[rows].abs().mean() for rows in hottest
            ]
            covered = truth.between(outputs[f"{column}+1h_low"], outputs[f"{column}+1h_high"])[
                hottest[0]
            ].mean()
            yield Figure(
                f"{name}, {'with' if roles else 'no'} load",
                "calm days: hottest tenth over persistence; coverage",
                f"{ratios[0]:.2f}, or by the present reading {ratios[1]:.2f}; {covered:.0%}",
                "1.1; 85%",
                max(ratios) <= 1.1 and covered >= 0.85,
            )


def warmer_month(folder: Path) -> Iterator[Figure]:
    """The estimate with no --load, beside ridge and boosting on the same inputs' running means."""
    for name in ("T06", "T11"):
        frame = turbine(folder, name).loc[
            "2016-01":"2016-06", [GENERATOR, POWER, AIR, "Nac_Temp_Avg", "Gen_RPM_Avg"]
        ]
        trained = trained_on(frame.reset_index(), predict=GENERATOR, virtual=True)
        said = outputs_of(trained, frame.reset_index())[f"{GENERATOR}_estimate"]
        inputs = frame.drop(columns=GENERATOR).assign(squared=frame[POWER] ** 2)
        features = pd.concat(
            [inputs, *(inputs.ewm(halflife=ticks).mean() for ticks in (2, 6, 18, 54))], axis=1
        )
        rows = np.flatnonzero(frame.notna().all(axis=1) & said.notna())
        seen, test = rows[rows < 0.85 * len(frame)], rows[rows >= 0.85 * len(frame)]
        given, truth = features.to_numpy(), frame[GENERATOR].to_numpy()
        line = make_pipeline(StandardScaler(), Ridge(10)).fit(given[seen], truth[seen])
        trees = HistGradientBoostingRegressor(random_state=0).fit(
            given[seen], truth[seen] - line.predict(given[seen])
        )
        theirs = np.abs(line.predict(given[test]) + trees.predict(given[test]) - truth[test]).mean()
        ours = np.abs(said.to_numpy() - truth)[test].mean()
        result = f"{ours:.2f} K against {theirs:.2f} K"
        yield Figure(
            f"{name}'s generator",
            "estimate in a warmer month, against ridge and boosting",
            result,
            "1.1 times",
            ours <= 1.1 * theirs,
        )


def plans(folder: Path) -> Iterator[Figure]:
    data, planned = folder / "distribution_transformer", ["IL1", "IL2", "IL3", "ATI"]
    scores = trained_on(data, horizon="24h", planned=planned, **DISTRIBUTION).metrics["outputs"]["OTI+24h"]
    ours, theirs = scores["mae"], scores["baselines"]["persistence"]["mae"]
    result = f"{ours:.2f} K, {ours / theirs:.2f} of persistence"
    yield Figure(
        "distribution transformer", "`+24h` with a perfect plan", result, "0.55", ours <= 0.55 * theirs
    )
