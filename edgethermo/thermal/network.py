"""A lumped thermal network: temperatures that losses raise, and that links draw towards one another.

Its formulas take signals or arrays alike, so a fit uses the formula that ships.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from operator import add, mul
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgethermo_export import signals
from edgethermo_export.signals import Signal, parameter

Doubles: TypeAlias = NDArray[np.float64]
Values: TypeAlias = Mapping[str, Any]
"""Signals, arrays or numbers, by the name of a node, a boundary or a source."""

Shape: TypeAlias = Literal[
    "line", "size", "square", "root", "above", "step", "below", "idle", "law", "rise", "copper", "convection"
]

LOAD, AMBIENT = "(load)", "(ambient)"
"""All phases of the load together, and the ambient, whether it is measured or fixed."""
# Copper's resistance stops counting at this many times its cold value, so that no load can run away.
MOST_RESISTANCE = 2.5


def sqrt(value: Any) -> Any:
    return signals.sqrt(value) if isinstance(value, Signal) else np.sqrt(value)


def at_least(value: Any, least: float) -> Any:
    return signals.maximum(value, least) if isinstance(value, Signal) else np.maximum(value, least)


def at_most(value: Any, most: float) -> Any:
    return signals.minimum(value, most) if isinstance(value, Signal) else np.minimum(value, most)


def summed(values: Iterable[Any]) -> Any:
    """`sum`, without a needless zero in the program."""
    parts = [*values]
    return reduce(add, parts) if parts else 0.0


class Factor(NamedTuple):
    """A curve of one source or boundary, or of the node's own temperature. A link's is never negative."""

    shape: Shape
    source: str = LOAD
    numbers: tuple[float, ...] = ()

    @property
    def is_thermal(self) -> bool:
        """Whether it follows the node's own temperature."""
        return self.shape in ("copper", "convection")

    @property
    def is_draught(self) -> bool:
        """Whether it grows from zero with a speed or a fan, in a link."""
        return self.shape in ("size", "root")

    def value(self, drive: Values, own: Any = None) -> Any:
        given = drive[self.source]
        match self.shape, self.numbers:
            case "line", _:
                return given
            case "size", _:
                return abs(given)
            case "square", _:
                return given * given
            case "root", _:
                return sqrt(abs(given))
            case "above", (knot,):
                return at_least(abs(given) - knot, 0)
            case "step", (knot, width):
                return at_most(at_least(abs(given) - knot, 0), width)
            case "below", (knot,):
                return at_least(knot - abs(given), 0)
            case "idle", (knot, least):
                return at_least(knot - abs(given), least)
            case "law", (idle, exponent):
                return (given * given * (1 - idle) + (idle + 1e-12)) ** exponent
            case "rise", _:
                return given - drive[AMBIENT]
            case "copper", (at_zero, per_degree):
                return at_most(own * per_degree + at_zero, MOST_RESISTANCE)
            case "convection", (usual_rise,):
                # Still air carries a little heat too.
                return sqrt(sqrt(abs(own - given) * (1 / usual_rise) + 0.01))
        raise ValueError(f"{self} is no curve.")


class Term(NamedTuple):
    """A loss, in degrees a tick, or a link `toward` a node or a boundary, as a share of their difference.

    Either is its `rate` times its factors.
    """

    node: str
    toward: str | None
    factors: tuple[Factor, ...] = ()
    rate: float = 0.0


class Wiring(NamedTuple):
    """Brings sources to shares of their highest, and temperatures to the unit of the nodes."""

    load: tuple[str, ...]
    rated_load: float
    scales: Mapping[str, tuple[float, float]] = MappingProxyType({})
    """The gain and the shift of each other channel."""
    sources: tuple[str, ...] = ()
    """Those that heat or cool, and come to zero while the asset is off. The rest are boundaries."""
    ambient: str | None = None
    room: float = 0.0
    """The ambient where none is measured."""

    def drive(self, readings: Values) -> dict[str, Any]:
        """Of the channels that are given. Phases combine as their RMS, which heats as they do together."""
        drive: dict[str, Any] = {AMBIENT: self.room}
        for name in filter(readings.__contains__, self.scales):
            gain, shift = self.scales[name]
            scaled = readings[name] * gain
            drive[AMBIENT if name == self.ambient else name] = scaled + shift if shift else scaled
        if phases := [readings[name] * (1 / self.rated_load) for name in self.load]:
            squares = summed(phase * phase for phase in phases)
            drive[LOAD] = sqrt(squares * (1 / len(phases))) if phases[1:] else phases[0]
        return drive


class Start(NamedTuple):
    """Where a node starts when nothing measures it: a mix of other temperatures, plus a rise."""

    weights: Mapping[str, float]
    rise: float = 0.0
    cooler: float = 0.0
    hotter: float = 0.0
    """How far from there the starts of training were."""

    def value(self, places: Values) -> Any:
        return summed([*(places[name] * share for name, share in self.weights.items()), self.rise])


