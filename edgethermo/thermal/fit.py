"""The one fit of a network: its structure and rates, where it starts, and what the load heats besides."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
import scipy
from numpy.typing import NDArray

from edgethermo.data.names import match_column
from edgethermo.thermal import solver
from edgethermo.thermal.evidence import Evidence
from edgethermo.thermal.iec60076 import Constants, Form
from edgethermo.thermal.network import AMBIENT, LOAD, Doubles, Network, Start
from edgethermo.thermal.options import ThermalOptions
from edgethermo.thermal.search import GAIN, MIN_ROWS, SEARCH_ROWS, Search, heated
from edgethermo.thermal.solver import Mask, Solution, Stretches, Unknowns

# Neighbouring rows of a longer history say nearly the same.
FINAL_ROWS = 100_000
# A history must last this many of its slowest time constant to show any more than that one.
SETTLED = 2
TOO_SHORT = "The history is too short to show where the heat settles, so the network is a simple one."
STEADY_LOAD = "The load hardly varied, so the network is a simple one, with losses that grow as its square."


@dataclass(frozen=True, eq=False)
class Fitted:
    network: Network
    values: Mapping[str, Doubles]
    """Each column's estimate at each row of training and validation, from the starts that were measured."""
    remark: str | None = None
    """Why it is simpler than it might be."""
    constants: Mapping[str, Any] = field(default_factory=dict)
    """For the standard's equation, its form and its constants."""
    refits: "Refits | None" = None


def fit_network(
    evidence: Evidence, columns: Sequence[str], options: ThermalOptions, estimates: bool, on_bench: bool
) -> Fitted | None:
    """None if too few rows have the columns together with what drives them.

    Unless it `estimates`, it only looks ahead, and reads nothing that is itself an effect of the load.
    A history that is not `on_bench` is of an asset in service, so a device may start at any of its rows.
    """
    wiring = evidence.wiring
    others = [name for name in evidence.trusted.with_role("input") if name in wiring.scales]
    if not estimates:
        others = [name for name in others if name not in wiring.sources and not heated(evidence, name)]
    pairs = [[match_column(typed, evidence.trusted.names) for typed in pair] for pair in options.touching]
    touching = {frozenset(AMBIENT if name == wiring.ambient else name for name in pair) for pair in pairs}
    search = Search(evidence, columns, () if options.is_standard else others, touching)
    if not search.has_rows:
        return None
    if options.is_standard:
        problem, constants = _standard(search, options, get_args(Form), (False, True))
        remark = None
    else:
        best, remark = _searched(search, options.hidden)
        problem, constants = solver.every_rate(_with_hidden_starts(best, search.data), search.slowest_s), {}
    network = problem.network
    if not (network.channels and any(term.factors or term.toward != AMBIENT for term in network.terms)):
        return None
    fitted = _finished(evidence, problem, search.data, constants, on_bench)
    network = _with_followers(replace(fitted.network, quick=fitted.network.quick_nodes()), search)
    return replace(fitted, network=network, remark=remark)


def fit_like(
    evidence: Evidence, like: Network, constants: Mapping[str, Any], options: ThermalOptions, on_bench: bool
) -> Fitted | None:
    """Another asset's network, with this one's numbers. `constants` are those of its `Fitted`."""

    def refitted(nodes: Mapping[str, str]) -> tuple[Unknowns, Stretches] | None:
        terms = tuple(term for term in like.terms if term.node in nodes)
        network = replace(like, wiring=evidence.wiring, nodes=nodes, terms=terms, followers=())
        data = evidence.stretches(network.columns, network.channels, SEARCH_ROWS / len(nodes) ** 0.5)
        if any(np.isfinite(own).sum() < MIN_ROWS for own in data.readings.values()):
            return None
        problem = solver.every_rate(network, Search(evidence, network.columns).slowest_s)
        return problem._replace(numbers=solver.descend(problem, data, data.rows >= 0, 30).numbers), data

    own, *followers = map(refitted, [like.nodes, *({name: name} for name in like.followers)])
    if own is None or None in followers:
        return None
    (problem, data), facts = own, dict[str, Any]()
    if constants:
        lags = constants["sensor_lag_minutes"] > 0
        problem, facts = _standard(Search(evidence, like.columns), options, [constants["form"]], [lags])
    fitted = _finished(evidence, problem, data, facts, on_bench, like.starts)
    terms = [term for each in followers[::-1] if each for term in each[0].network.terms]
    network = replace(
        fitted.network, terms=(*terms, *fitted.network.terms), followers=like.followers, quick=like.quick
    )
    return replace(fitted, network=network)


