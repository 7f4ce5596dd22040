"""Trains on the history and what was collected, without the faults, and tries it against the running model.

It runs in a job's folder.
"""

import json
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edgethermo.data import Data, ReadOptions, match_column, read_history
from edgethermo.data.durations import DAY_S, format_duration
from edgethermo.data.history import History
from edgethermo.data.sampling import SAMPLES_OF
from edgethermo.data.saved import options_to_save
from edgethermo.fleet.build.folder import RECORD, Trial
from edgethermo.fleet.collect.collected import Collected
from edgethermo.fleet.file import Asset
from edgethermo.fleet.jobs.job import COLLECTED, RUNNING
from edgethermo.fleet.repairs import normal_from
from edgethermo.monitor.screening import screen
from edgethermo.report.backtest import Backtest, goals_of
from edgethermo.report.record import METRICS, TrainingRecord, read_record
from edgethermo.training import train
from edgethermo.training.configuration import configure
from edgethermo.training.dataset import read_dataset, split_shares
from edgethermo.training.saving import Trained
from edgethermo_export.program.model import Model
from edgethermo_runtime.errors import BadInput, EdgethermoError
from edgethermo_runtime.interface import TEMPERATURE, TEMPERATURE_DIFFERENCE, Interface, Timing
from edgethermo_runtime.stepping.clock import Clock

LEAD_TICKS, LEAD_S = 144, DAY_S
"""A fault starts before its alarm, so the shorter of these is left out before each."""
LULL = 3
"""A fault's alarm comes and goes with the load. Alarms within this many leads are one stretch."""
LEAST_TICKS, LEAST_S = 1000, 7 * DAY_S
"""A new normal needs the shorter of these."""
TRIAL_SHARE, TRIAL_S, LEAST_TRIAL_TICKS = 0.15, 30 * DAY_S, 48
"""The trial takes this share of the usable rows, up to this long, so that little is kept from the fit."""
ANSWERED = 0.9
"""Of the rows that the running model answers, a new one must answer this share."""
CLEAR_LOSS = 1.25
"""Times the running model's error."""
LEVEL_ALARMS = ("alarm_limit", "alarm_warning", "alarm_forecast", "alarm_hot_spot")
LOOSE = ": far below its estimate"
"""How the cause of a loose probe ends."""

_QUANTITIES = {TEMPERATURE: "temperature", TEMPERATURE_DIFFERENCE: "difference"}


class Normal(NamedTuple):
    """What counts as healthy since the last repair. Each build passes it on to the next."""

    since: float | None = None
    releases: list[int] = []  # noqa: RUF012
    """Those that were trained on it. An older release's alarms only say that the asset has changed."""
    faults: list[tuple[float, float]] = []  # noqa: RUF012


class Retrained(NamedTuple):
    trained: Trained | None
    """None if the running model stays."""
    verdict: str | None = None
    normal: Normal = Normal()


class _Model(NamedTuple):
    model: Model
    training: TrainingRecord

    @staticmethod
    def load(folder: Path) -> "_Model":
        model = Model.load(folder)
        return _Model(model, read_record(folder, model.program.interface)[0])

    @property
    def fitted_until(self) -> float:
        return self.training.span[1] if self.training.span else -math.inf

    def replay(self, table: Data, reading: ReadOptions) -> Backtest:
        interface = self.model.program.interface
        history = read_history(table, reading, like=interface)
        trusted, _ = screen(history, self.training.sensors(history, interface), self.training.excluded)
        return Backtest.run(self.model.program, history, trusted)