@dataclass(frozen=True)
class Network:
    wiring: Wiring
    nodes: Mapping[str, str]
    """In the order of their update, each with the column that it belongs to: its own, unless hidden."""
    terms: tuple[Term, ...]
    period_s: float
    starts: Mapping[str, Start] = field(default_factory=dict)
    followers: tuple[str, ...] = ()
    """Boundaries that the load heats too. They move by their own terms only while not measured."""
    highest_load: float = 0.0
    """In the load's own unit. Zero without a load."""
    quick: tuple[str, ...] = ()
    """The nodes that move so far in a tick that their curves must be read halfway through it."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.nodes.values()))

    @property
    def boundaries(self) -> list[str]:
        linked = (term.toward for term in self.terms if term.node in self.nodes)
        return [name for name in dict.fromkeys(linked) if name and name not in self.nodes]

    @property
    def channels(self) -> list[str]:
        """What it reads. The load is among them whether or not it was found to heat."""
        used = {name for term in self.terms for name in (term.toward, *(f.source for f in term.factors))}
        return [
            *self.wiring.load,
            *(name for name in self.wiring.scales if name in {*used, self.wiring.ambient}),
        ]

    @property
    def is_linear(self) -> bool:
        return not any(factor.is_thermal for term in self.terms for factor in term.factors)

    def with_free_followers(self) -> "Network":
        """As it runs into the future, where nothing is measured."""
        return replace(self, nodes={**{name: name for name in self.followers}, **self.nodes}, followers=())

    def started(self, drive: Values, columns: Values) -> dict[str, Any]:
        """Every node's temperature at a start, from those of the columns."""
        places = {**drive, **columns}
        return {
            node: self.starts[node].value(places)
            if node != column and node in self.starts
            else columns[column]
            for node, column in self.nodes.items()
        }

    def balance(self, node: str, drive: Values, own: Any) -> tuple[Any, dict[str, Any]]:
        """A node's losses, and its conductance to each of its neighbours."""
        parts: dict[str | None, list[Any]] = {}
        for term in self.terms:
            if term.node == node:
                values = [factor.value(drive, own) for factor in term.factors]
                parts.setdefault(term.toward, []).append(reduce(mul, [*values, term.rate]))
        return summed(parts.pop(None, [])), {str(other): summed(each) for other, each in parts.items()}

    def changes(self, drive: Values, temperatures: Values, ticks: Any = 1) -> dict[str, Any]:
        """How far each of these temperatures moves in a step of so many ticks.

        Each moves by its heat flow over one plus its conductance, which can never overshoot, so the network
        is stable at any period. A node sees the new temperatures of those before it.
        """
        places, changes = {**drive, **temperatures}, {}
        for node, own in temperatures.items():
            changes[node] = self._change(node, places, own, ticks)
            if node in self.quick:
                changes[node] = self._change(node, places, own + changes[node] * 0.5, ticks)
            places[node] = own + changes[node]
        return changes

    def _change(self, node: str, places: Values, halfway: Any, ticks: Any) -> Any:
        losses, links = self.balance(node, places, halfway)
        flow = summed([losses, *(share * (places[other] - places[node]) for other, share in links.items())])
        return flow / summed([*links.values(), 1 / ticks])

    def quick_nodes(self) -> tuple[str, ...]:
        curved = {term.node for term in self.terms if any(factor.is_thermal for factor in term.factors)}
        links = self.conductances()
        return tuple(node for node in self.nodes if node in curved and sum(links[node].values()) > 0.05)

    def as_parameters(self) -> "Network":
        """For a program: with signals in place of the numbers that differ from asset to asset."""
        own: Any = parameter
        laws = {
            factor: factor._replace(numbers=tuple(map(own, factor.numbers)))
            for term in self.terms
            for factor in term.factors
            if factor.shape == "law"
        }
        terms = (
            Term(node, toward, tuple(laws.get(factor, factor) for factor in factors), own(rate))
            for node, toward, factors, rate in self.terms
        )
        return replace(
            self,
            wiring=self.wiring._replace(rated_load=own(self.wiring.rated_load), room=own(self.wiring.room)),
            terms=tuple(terms),
            starts={**self.starts}
            | {name: self.starts[name]._replace(rise=own(self.starts[name].rise)) for name in self.columns},
        )

    def time_constants(self, running: bool = True) -> Doubles:
        """In seconds, the slowest first: at half of every source's highest, or else at rest."""
        rates = np.abs(np.linalg.eigvals(self.transition(running)))
        return np.sort(-self.period_s / np.log(np.clip(rates, 1e-9, 1 - 1e-12)))[::-1]

    def conductances(self, running: bool = True) -> dict[str, dict[str, float]]:
        """Each node's links, in the conditions of `time_constants`. A running node is as warm as usual."""
        drive = dict.fromkeys([AMBIENT, *self.wiring.scales], 0.0)
        drive |= dict.fromkeys([LOAD, *self.wiring.sources], 0.5 * running)
        rises = {
            term.node: factor.numbers[0]
            for term in self.terms
            for factor in term.factors
            if term.toward and factor.is_thermal
        }
        return {node: self.balance(node, drive, running * rises.get(node, 0.0))[1] for node in self.nodes}

    def transition(self, running: bool = True) -> Doubles:
        """What a tick keeps of each node's rise, and passes to the others."""
        rows = dict(zip(self.nodes, np.eye(len(self.nodes)), strict=True))
        for node, links in self.conductances(running).items():
            drawn = sum(share * rows[other] for other, share in links.items() if other in rows)
            rows[node] = (rows[node] + drawn) / (1 + sum(links.values()))
        return np.array([*rows.values()])

    def to_json(self) -> dict[str, Any]:
        stored = {each.name: getattr(self, each.name) for each in fields(self)}
        return dict(json.loads(json.dumps(stored, default=dict)))

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Network":
        terms = tuple(
            Term(node, toward, tuple(Factor(a, b, tuple(c)) for a, b, c in factors), rate)
            for node, toward, factors, rate in stored["terms"]
        )
        starts = {name: Start(*start) for name, start in stored["starts"].items()}
        names = {key: tuple(stored.get(key, ())) for key in ("followers", "quick")}
        return Network(
            **{**stored, **names, "wiring": Wiring(*stored["wiring"]), "terms": terms, "starts": starts}
        )