def _finished(
    evidence: Evidence,
    problem: Unknowns,
    sample: Stretches,
    constants: dict[str, Any],
    on_bench: bool,
    like: Mapping[str, Start] | None = None,
) -> Fitted:
    """A structure that was found on a `sample` of the rows, fitted on them all, and with its starts."""
    columns, channels = problem.network.columns, problem.network.channels
    data = evidence.stretches(columns, channels, FINAL_ROWS / len(columns) ** 0.25)
    final = solver.descend(problem, data, data.rows >= 0, rounds=8)
    if constants:
        constants |= dict(zip(constants.pop("free"), final.numbers.tolist(), strict=False))
    whole = evidence.stretches(columns, channels)
    starts = {**final.network.starts, **_starts(evidence, final.network, whole, on_bench, like or {})}
    network = replace(final.network, starts=starts, highest_load=_highest_load(evidence))
    values = _estimates(network, whole, len(evidence.trusted))
    refits = Refits(problem._replace(numbers=final.numbers), sample, whole, values)
    return Fitted(network, values, None, constants, refits)


def _searched(search: Search, hidden: bool) -> tuple[Solution, str | None]:
    simplest = search.simplest()
    has_load = bool(simplest.network.wiring.load)
    if has_load and not search.load_varies:
        return search.grown(simplest, hidden, curves=False), STEADY_LOAD
    starts = [simplest]
    if has_load and len(search.columns) == 1 and not search.speeds:
        starts.append(search.simplest(law=True))
    longest_s = len(search.training) * search.data.ticks * simplest.network.period_s / SETTLED
    if simplest.network.time_constants()[0] > longest_s:
        # It may be slow only for want of the right law, or of a thermometer's lag, which shows at once.
        plain = search.best(search.grown(start, hidden, masses=False, curves=False) for start in starts)
        if plain.network.time_constants()[0] > longest_s:
            return plain, TOO_SHORT
    return search.best(search.grown(start, hidden) for start in starts), None


def _standard(
    search: Search, options: ThermalOptions, forms: Sequence[Form], lagging: Sequence[bool]
) -> tuple[Unknowns, dict[str, Any]]:
    """In whichever form validates better, and with a lagging thermometer if that is clearly better."""
    (column,), wiring, period_s = search.columns, search.evidence.wiring, search.evidence.trusted.period_s
    coolest, hottest = np.nanquantile(search.data.readings[column] - search.data.drive[AMBIENT], [0.01, 0.99])
    tick, slowest = period_s / 60, search.slowest_s / 60
    likely = float(np.clip(search.simplest().network.time_constants()[0] / 60, tick / 10, slowest))
    room = 0 if wiring.ambient else wiring.room

    def tried(form: Form, lags: bool) -> tuple[float, Unknowns, dict[str, Any]]:
        ranges = {
            "rated_rise": (hottest - coolest + 0.1, 0, math.inf),
            "loss_ratio": (6, 0.5, 1000),
            "exponent": (0.8, 0.5, 1.0) if form == "top-oil" else (1.6, 0.8, 2.2),
            "time_constant_minutes": (likely, tick / 20, slowest),
            "sensor_lag_minutes": (likely / 4, tick / 20, slowest / 4 + tick),
            "offset": (room, room - 100, room + 100),
        }
        unused = {"loss_ratio": 1.0} if form == "switchgear" else {}
        fixed = unused | ({} if lags else {"sensor_lag_minutes": 0.0}) | options.constants
        free = [name for name in ranges if name not in fixed]
        fans = [(0.1, 0, 0.9 / len(search.fans)) for _ in search.fans]
        table = np.array([*(ranges[name] for name in free), *fans], float).reshape(-1, 3).T

        def decode(numbers: Doubles) -> Network:
            own = Constants(**fixed, **dict(zip(free, numbers.tolist(), strict=False)))
            shares = dict(zip(search.fans, numbers[len(free) :].tolist(), strict=True))
            return own.network(form, column, wiring, period_s, shares)

        solution = solver.descend(Unknowns(decode, table[0], table[1:]), search.data, search.training, 30)
        facts = {"form": form, "rated_load": wiring.rated_load, **fixed, "free": free}
        error = search.error(solution) * (1 + GAIN * lags)
        return error, Unknowns(decode, solution.numbers, table[1:]), facts

    forms = [options.form] if options.form else forms
    return min((tried(form, lags) for form in forms for lags in lagging), key=lambda each: each[0])[1:]


def _mix(target: Doubles, parts: Mapping[str, Doubles]) -> dict[str, float]:
    """The weighted mean of the parts that is nearest to the target."""
    table = np.column_stack(np.broadcast_arrays(*parts.values(), target))
    table = table[np.isfinite(table).all(axis=1)]
    apart = (table[:, :-1] - table[:, -1:]) / max(len(table), 1) ** 0.5
    weights = scipy.optimize.nnls(
        np.vstack([apart, np.full(len(parts), 1e3)]), np.append(np.zeros(len(apart)), 1e3)
    )[0]
    weights = np.where(weights < 0.02, 0, weights)
    return {name: float(own / weights.sum()) for name, own in zip(parts, weights, strict=True) if own}