def retrain(asset: Asset, demand: Trial) -> Retrained:
    """Writes the folder `model`."""
    files, config, collected = asset.shipping.history, asset.config, Collected(Path(COLLECTED))
    asked, (running, normal, seen_until) = configure(config, None, {}), _running()
    of_points = any(hasattr(family, "OPERATING_POINTS") for family in asked.families.values())
    if of_points or not (running or collected.files() or asset.shipping.repaired):
        return Retrained(train(files, output="model", config=config))

    history = read_dataset(files, asked).history
    assert history.timing is not None
    timing, (frame, measured) = history.timing, collected.after(history)
    since = normal_from(asset.shipping.repaired, timing, frame.index[-1])
    has_grown = running and frame.index[-1] >= seen_until + LEAST_TRIAL_TICKS * timing.period_s
    if not (measured or has_grown or since or normal.faults):
        trained = train(files, output="model", config=config)
        return _matched(Retrained(trained), running if demand == "must match" else None, files, asked.reading)

    frame = frame.loc[since:]
    table, reading = _table(frame, history, measured)
    is_same_normal = since == normal.since
    normal = normal if is_same_normal else Normal(since)
    alarmed = _collected_faults(collected, timing, normal, running).reindex(frame.index)
    if running and is_same_normal:
        # Where the device has not said, a replay gives what it would have said.
        with suppress(BadInput):
            alarmed = alarmed.fillna(_replayed_faults(running, table, reading))
    normal = normal._replace(faults=_faults(frame.index[alarmed == 1].to_numpy(), normal, timing))
    times = frame.index.to_numpy(float)
    healthy = ~_within(times, normal.faults)
    usable = np.flatnonzero(healthy & frame[[*history.with_role("predicted")]].notna().any(axis=1).to_numpy())

    rival = running if demand == "must beat" and (measured or has_grown or not is_same_normal) else None
    trial = min(round(TRIAL_SHARE * len(usable)), round(TRIAL_S / timing.period_s))
    trial = max(trial, LEAST_TRIAL_TICKS)
    least = max(min(LEAST_TICKS, round(LEAST_S / timing.period_s)), 2 * trial)
    if len(usable) < least:
        shortage = f"There are {len(usable):,} rows out of alarm{' since the repair' * bool(since)}"
        if rival:
            return Retrained(None, f"{shortage}, and a new model needs {least:,}.")
        raise BadInput(f"{shortage}, and a model needs {least:,}. Collect more, or check `repaired`.")
    if rival:
        trial = min(trial, int(np.sum(times[usable] > rival.fitted_until)))
        if trial < LEAST_TRIAL_TICKS or (is_same_normal and times[usable[-1]] <= seen_until):
            return Retrained(None, "Too little is new and out of alarm. After a repair, set `repaired`.")

    stamp, half = Clock(timing).stamp, timing.period_s / 2
    exclude = [(stamp(start - half), stamp(end + half)) for start, end in normal.faults]
    config = config | {
        "data": {},
        "input": [name for name in asked.options.input if match_column(name, history.names) in table],
        "sensors": config.get("sensors", {}) | {"exclude": [*asked.monitor.sensors.exclude, *exclude]},
        "split": _split(usable, trial, len(frame), asked.options.split),
    }
    trained = _reading_as(train(table, output="model", config=config, reading=reading), asked.reading)
    left_out = f" {np.sum(~healthy):,} rows in or near an alarm were left out." if exclude else ""
    if not rival:
        new = Retrained(trained, left_out.strip() or None, normal)
        return _matched(new, running if demand == "must match" else None, table, reading)
    gain, verdict = _trial(_Model.load(trained.path), rival, table, reading, normal)
    # Only a family that learns nothing can tie, and its new model has the newer sensor checks.
    return Retrained(trained if gain >= 0 else None, verdict + left_out, normal)


def _matched(new: Retrained, running: _Model | None, data: Data, reading: ReadOptions) -> Retrained:
    """A model of other settings or another version is wanted, so only a clear loss keeps the running one."""
    if not (running and new.trained):
        return new
    gain, verdict = math.nan, "The running model has other ticks or channels, so there was no trial."
    if running.model.program.interface.timing == new.trained.model.program.interface.timing:
        with suppress(BadInput):
            gain, verdict = _trial(_Model.load(new.trained.path), running, data, reading, new.normal)
    verdict = " ".join(filter(None, [verdict, new.verdict]))
    return new._replace(trained=None if gain < -math.log(CLEAR_LOSS) else new.trained, verdict=verdict)


