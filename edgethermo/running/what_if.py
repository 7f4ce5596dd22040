"""What a proposed load would do: the temperatures, the time to each limit, and the life spent."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from edgethermo.config import Config, reading_of
from edgethermo.data import Data, ReadOptions, read_history
from edgethermo.data.durations import parse_duration
from edgethermo.data.history import History
from edgethermo.data.sampling import read_series
from edgethermo.data.time.stamps import SECOND
from edgethermo.report.record import TrainingRecord, read_record
from edgethermo.report.scenario import continued
from edgethermo.running import Replayed, setting_values
from edgethermo.thermal.network import Doubles
from edgethermo_export.atomic import atomic_folder, require_apart
from edgethermo_export.build.replay import replay
from edgethermo_export.program import Program
from edgethermo_export.program.model import Model
from edgethermo_export.signals import where
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Interface, Rules
from edgethermo_runtime.stepping.clock import SLACK_S
from edgethermo_runtime.stepping.plan import value_at
from edgethermo_runtime.stepping.rows import text_cell

TABLE, PICTURE = "what-if.csv", "what-if.png"
MAX_TICKS = 100_000


@dataclass(frozen=True)
class WhatIf:
    rows: pd.DataFrame
    """A row for each proposed tick: `time`, the load, the temperatures and, with a nameplate, `life_used`."""
    peaks: dict[str, float]
    minutes_to: dict[str, float | None]
    """To the last tick under each level, such as "top_oil limit 95". None if that is not reached."""
    period_s: float
    life_spent_h: float | None
    """None without a nameplate."""
    cautions: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"{name} peaks at {peak:.1f}." for name, peak in self.peaks.items()]
        for name, minutes in self.minutes_to.items():
            when = "" if minutes is None else f"after {minutes:g} to {minutes + self.period_s / 60:g} min"
            lines.append(f"{name}: {f'reached {when}' if when else 'not reached'}.")
        if self.life_spent_h is not None:
            lines.append(f"It spends {self.life_spent_h:,.1f} h of insulation life.")
        return "\n".join([*lines, *self.cautions])


def what_if(
    model: str | PathLike[str],
    history: Data,
    *,
    load: float | None = None,
    duration: str | None = None,
    plan: "Data | None" = None,
    output: str | PathLike[str] | None = None,
    settings: Mapping[str, float] | None = None,
    config: Config | None = None,
    reading: ReadOptions | None = None,
) -> WhatIf:
    """Goes on from the end of `history` with a steady `load` for a `duration`, or with a `plan`.

    A plan is a table of times and any of the model's inputs, each of which runs straight from one row to
    the next. An input that is not proposed repeats its last day.
    `output` is a folder for a table and a plot.
    """
    if (load is None) == (plan is None) or (load is None) != (duration is None):
        raise BadInput("Propose either a steady --load with --for DURATION, or a --plan.")
    require_apart(output, model)
    loaded = Model.load(Path(model))
    interface = loaded.program.interface
    training = read_record(Path(model), interface)[0]
    if not (training.loaded and interface.timing):
        raise BadInput(f"{model} has no thermal network to work a load out with. Train it again with --load.")
    levels = setting_values(interface, settings or {})
    options = reading_of(config, reading).for_model(loaded.provenance)
    measured = tuple(channel for channel in interface.channels if channel.role != "plan")
    past = read_history(history, options, like=interface._replace(channels=measured))
    past = replace(past[past.starts[-1] :], runs=())
    sensors = training.sensors(past, interface)
    past = replace(past, samples=past.trace(where(sensors.jumps.followed, sensors.raw, math.nan)))
    phases = list(training.loaded[0].wiring.load)
    if plan is None:
        ticks = _within_limit(math.ceil(parse_duration(str(duration)) / interface.timing.period_s - 1e-9))
        given = dict.fromkeys(phases, np.full(ticks, load, float))
    else:
        given = _planned(plan, options, interface, past)
    ticks = len(next(iter(given.values())))
    for channel in interface.channels:
        if (
            channel.name in given
            and not (channel.rules.low <= given[channel.name]).all()
            & (given[channel.name] <= channel.rules.high).all()
        ):
            raise BadInput(
                f"The proposed {channel.name!r} is beyond anything that it can read. Check its unit."
            )

    whole = continued(past, interface.timing, ticks, given, training.loaded)
    answers = _answers(loaded.program, whole, levels)
    temperatures = {
        name: whole.column(name) if name in whole.names else answers[f"{name}_estimate"]
        for network in training.loaded
        for name in network.columns
    }
    temperatures |= {output.name: answers[output.name] for output in interface.with_role("hot_spot")}
    lives = {output.name: answers[output.name] for output in interface.with_role("life_used")}
    table = pd.DataFrame(
        {"time": answers.time, **{name: whole.column(name) for name in phases}, **temperatures, **lives}
    )

    limits = [(name, words, levels[key]) for name, words, key in training.levels if name in temperatures]
    rows, since = table[-ticks:].reset_index(drop=True), table[-ticks - 1 :]
    result = WhatIf(
        rows,
        {name: float(rows[name].max()) for name in temperatures},
        {
            f"{name} {words} {level:g}": _minutes_to(
                since[name].to_numpy(float), level, interface.timing.period_s
            )
            for name, words, level in limits
        },
        interface.timing.period_s,
        next(
            (
                float(rows[name].iloc[-1] - np.fmax.reduce(table[name][:-ticks].to_numpy(), initial=0))
                for name in lives
            ),
            None,
        ),
        _cautions(training, rows[phases].abs().to_numpy()),
    )
    if output is not None:
        # matplotlib takes a fifth of a second to import.
        from edgethermo.report.plots import plot_proposal

        with atomic_folder(Path(output), TABLE) as draft:
            header = ",".join(map(text_cell, rows.columns))
            cells = rows.assign(time=rows.time.map(pd.Timestamp.isoformat)).to_csv(
                index=False, header=False, float_format="%.6g"
            )
            (draft / TABLE).write_text(f"{header}\n{cells}", encoding="utf-8")
            figure = plot_proposal(table[-2 * ticks - 1 :], ticks, phases, [*temperatures], limits)
            figure.savefig(draft / PICTURE)
    return result


def _answers(program: Program, whole: History, settings: Mapping[str, float]) -> pd.DataFrame:
    """`time`, and the program's outputs if the network leaves anything to them. Compiling takes a while."""
    interface = program.interface
    if interface.with_role("hot_spot") or any(
        output.column not in whole.names for output in interface.with_role("estimate")
    ):
        values = np.array([*settings.values()], np.float32)
        return Replayed(interface, whole, replay(program, whole.inputs(interface.channels), values)).frame()
    return Replayed(interface._replace(outputs=()), whole, np.empty((len(whole), 0), np.float32)).frame()