def _with_hidden_starts(solution: Solution, data: Stretches) -> Network:
    """A hidden node starts as it usually stands between the columns and the boundaries."""
    network = solution.network
    own = dict(zip(network.nodes, solution.temperatures.T, strict=True))
    parts = {name: own[name] for name in network.columns} | {
        name: data.drive[name] for name in network.boundaries
    }
    starts = {node: Start(_mix(own[node], parts)) for node in network.nodes if node not in network.columns}
    return replace(network, starts=starts)


def _starts(
    evidence: Evidence, network: Network, data: Stretches, on_bench: bool, like: Mapping[str, Start]
) -> dict[str, Start]:
    """A row's load acts in the tick before it, so a start is what the column read a tick earlier."""
    changes = replace(network, quick=network.quick_nodes()).changes(
        data.drive, dict(zip(network.nodes, solver.simulate(network, data).T, strict=True))
    )
    runs = evidence.trusted.run_of_row[data.rows]
    parts = {name: np.broadcast_to(data.drive[name], runs.shape) for name in network.boundaries}
    return {
        name: _start(data.readings[name] - changes[name], parts, runs, on_bench, like.get(name))
        for name in network.columns
    }


def _start(
    readings: Doubles,
    parts: Mapping[str, Doubles],
    runs: NDArray[np.intp],
    on_bench: bool,
    like: Start | None,
) -> Start:
    """From the boundary that the coldest starts were nearest to, plus the least rise that was ever seen."""
    known = np.flatnonzero(np.isfinite(readings))
    first = known[np.unique(runs[known], return_index=True)[1]]

    def rises(weights: Mapping[str, float]) -> Doubles:
        return np.asarray(readings - sum(share * parts[name] for name, share in weights.items()))

    cold = np.argsort(np.min([np.abs(readings - own)[first] for own in parts.values()], axis=0))
    cold = first[cold[: len(cold) // 2 + 1]]
    choices = [{name: 1.0} for name in parts]
    if len(cold) >= 4:
        choices.append(_mix(readings[cold], {name: own[cold] for name, own in parts.items()}))
    weights = (
        like.weights
        if like
        else min(choices, key=lambda each: np.abs(rises(each)[cold]).mean() + 0.02 * len(each))
    )
    rise = float(np.clip(0, np.nanmin(rises(weights)), np.nanmax(rises(weights))))
    seen = rises(weights)[first if on_bench else known] - rise
    return Start(weights, rise, max(-float(seen.min()), 0), max(float(seen.max()), 0))


def _highest_load(evidence: Evidence) -> float:
    """Most models are refitted on the validation rows, but not all of them."""
    wiring, trusted = evidence.wiring, evidence.trusted
    drive = wiring.drive({name: trusted.column(name) for name in wiring.load})
    loads = np.nan_to_num(np.abs(drive.get(LOAD, np.zeros(len(trusted))))) * wiring.rated_load
    return float(min(loads.max(), 1.08 * loads[: evidence.train_rows].max() or math.inf))


def _with_followers(network: Network, search: Search) -> Network:
    """A boundary that the load heats, such as a cell's surface, gets an equation of its own."""
    for name in (name for name in network.boundaries if name != AMBIENT):
        if own := search.heated(name):
            terms = (*own.terms, *network.terms)
            network = replace(network, terms=terms, followers=(*network.followers, name))
    return network


def _estimates(network: Network, whole: Stretches, length: int) -> dict[str, Doubles]:
    values = np.full((len(network.nodes), length), math.nan)
    values[:, whole.rows] = solver.simulate(network, whole).T
    return {node: own for node, own in zip(network.nodes, values, strict=True) if node in network.columns}


class Refits:
    """What a network would have said had it been fitted on fewer rows, for judging it on the others."""

    def __init__(
        self, problem: Unknowns, data: Stretches, whole: Stretches, values: Mapping[str, Doubles]
    ) -> None:
        """`data` is what it is refitted on, and may have merged rows. `whole` has every row."""
        self._problem, self._data, self._whole, self._values = problem, data, whole, values
        self._length = len(next(iter(values.values())))
        self._done: dict[bytes, Mapping[str, Doubles]] = {}
        self._lock = threading.Lock()

    def on(self, counted: Mask) -> Mapping[str, Doubles]:
        """Each column's estimate at every row, by a fit on the `counted` rows."""
        rows = counted[self._data.rows]
        with self._lock:
            if (key := rows.tobytes()) not in self._done:
                start, overall = self._overall
                own = _estimates(
                    solver.descend(start, self._data, rows, 4).network, self._whole, self._length
                )
                # A fit on merged rows is not quite the final one, so only its change counts.
                self._done[key] = {
                    name: said + own[name] - overall[name] for name, said in self._values.items()
                }
            return self._done[key]

    @cached_property
    def _overall(self) -> tuple[Unknowns, Mapping[str, Doubles]]:
        solution = solver.descend(self._problem, self._data, self._data.rows >= 0, 8)
        estimates = _estimates(solution.network, self._whole, self._length)
        return self._problem._replace(numbers=solution.numbers), estimates