def _reading_as(trained: Trained, reading: ReadOptions) -> Trained:
    """The model is for the asset's own files, and not for the table that it was trained on."""
    model = trained.model
    provenance = {key: value for key, value in model.provenance.items() if key != "reading"}
    if saved := options_to_save(reading, [channel.name for channel in model.program.interface.channels]):
        provenance["reading"] = saved
    (model := replace(model, provenance=provenance)).save(trained.path, trained.assessment.documents)
    return replace(trained, model=model)


def _running() -> tuple[_Model | None, Normal, float]:
    """The model of the last build, its normal, and the end of the data that it was built from."""
    folder = Path(RUNNING) / "model"
    try:
        running, normal = (
            _Model.load(folder),
            json.loads((folder.parent / RECORD).read_bytes()).get("normal", {}),
        )
        end, timing = (
            json.loads((folder / METRICS).read_bytes())["end"],
            running.model.program.interface.timing,
        )
        return running, Normal(**normal), Clock(timing).seconds(end) if timing else math.inf
    except (EdgethermoError, OSError, ValueError, LookupError, TypeError):
        return None, Normal(), math.inf


def _table(frame: pd.DataFrame, history: History, measured: list[str]) -> tuple[pd.DataFrame, ReadOptions]:
    """Rows as `train` takes them. An input that no device measures would be of no use there."""
    assert history.timing is not None
    channels = [c for c in history.channels if not measured or c.name in measured or c.role != "input"]
    times = pd.to_datetime(np.round(frame.index.to_numpy(float) * 1e6).astype(np.int64), unit="us")
    table = frame[[c.name for c in channels]].set_axis(
        (times.tz_localize("UTC") if history.timing.zone else times).rename("time")
    )
    table.attrs[SAMPLES_OF] = channels
    return table, ReadOptions(
        period=format_duration(history.period_s),
        zone=history.timing.zone,
        # The model keeps these, for a device's readings.
        missing=tuple(f"{c.name}={code!r}" for c in channels for code in c.rules.codes),
        units={c.name: c.unit for c in channels if c.unit},
        quantities={c.name: _QUANTITIES[c.quantity] for c in channels if c.quantity in _QUANTITIES},  # type: ignore[misc]
    )


def _explained(interface: Interface) -> set[str]:
    """The alarms on a level whose every temperature is also compared with its estimate."""
    watched = {output.column for output in interface.with_role("estimate", "drift")}
    if interface.with_role("ageing_rate") and watched:
        watched.add("hot_spot")  # It follows from the top oil.
    return {
        str(cause.alarm)
        for cause in interface.with_role("cause")
        if cause.alarm in LEVEL_ALARMS and all(label.rpartition(": ")[0] in watched for label in cause.labels)
    }


def _is_fault(said: pd.DataFrame, running: _Model | None) -> "pd.Series[float]":
    """1 or 0 for each row of a model's alarms and causes.

    Training rejects a sensor's bad readings one by one, but a loose probe's look sound. Heat over a level is
    no fault while alarm_residual is there to tell one, with all its sensors.
    """
    alarms = said.select_dtypes("boolean")
    of_sensors = [name for name in alarms if str(name).startswith("alarm_sensor")]
    explained = [
        *alarms.columns.intersection([*_explained(running.model.program.interface)] if running else [])
    ]
    needed = said.reindex(columns=["alarm_residual", "sensor_cause"])
    can_tell = needed["alarm_residual"].notna() & ~alarms[of_sensors].any(axis=1)
    return (
        alarms.drop(columns=[*of_sensors, *explained]).any(axis=1)
        | (alarms[explained].any(axis=1) & ~can_tell)
        | needed["sensor_cause"].astype("string").str.endswith(LOOSE, na=False)
    ).astype(float)


def _collected_faults(
    collected: Collected, timing: Timing, normal: Normal, running: _Model | None
) -> "pd.Series[float]":
    """At each tick for which the device ran a release of this normal."""
    results = collected.on_ticks("results", timing)
    if normal.since is not None:
        results = results[results["release"].isin(normal.releases)]
    return _is_fault(results, running).groupby(level=0).max()


