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

from edgethermo.data import Data, ReadOptions, match_column
from edgethermo.data.durations import DAY_S, format_duration
from edgethermo.data.history import History
from edgethermo.data.sampling import SAMPLES_OF
from edgethermo.data.saved import options_to_save
from edgethermo.fleet.build.faults import Normal, collected_faults, fault_stretches, replayed_faults, within
from edgethermo.fleet.build.folder import RECORD, Trial
from edgethermo.fleet.build.saved_model import SavedModel
from edgethermo.fleet.build.trial import compare
from edgethermo.fleet.collect.collected import Collected
from edgethermo.fleet.file import AssetConfig
from edgethermo.fleet.jobs.job import COLLECTED, RUNNING
from edgethermo.fleet.repairs import normal_from
from edgethermo.report.record import METRICS
from edgethermo.training import train
from edgethermo.training.configuration import Configuration, configure
from edgethermo.training.dataset import read_dataset, split_shares
from edgethermo.training.recipe import OWN_KEYS, RECIPE, Recipe
from edgethermo.training.saving import Trained
from edgethermo_runtime.errors import BadInput, EdgethermoError
from edgethermo_runtime.interface import TEMPERATURE, TEMPERATURE_DIFFERENCE
from edgethermo_runtime.stepping.clock import Clock

LEAST_TICKS, LEAST_S = 1000, 7 * DAY_S
"""A new normal needs the shorter of these."""
TRIAL_SHARE, TRIAL_S, LEAST_TRIAL_TICKS = 0.15, 30 * DAY_S, 48
"""The trial takes this share of the usable rows, up to this long, so that little is kept from the fit."""
CLEAR_LOSS = 1.25
"""Times the running model's error."""

_QUANTITIES = {TEMPERATURE: "temperature", TEMPERATURE_DIFFERENCE: "difference"}


class Retrained(NamedTuple):
    trained: Trained | None
    """None if the running model stays."""
    verdict: str | None = None
    normal: Normal = Normal()


def retrain(asset: AssetConfig, demand: Trial) -> Retrained:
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
    table, reading = _table(frame, history, [] if asked.like else measured)
    is_same_normal = since == normal.since
    normal = normal if is_same_normal else Normal(since)
    alarmed = collected_faults(collected, timing, normal, running).reindex(frame.index)
    if running and is_same_normal:
        # Where the device has not said, a replay gives what it would have said.
        with suppress(BadInput):
            alarmed = alarmed.fillna(replayed_faults(running, table, reading))
    normal = normal._replace(faults=fault_stretches(frame.index[alarmed == 1].to_numpy(), normal, timing))
    times = frame.index.to_numpy(float)
    healthy = ~within(times, normal.faults)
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
        # Every key is stated, so that none comes from the model that it is like.
        "data": ReadOptions().model_dump(),
        "input": [name for name in asked.options.input if match_column(name, history.names) in table],
        "sensors": config.get("sensors", {}) | {"exclude": [*asked.monitor.sensors.exclude, *exclude]},
        "split": _split(usable, trial, len(frame), asked.options.split),
    }
    trained = _as_asked(train(table, output="model", config=config, reading=reading), asked)
    left_out = f" {np.sum(~healthy):,} rows in or near an alarm were left out." if exclude else ""
    if not rival:
        new = Retrained(trained, left_out.strip() or None, normal)
        return _matched(new, running if demand == "must match" else None, table, reading)
    gain, verdict = compare(SavedModel.load(trained.path), rival, table, reading, normal)
    # Only a family that learns nothing can tie, and its new model has the newer sensor checks.
    return Retrained(trained if gain >= 0 else None, verdict + left_out, normal)


def _matched(new: Retrained, running: SavedModel | None, data: Data, reading: ReadOptions) -> Retrained:
    """A model of other settings or another version is wanted, so only a clear loss keeps the running one."""
    if not (running and new.trained):
        return new
    gain, verdict = math.nan, "The running model has other ticks or channels, so there was no trial."
    if running.model.program.interface.timing == new.trained.model.program.interface.timing:
        with suppress(BadInput):
            gain, verdict = compare(SavedModel.load(new.trained.path), running, data, reading, new.normal)
    verdict = " ".join(filter(None, [verdict, new.verdict]))
    return new._replace(trained=None if gain < -math.log(CLEAR_LOSS) else new.trained, verdict=verdict)


def _as_asked(trained: Trained, asked: Configuration) -> Trained:
    """The model and its recipe are for assets' own files, and not for the table that it was trained on."""
    model, recipe = trained.model, Recipe.read(trained.path)
    provenance = {key: value for key, value in model.provenance.items() if key != "reading"}
    if saved := options_to_save(
        asked.reading, [channel.name for channel in model.program.interface.channels]
    ):
        provenance["reading"] = saved
    del recipe.config["split"]
    recipe.config |= asked.options.model_dump(include={"split"}, exclude_defaults=True)
    recipe.config["data"] = asked.reading.model_dump(exclude=OWN_KEYS["data"], exclude_unset=True)
    model = replace(model, provenance=provenance)
    model.save(trained.path, trained.assessment.documents | {RECIPE: recipe.model_dump_json(indent=1)})
    return replace(trained, model=model)


def _running() -> tuple[SavedModel | None, Normal, float]:
    """The model of the last build, its normal, and the end of the data that it was built from."""
    folder = Path(RUNNING) / "model"
    try:
        running = SavedModel.load(folder)
        normal = json.loads((folder.parent / RECORD).read_bytes()).get("normal", {})
        end = json.loads((folder / METRICS).read_bytes())["end"]
        timing = running.model.program.interface.timing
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


def _split(usable: NDArray[Any], trial: int, rows: int, asked: str) -> str:
    """The test part is the trial. The usable rows before it are shared out as the user's split has it."""
    train_share, seen_share = split_shares(asked)
    seen = len(usable) - trial
    first, second = (100 * usable[at] / rows for at in (int(seen * train_share / seen_share), seen))
    return f"{first:.8f}/{second - first:.8f}/{100 - second:.8f}"
