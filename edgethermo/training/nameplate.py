"""A monitor for a transformer that has no history yet, from its nameplate alone."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgethermo.data.durations import parse_duration
from edgethermo.data.history import History
from edgethermo.monitor.limits import Limits, learn_limits
from edgethermo.monitor.program import build_monitor
from edgethermo.monitor.screening import check_sensors, learn_sensors
from edgethermo.task import Fit
from edgethermo.thermal.fit import Fitted
from edgethermo.thermal.network import AMBIENT, Start
from edgethermo.thermal.solver import follow, settled_rise
from edgethermo.training.agreement import require_agreement
from edgethermo.training.budget import excess_over
from edgethermo.training.configuration import Configuration
from edgethermo.training.dataset import Dataset, goals_for, plan_channels, with_roles
from edgethermo.training.networks import running
from edgethermo.training.saving import Trained, save
from edgethermo_export.signals import fill
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.interface import FAR, TEMPERATURE, Channel, Timing
from edgethermo_runtime.stepping.clock import find_zone

# In °C. These stand in for the range of a history.
AIR, TOP_OIL = (-30, 45), (-30, 115)


def from_nameplate(folder: Path, asked: Configuration) -> Trained:
    """Nothing is learnt, so there are no intervals and no scores. The top oil's thermometer is optional."""
    options, plate, reading = asked.options, asked.monitor.nameplate, asked.reading
    if not (plate and reading.period and len(options.predict) == 1):
        raise BadInput(
            "Give a history to train on. A transformer that has none needs a --config with a [nameplate], "
            "a --period, and names for its --load, its --ambient and the top oil to --predict."
        )
    if (
        options.model != ("auto",)
        or options.input
        or options.phase
        or options.cooling
        or options.speed
        or options.sensorless
    ):
        raise BadInput(
            "--model, --input, --phase, --cooling, --speed and --sensorless learn from a history, "
            "and there is none."
        )
    (oil,) = options.predict
    ranges = {oil: TOP_OIL, **dict.fromkeys(options.load, (0, plate.load_limit * plate.rated_load))}
    ranges |= dict.fromkeys(filter(None, [options.ambient]), AIR)
    channels = [
        Channel(name, reading.units.get(name))
        if name in options.load
        else Channel(name, "°C", quantity=TEMPERATURE)
        for name in ranges
    ]
    if reading.zone:
        find_zone(reading.zone)
    timing = Timing(parse_duration(reading.period), zone=reading.zone)
    history = with_roles(History.of(channels, np.empty((0, len(channels))), timing), options)
    goals = goals_for(
        [oil], {text.strip(): parse_duration(text) for text in options.horizon}, timing.period_s, True
    )
    history = replace(history, plans=plan_channels(history, options.planned, goals))

    if plate.top_oil is None:
        plate = plate.model_copy(update={"top_oil": oil})
    monitoring = asked.monitor._replace(nameplate=plate)
    known = {name: _limits(*ends, temperature=name not in options.load) for name, ends in ranges.items()}
    screening = check_sensors(history, 0, monitoring, learn_sensors(history, monitoring, known))
    require_agreement(plate, history, oil, None)
    # It is in service, so it starts about as warm as at half its load.
    network = plate.network(oil, history)
    idle, half, full = (settled_rise(network, oil, share * plate.rated_load) for share in (0, 0.5, 1))
    start = Start({AMBIENT: 1.0}, half, half - idle, full - half)
    network = replace(network, starts={oil: start}, highest_load=plate.rated_load)
    estimator = running(screening, Fitted(network, {}))
    estimate = estimator.estimate(oil)
    now = fill(screening.sensors.pick(screening.sensors.bridged, [oil])[0], estimate)
    answers = {
        goal: now + estimator.heating(oil, goal.ticks, screening.plans)[0] if goal.ticks else estimate
        for goal in goals
    }
    fits = [Fit(answers)]
    monitor = build_monitor(screening, {oil: estimator}, fits)
    if excess := excess_over(options.target, monitor.program):
        raise CheckFailed(f"{excess} Ask for fewer horizons.")

    # A day's swing of load and weather, for the golden trace to resemble.
    wave = np.sin(np.arange(2000) * 2 * np.pi / max(86400 / timing.period_s, 24))
    made_up = dict.fromkeys(options.load, plate.rated_load * (0.7 + 0.3 * wave)) | {
        str(options.ambient): 15 + 8 * wave
    }
    made_up |= follow(network, made_up)
    examples = History.of(history.channels, np.column_stack([made_up[name] for name in ranges]), timing)
    samples = examples.inputs(monitor.program.interface.channels)[:, 1:]
    return save(
        folder,
        monitor,
        Dataset(history, screening, goals),
        fits,
        reading,
        {"family": "nameplate"},
        examples=samples,
    )


def _limits(low: float, high: float, temperature: bool) -> Limits:
    """As if the channel had swept this range. With no history of its habits, it is never called frozen."""
    swept = learn_limits(np.linspace(low, high, 100, dtype=np.float32), None, temperature=temperature)
    return replace(swept, dropout=FAR, jump=swept.jump if temperature else high / 4)