def _replayed_faults(running: _Model, table: pd.DataFrame, reading: ReadOptions) -> "pd.Series[float]":
    backtest = running.replay(table, reading.model_copy(update={"period": None}))
    said = pd.DataFrame(index=backtest.history.times)
    for output in backtest.program.interface.outputs:
        values = pd.Series(backtest.outputs[output.name], said.index)
        if output.kind == "alarm":
            said[output.name] = (values > 0.5).astype("boolean")
        elif output.role == "cause":
            said[output.name] = values.map(dict(enumerate(output.labels)))
    return _is_fault(said, running).where(said.index > running.fitted_until, 0)


def _faults(alarmed: NDArray[Any], normal: Normal, timing: Timing) -> list[tuple[float, float]]:
    """The stretches around these times, joined with the earlier ones."""
    lead = min(LEAD_TICKS * timing.period_s, LEAD_S)
    faults: list[tuple[float, float]] = []
    for start, end in sorted(
        [*((time - lead, time) for time in alarmed.tolist()), *map(tuple, normal.faults)]
    ):
        if faults and start - faults[-1][1] <= (LULL - 1) * lead:
            start, end = faults[-1][0], max(end, faults.pop()[1])
        faults.append((start, end))
    return faults


def _within(times: NDArray[Any], faults: list[tuple[float, float]]) -> NDArray[np.bool_]:
    starts, ends = np.array(faults, float).reshape(-1, 2).T
    return np.asarray(np.searchsorted(starts, times, "right") > np.searchsorted(ends, times, "left"))


def _split(usable: NDArray[Any], trial: int, rows: int, asked: str) -> str:
    """The test part is the trial. The usable rows before it are shared out as the user's split has it."""
    train_share, seen_share = split_shares(asked)
    seen = len(usable) - trial
    first, second = (100 * usable[at] / rows for at in (int(seen * train_share / seen_share), seen))
    return f"{first:.8f}/{second - first:.8f}/{100 - second:.8f}"


def _trial(new: _Model, old: _Model, table: Data, reading: ReadOptions, normal: Normal) -> tuple[float, str]:
    """The mean logarithm of how many times less the new model errs, on the rows that neither was fitted on.

    It is NaN if no row can tell.
    """
    backtests = [one.replay(table, reading) for one in (new, old)]
    times, errors, rows = backtests[0].history.times, {}, 0
    unseen = (times > max(new.fitted_until, old.fitted_until)) & ~_within(times, normal.faults)
    if not np.array_equal(times, backtests[1].history.times):
        return math.nan, "The running model reads other rows, so there was no trial."
    shared = {goal.name for goal in goals_of(old.model.program.interface)}
    for goal in (goal for goal in goals_of(new.model.program.interface) if goal.name in shared):
        truth = backtests[0].trusted.ahead(goal.column, goal.ticks)
        missed = np.abs([backtest.outputs[goal.name] - truth for backtest in backtests])[:, unseen]
        ours, theirs = np.isfinite(missed).sum(axis=1)
        if ours < ANSWERED * theirs:
            return -math.inf, f"The new model gave {goal.name} for only {ours:,} of {theirs:,} recent rows."
        # A model that leaves a row unanswered is charged the other's error there.
        missed = np.where(np.isnan(missed), np.fmax.reduce(missed), missed)
        if (scored := missed[:, np.isfinite(missed[0])]).size:
            errors[goal.name], rows = scored.mean(axis=1, dtype=float) + 1e-9, max(rows, scored.shape[1])
    if not errors:
        return math.nan, "No recent row could tell the new model from the running one."
    gain = sum(math.log(theirs / ours) for ours, theirs in errors.values()) / len(errors)
    shown = ", ".join(f"{name} {e[0]:.3g} against {e[1]:.3g}" for name, e in [*errors.items()][:4])
    return (
        gain,
        f"The new model did {'better' if gain > 0 else 'no better'} on {rows:,} recent rows: {shown}.",
    )