def _planned(plan: Data, options: ReadOptions, interface: Interface, past: History) -> dict[str, Doubles]:
    """Each proposed channel at every tick after the history, as a device would read the plan.

    Outside its own points, a channel stays as it was.
    """
    inputs = [
        c._replace(optional=True, rules=Rules())
        for c in interface.channels
        if c.role not in ("predicted", "start", "plan")
    ]
    proposed = read_series(plan, options, Interface(tuple(inputs), (), timing=interface.timing))
    points = {
        one.name: (one.times[known] / SECOND, one.values[known])
        for one in proposed
        if (known := np.isfinite(one.values)).any()
    }
    end = max((times[-1] for times, _ in points.values()), default=-math.inf)
    if not end - past.times[-1] >= past.period_s - SLACK_S:
        raise BadInput("The plan ends before the history does. Give it later times, or an earlier --end.")
    ticks = _within_limit(int((end - past.times[-1] + SLACK_S) // past.period_s))
    ahead = past.times[-1] + past.period_s * np.arange(1, ticks + 1)
    given = {}
    for name in points.keys() & past.names:
        times, values = (part.tolist() for part in points[name])
        planned = [value_at([times, values], time) for time in ahead.tolist()]
        given[name] = pd.Series([*past.column(name), *planned], dtype=float).ffill().to_numpy()[-ticks:]
    return given


def _within_limit(ticks: int) -> int:
    if ticks > MAX_TICKS:
        raise BadInput(
            f"The proposal reaches {ticks:,} ticks past the history, and the most is {MAX_TICKS:,}."
        )
    return ticks


def _minutes_to(values: Doubles, level: float, period_s: float) -> float | None:
    """`values` start at the last tick of the history. The crossing may come early in its tick."""
    over = np.flatnonzero(values > level)
    return max(int(over[0]) - 1, 0) * period_s / 60 if over.size else None


def _cautions(training: TrainingRecord, loads: Doubles) -> tuple[str, ...]:
    highest = training.loaded[0].highest_load
    if not training.moments:
        return ("These figures rest on the nameplate alone.",)
    if loads.max() > highest:
        return (f"Training saw no load above {highest:.4g}, so no measurement has checked these figures.",)
    return ()
