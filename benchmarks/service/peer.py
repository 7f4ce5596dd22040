"""What a good engineer writes in a day: boosted trees, a trailing baseline and a CUSUM of daily residuals."""

from itertools import accumulate

import pandas as pd
from xgboost import XGBRegressor

from benchmarks.service.scoring import Alarm

SLACK, LEVEL, CAP = 1, 10, 20


def train_peer(training: pd.DataFrame) -> Alarm:
    """The trees learn from alternate weeks, and the other weeks give the residual's deviation."""
    is_even, known = (training.index - training.index[0]).days // 7 % 2 == 0, training.notna().all(axis=1)
    trees = XGBRegressor(n_estimators=200, max_depth=5, learning_rate=0.05, n_jobs=1)
    trees.fit(_features(training)[is_even & known], (training.heat - training.ambient)[is_even & known])

    def daily(frame: pd.DataFrame) -> pd.Series:
        residuals = (frame.heat - frame.ambient - trees.predict(_features(frame))).where(frame.load.notna())
        return residuals.resample("D").mean()

    seen = daily(training)
    deviation = seen[(seen.index - seen.index[0]).days // 7 % 2 == 1].std()

    def alarm(frame: pd.DataFrame) -> pd.Series:
        days = pd.concat([seen, daily(frame)]).groupby(level=0).last().asfreq("D")
        scores = ((days - days.shift(31).rolling(90, min_periods=10).median().fillna(0)) / deviation).fillna(
            SLACK
        )
        sums = accumulate(scores, lambda total, score: min(max(total + score - SLACK, 0), CAP), initial=0)
        # A day's verdict is known when it has ended.
        return (pd.Series([*sums][:-1], days.index) > LEVEL).reindex(frame.index, method="ffill")

    return alarm


def _features(frame: pd.DataFrame) -> pd.DataFrame:
    inputs = frame[["load", "ambient", "sun"]].fillna({"load": 0})
    means = (inputs.ewm(halflife=ticks).mean().add_suffix(f" {ticks}") for ticks in (1, 3, 8, 24))
    return pd.concat([inputs, *means], axis=1)
