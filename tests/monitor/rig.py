"""A monitor around the simulated transformer's own equation, so that no test here waits for a family."""

from dataclasses import dataclass, replace

import numpy as np

from edgethermo.config import TrainOptions
from edgethermo.data import read_history
from edgethermo.filters import smoothed
from edgethermo.monitor.options import MonitorOptions
from edgethermo.monitor.program import build_monitor
from edgethermo.monitor.screening import Screening, check_sensors
from edgethermo.running import Replayed
from edgethermo.simulation import transformer
from edgethermo.task import Fit, Goal
from edgethermo.training.dataset import with_roles
from edgethermo.training.networks import with_networks
from edgethermo_export.build.replay import replay
from edgethermo_export.program import Program
from edgethermo_export.signals import lag

PLATE = {"cooling": "ONAF", "rated_load": 1000, "top_oil_rise": 52, "hot_spot_gradient": 26, "loss_ratio": 6}


def simulated(days=120, **options):
    return read_history(transformer.history(days, **{"dropouts": False, **options}))


def changed(history, column, rows, value):
    """The history with these readings replaced. `column` may be None for all of them."""
    samples = history.samples.copy()
    samples[rows, slice(None) if column is None else history.names.index(column)] = value
    return replace(history, samples=samples)


def screened(history, train_rows, config=None, predict="top_oil", **given):
    options = TrainOptions(predict=predict, **given)
    return check_sensors(with_roles(history, options), train_rows, MonitorOptions.read(config or {}, options))


@dataclass
class Rig:
    program: Program
    screening: Screening
    fits: list

    @property
    def settings(self):
        return {setting.name: setting.default for setting in self.program.interface.settings}

    def run(self, history, **settings):
        interface = self.program.interface
        values = np.array([settings.pop(s.name, s.default) for s in interface.settings], np.float32)
        assert not settings
        rows = replay(self.program, history.inputs(interface.channels), values)
        return Replayed(interface, history, rows).frame().drop(columns="time")


def rig(history, *, forecast=True, virtual=True, limit=None, estimate=None, **config):
    """The first 70 % trains and the next 15 % validates."""
    rows = len(history)
    screening = screened(
        history[: rows * 85 // 100],
        rows * 70 // 100,
        config,
        load=["load"],
        ambient="ambient",
        limit=limit,
        virtual=virtual,
    )
    oil, load, ambient = (screening.signals[name] for name in ("top_oil", "load", "ambient"))
    fits = []
    if forecast:
        goals = [Goal(f"top_oil+{ticks}h", "top_oil", ticks) for ticks in (1, 6)]
        fits.append(Fit({goal: oil + lag(oil, 24 - goal.ticks) - lag(oil, 24) for goal in goals}))
    if virtual:
        said = estimate(load, ambient) if estimate else true_estimate(load, ambient, history.timing.period_s)
        fits.append(Fit({Goal("top_oil_estimate", "top_oil", 0): said}, memory=4))
    return around(screening, fits)


def true_estimate(load, ambient, period_s):
    return smoothed(ambient + 52 * ((1 + 6e-6 * load * load) / 7) ** 0.8, 4500 / period_s)


def around(screening, fits):
    screening, networks = with_networks(screening)
    return Rig(build_monitor(screening, networks, fits).program, screening, fits)
