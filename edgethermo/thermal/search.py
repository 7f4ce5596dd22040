"""Finds a network's structure: it starts with a node for each column, and grows while validation gains.

It keeps a link, a channel or a hidden node only if rows that were held out gain by it. Losses may follow the
load and its square, the speed, the copper's temperature and other inputs. Links may follow the speed, the
fans and the rise itself. Either may become a net of one layer of rectifiers on the load and the speed.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from edgethermo.data.units import is_temperature
from edgethermo.thermal import solver
from edgethermo.thermal.evidence import Evidence
from edgethermo.thermal.network import AMBIENT, LOAD, Doubles, Factor, Network, Term
from edgethermo.thermal.solver import Solution
from edgethermo_runtime.units import find_unit

MIN_ROWS, SEARCH_ROWS, FIRST_ROUNDS = 30, 20_000, 5
# What a step of the search must take off the validation error. Another channel is one more that can fail.
GAIN, CHANNEL_GAIN = 0.02, 0.05
# The few pieces that are held out can miss a gain. A step that gains this on the rest need only do no harm.
PLAIN_GAIN = 0.2
# Below this gain, in degrees, no thermometer can tell.
SMALLEST_GAIN = 0.002
# A term must lower the squared error by this many times what an idle one would.
CHANCE = 3
MOST_OTHER_CHANNELS, MOST_HIDDEN = 8, 2
# This many terms fit in 12 KiB of flash. The most that a column gets stays within the range.
MOST_TERMS, TERMS_PER_COLUMN = 36, (9, 12)
# In ranges of the readings, from their middle. A hidden node may be a winding, far hotter than any of them.
FURTHEST_HIDDEN = 4
PIECES = (24, 96, 384)
SLOWEST_S = 2 * 86400
# A source is idle below this share of its highest.
IDLE = 0.05
# The share of its cooling at rest that a network keeps at any load. Pulses alone would fit one that keeps
# none between them, which a steady load heats without end.
LEAST_COOLING = 0.25
COPPER_PER_KELVIN = 0.00393
SQUARE = Factor("square")


class Search:
    """For columns that may touch each other."""

    def __init__(
        self,
        evidence: Evidence,
        columns: Sequence[str],
        others: Sequence[str] = (),
        touching: Collection[frozenset[str]] = (),
        rows: int = SEARCH_ROWS,
    ) -> None:
        """`others` are the channels without a role that it may read. `touching` limits the links."""
        self.evidence, self.columns, self.touching = evidence, columns, touching
        self.heated = cache(partial(heated, evidence))
        history, wiring = evidence.trusted, evidence.wiring
        self.speeds, self.fans = (
            [name for name in history.with_role(role) if name in wiring.scales]
            for role in ("speed", "cooling")
        )
        named = [
            name for name in others if name not in wiring.sources and any(name in pair for pair in touching)
        ]
        self.boundaries = [AMBIENT, *named]
        needed = [*self.speeds, *self.fans, *self.boundaries]
        read = evidence.known(needed) & np.isfinite(history.column(columns[0]))
        ranked = sorted((name for name in others if name not in named), key=self._promise, reverse=True)
        self.others = [*islice(_dependable(evidence, ranked, read), MOST_OTHER_CHANNELS)]
        self.data = evidence.stretches(columns, [*needed, *self.others], rows / len(columns) ** 0.5)
        self.training = _training_rows(self.data, history.run_of_row)
        lengths = np.diff(np.flatnonzero(self.data.first), append=len(self.training))
        self.longest_s = float(lengths.max(initial=0)) * self.data.ticks * history.period_s
        self.slowest_s = max(min(SLOWEST_S, 5 * self.longest_s), 20 * history.period_s)

    def simplest(self, law: bool = False) -> Solution:
        """A node for each column, alone with its surroundings. With `law`, its losses are those of IEC."""
        wiring, losses = self.evidence.wiring, [SQUARE] * bool(self.evidence.wiring.load)
        if law:
            losses = [Factor("law", LOAD, (0.15, 0.8))]
        losses += [Factor(shape, name) for name in self.speeds for shape in ("size", "square")]
        # With a steady load nothing tells its heat from an offset, and heat is the likelier.
        is_offset_known = self.load_varies or not wiring.load
        period_s = self.evidence.trusted.period_s

        def tried(time_constant_s: float) -> Solution:
            rate = period_s / time_constant_s
            # A node with no losses stays at the ambient, where its time constant does not show.
            terms = [
                term
                for node in self.columns
                for term in (
                    Term(node, AMBIENT, (), rate),
                    *(Term(node, None, (each,), rate * self._usual_rise(node)) for each in losses),
                    *[Term(node, None)] * is_offset_known,
                )
            ]
            network = Network(wiring, {name: name for name in self.columns}, tuple(terms), period_s)
            return self._fit(network, rounds=2)

        guesses = map(tried, np.geomspace(period_s * self.data.ticks, self.slowest_s / 5, 4).tolist())
        return self._fit(min(guesses, key=lambda guess: self._errors(guess, self.training).mean()).network)

    @property
    def has_rows(self) -> bool:
        return all(np.isfinite(own[self.training]).sum() >= MIN_ROWS for own in self.data.readings.values())

    def needs_losses(self, solution: Solution) -> bool:
        """Whether they explain much. A coolant may also warm up by itself, as an offset would make it."""
        if not any(term.rate for term in solution.network.terms if term.factors):
            return False
        steady = tuple(term for term in solution.network.terms if not term.factors)
        rises = self.data.readings[self.columns[0]] - self.data.drive[AMBIENT]
        misses = rises - np.nanmedian(rises), self._fit(replace(solution.network, terms=steady)).errors
        return all(np.nanmean(np.abs(solution.errors)) < 0.7 * np.nanmean(np.abs(own)) for own in misses)

    @property
    def _is_two_way(self) -> bool:
        load = self.data.drive.get(LOAD, np.zeros(1))
        return bool(min(load.max(), -load.min()) > 0.2)

    @property
    def load_varies(self) -> bool:
        load = np.abs(self.data.drive.get(LOAD, np.zeros(len(self.training))))[self.training]
        return bool(load.std() > 0.03 * load.mean())

    def grown(self, best: Solution, hidden: bool, masses: bool = True, curves: bool = True) -> Solution:
        """Each step is kept if validation gains by it. Without `masses`, a `hidden` node is only a lag."""
        sources = [name for name in self.others if name in best.network.wiring.sources]
        if self.touching:
            best = self._fit(self._linked(best.network, [*self.boundaries, *self.columns]))
        elif self.fans or self.speeds:
            best = self._better(best, self._linked(best.network, self.boundaries), 0)
        best = self._with_boundaries(best)
        if self.columns[1:]:
            # A boundary that touches one part may show only once the parts touch each other.
            best = self._with_boundaries(self._better(best, self._linked(best.network, self.columns), 0))
        for name in sources:
            best = self._better(best, self._heated_by(best.network, name), CHANNEL_GAIN)
        curved = self._curved if curves else lambda network: network
        # These hardly show in ordinary hours and decide an overload, so they need only do no harm.
        best = self._better(best, curved(best.network), -GAIN)
        for column in self.columns if hidden else ():
            for growth in (self._lagging, *[self._massive] * masses):
                if len(best.network.nodes) < len(self.columns) + MOST_HIDDEN:
                    best = self._better(best, curved(growth(_live(best.network), column)), GAIN)
        if curves and self.error(best) > 2 * self._noise():
            best = self._better(best, self._bent(_live(best.network)), 2 * CHANNEL_GAIN)
        return self._pruned(best)

    def _with_boundaries(self, best: Solution) -> Solution:
        for name in self.others:
            if name not in (*best.network.wiring.sources, *best.network.boundaries):
                best = self._better(best, self._bounded_by(best.network, name), CHANNEL_GAIN)
        return best

    def error(self, solution: Solution) -> float:
        """On the rows that are held out, or on the others if those have no readings."""
        errors = self._errors(solution, ~self.training)
        return float((errors if len(errors) else self._errors(solution, self.training)).mean())

    def best(self, solutions: Iterable[Solution]) -> Solution:
        """The earliest that no thermometer can tell from the best."""
        errors = [(self.error(solution), solution) for solution in solutions]
        least = min(error for error, _ in errors)
        return next(solution for error, solution in errors if error <= least + SMALLEST_GAIN)

    def _errors(self, solution: Solution, rows: solver.Mask) -> Doubles:
        errors = np.abs(solution.errors[rows])
        return np.asarray(errors[np.isfinite(errors)])

    def _noise(self) -> float:
        """The error that noise alone would leave, by how a reading differs from its neighbours."""
        readings = np.array([self.evidence.trusted.column(name) for name in self.columns])
        bends = np.abs(np.diff(readings, 2))
        return float(np.nanmedian(bends)) / 2 if np.isfinite(bends).any() else 0.0

    def _fit(self, network: Network, rounds: int = 15) -> Solution:
        return solver.descend(solver.every_rate(network, self.slowest_s), self.data, self.training, rounds)

    def _better(self, best: Solution, network: Network, gain: float) -> Solution:
        tried = self._fit(network, rounds=FIRST_ROUNDS)
        if self.error(tried) < (1 + GAIN) * self.error(best) or self._fit_gain(best, tried) > CHANNEL_GAIN:
            tried = self._fit(tried.network)
        gain = -GAIN if self._fit_gain(best, tried) > PLAIN_GAIN else gain
        needed = max(gain * self.error(best), SMALLEST_GAIN) if gain > 0 else gain * self.error(best)
        return tried if self._is_sound(tried) and self.error(best) - self.error(tried) > needed else best

    def _fit_gain(self, best: Solution, tried: Solution) -> float:
        """The share of the error that it takes off the rows that are fitted."""
        before, after = (float(self._errors(each, self.training).mean()) for each in (best, tried))
        return (before - after) / (before + SMALLEST_GAIN)

    def _is_sound(self, solution: Solution) -> bool:
        """It comes to rest, and its hidden nodes are temperatures, not vast numbers that cancel."""
        network = solution.network
        known = [*self.data.readings.values(), *(self.data.drive[name] for name in network.boundaries)]
        low, high = min(map(np.nanmin, known)), max(map(np.nanmax, known))
        are_near = np.abs(solution.temperatures - (low + high) / 2).max() <= FURTHEST_HIDDEN * (high - low)
        return bool(are_near and network.time_constants(running=False)[0] <= 4 * self.slowest_s)

    def _pruned(self, solution: Solution) -> Solution:
        """Without the terms that chance could explain, and then the least useful ones of too many."""
        errors = np.nan_to_num(solution.errors[self.training])
        # Errors come in spells, so there are fewer independent ones than rows.
        alike = min(float(np.sum(errors[1:] * errors[:-1]) / (np.sum(errors**2) + 1e-30)), 0.95)
        chance = CHANCE * (1 + alike) / (1 - alike) / errors.size
        needed: set[tuple[object, ...]] = set()
        at_once = len(solution.network.terms)
        most = np.clip(MOST_TERMS, *np.multiply(TERMS_PER_COLUMN, len(self.columns)))
        while True:
            terms, costs = list(solution.network.terms), solver.worth(solution)
            surplus = sum(term.rate != 0 for term in terms) - most
            dropped: dict[str, Term] = {}
            allowed = 0.0
            for cost, term in sorted(zip(costs, terms, strict=True), key=lambda pair: pair[0]):
                # Two terms of one node can stand in for each other, so a node loses one at a time.
                may_go = term.node not in dropped and len(dropped) < at_once and term[:3] not in needed
                is_cheap = cost <= chance or len(dropped) < surplus / 2
                if (not term.rate or (may_go and is_cheap)) and _is_spare(term, terms):
                    terms.remove(term)
                    dropped |= {term.node: term} if term.rate else {}
                    allowed += (cost + chance) * bool(term.rate)
            if len(terms) == len(costs):
                return solution
            smaller = self._fit(_connected(solution.network, terms), FIRST_ROUNDS)
            before, after = (self._errors(each, self.training).mean() for each in (solution, smaller))
            # `worth` is a local view, and a hidden node's links can look free when they are not.
            if not dropped or (self._is_sound(smaller) and after <= before * (1 + allowed)):
                solution, at_once = smaller, len(terms)
            elif len(dropped) > 1:
                at_once = 1
            else:
                needed |= {term[:3] for term in dropped.values()}

    def _promise(self, name: str) -> tuple[bool, float]:
        """Boundaries first, and then whatever moves most like a column."""
        pairs = np.array([self.evidence.drive[name], self.evidence.trusted.column(self.columns[0])])
        pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
        likeness = abs(np.corrcoef(pairs)[0, 1]) if pairs.size and np.ptp(pairs, axis=1).all() else 0.0
        return name not in self.evidence.wiring.sources, likeness

    def _may_touch(self, one: str, other: str) -> bool:
        """A place that the user has not mentioned may touch anything."""
        are_named = all(any(name in pair for pair in self.touching) for name in (one, other))
        return one != other and (not are_named or frozenset((one, other)) in self.touching)

    def _links(self, network: Network, node: str, others: Sequence[str]) -> Iterator[Term]:
        """Plain ones, and ones that grow with a speed or a fan."""
        draughts = [Factor(shape, name) for name in self.speeds for shape in ("size", "root")]
        for other in others:
            if self._may_touch(network.nodes[node], network.nodes.get(other, other)):
                fans = [] if other in network.nodes else [Factor("size", name) for name in self.fans]
                yield from (Term(node, other, factors) for factors in [(), *zip([*draughts, *fans])])

    def _losses(self, node: str) -> Iterator[Term]:
        load = [(SQUARE,)] * bool(self.evidence.wiring.load)
        turning = [(Factor(shape, name),) for name in self.speeds for shape in ("size", "square")]
        yield from (Term(node, None, (*a, *b)) for a in [(), *load] for b in [(), *turning] if a or b)

    def _linked(self, network: Network, places: Sequence[str]) -> Network:
        terms = [term for node in self.columns for term in self._links(network, node, places)]
        if self.speeds:
            terms += [term for node in self.columns for term in self._losses(node)]
        allowed = [t for t in network.terms if not t.toward or self._may_touch(t.node, t.toward)]
        return _joined(replace(network, terms=tuple(allowed)), terms)

    def _bounded_by(self, network: Network, name: str) -> Network:
        """A temperature that the load heats also measures the heat that flows through it to the ambient."""
        flows = [
            Term(node, None, (Factor("rise", name),)) for node in self.columns if self._may_touch(node, name)
        ]
        carries_heat = bool(network.wiring.ambient and self.heated(name))
        return _joined(self._linked(network, [name]), flows * carries_heat)

    def _heated_by(self, network: Network, name: str) -> Network:
        """By itself, or as a cell's voltage does with the current that charges or drains it."""
        curves = [(Factor("line", name),), (Factor("square", name),), ()]
        if self._is_two_way:
            curves += [(Factor("line", name), Factor("line")), (Factor("line"),)]
        return _joined(network, [Term(node, None, factors) for node in self.columns for factors in curves])

    def _curved(self, network: Network) -> Network:
        """Copper's resistance grows with its temperature, and still air or oil cools better the hotter."""
        terms = []
        for term in network.terms:
            if term.toward is None and term.factors == (SQUARE,):
                terms += [
                    term._replace(factors=(SQUARE, self._copper()), rate=0),
                    term._replace(factors=(Factor("size"),), rate=0),
                ]
            elif term.toward == AMBIENT and not term.factors and not self._has_law(network):
                usual = (self._usual_rise(network.nodes[term.node]),)
                terms.append(term._replace(factors=(Factor("convection", AMBIENT, usual),), rate=0))
        return _joined(network, terms)

    def _usual_rise(self, column: str) -> float:
        return max(float(np.nanmean(np.abs(self.data.readings[column] - self.data.drive[AMBIENT]))), 1)

    def _copper(self) -> Factor:
        spelling = self.evidence.trusted.unit(self.columns[0])
        unit = find_unit(spelling if is_temperature(spelling) else "°C")
        assert unit
        at_zero = 1 + COPPER_PER_KELVIN * (-unit.zero * unit.scale - 20)
        return Factor("copper", AMBIENT, (at_zero, COPPER_PER_KELVIN * unit.scale))

    def _has_law(self, network: Network) -> bool:
        return any(factor.shape == "law" for term in network.terms for factor in term.factors)

    def _lagging(self, network: Network, column: str) -> Network:
        """The column is a thermometer in a pocket, and a hidden node takes its place."""
        hidden = f"{column} (inside)"
        conductance = sum(network.conductances()[column].values())
        terms = [
            Term(hidden if t.node == column else t.node, hidden if t.toward == column else t.toward, *t[2:])
            for t in network.terms
        ]
        nodes = {hidden if node == column else node: own for node, own in network.nodes.items()}
        # A time constant that outlasts the history is no guide to the pocket's.
        pocket = Term(column, hidden, (), 10 * max(conductance, 2 * network.period_s / self.longest_s))
        return replace(network, nodes=nodes | {column: column}, terms=(*terms, pocket))

    def _massive(self, network: Network, column: str) -> Network:
        """A slow mass with no sensor, such as a tank or a housing."""
        hidden, host = f"{column} (mass)", next(n for n, own in network.nodes.items() if own == column)
        links = network.conductances()[host]
        conductance = sum(links.values())
        terms = [Term(hidden, host, (), conductance / 5), Term(host, hidden, (), conductance / 10)]
        terms += [Term(hidden, other) for other in links] + [Term(column, hidden)] * (host != column)
        terms += [Term(other, hidden) for other in links if other in network.nodes]
        terms += [Term(hidden, None, t.factors) for t in network.terms if t.node == host and not t.toward]
        return _joined(replace(network, nodes={hidden: column, **network.nodes}), terms)

    def _bent(self, network: Network) -> Network:
        """A net of one layer of rectifiers, for losses and cooling that follow no simple law."""
        sources = [*[LOAD] * bool(network.wiring.load), *self.speeds]
        knots = [(name, knot) for name in sources for knot in (0.0, 0.25, 0.5, 0.75)]
        curves: dict[str | None, list[Factor]] = {
            None: [Factor("above", name, (knot,)) for name, knot in knots if knot],
            # Beyond what training saw, cooling is not taken to go on growing.
            AMBIENT: [Factor("step", name, (knot, 0.25)) for name, knot in knots],
        }
        curves[None] += [Factor("below", name, (IDLE,)) for name in sources]
        curves[AMBIENT] += [Factor("idle", name, (IDLE, IDLE * LEAST_COOLING)) for name in sources]
        nodes = dict.fromkeys(term.node for term in network.terms if term.factors and not term.toward)
        terms = [Term(node, to, (f,)) for node in nodes for to, own in curves.items() for f in own]
        return _joined(network, terms)


def heated(evidence: Evidence, name: str) -> Network | None:
    """A temperature's own network of one node, if the load explains much of its rise."""
    wiring = evidence.wiring
    if not (wiring.load and wiring.scales[name] == (1, 0) and (search := Search(evidence, [name])).has_rows):
        return None
    own = search.simplest()
    return own.network if search.needs_losses(own) else None


def _dependable(evidence: Evidence, names: Sequence[str], read: solver.Mask) -> Iterator[str]:
    """A channel that is often missing would take the answer with it. One that only some runs lost would not.

    The runs that have them all must hold half of the rows that are `read`.
    """
    left, runs, checks = read, evidence.trusted.run_of_row, slice(evidence.train_rows, None)
    for name in names:
        known = left & evidence.known([name])
        whole = left & (np.bincount(runs, known) > 0.95 * np.bincount(runs, left))[runs]
        if whole.sum() >= read.sum() / 2 and known[checks].any() == read[checks].any():
            left = whole
            yield name


def _training_rows(data: solver.Stretches, runs: NDArray[np.intp]) -> solver.Mask:
    """Validation may be all of one kind, as a rest is, so every fourth run or piece is held out.

    The pieces are made shorter until both parts have some of the load, which may have come only at the end.
    """
    backwards = np.arange(len(data.rows))[::-1] / max(len(data.rows), 1)
    splits = [runs[-1] - runs[data.rows]] * bool(runs[-1] >= 7) + [backwards * count for count in PIECES]
    masks: list[solver.Mask] = [pieces.astype(int) % 4 > 0 for pieces in splits]
    loads = np.abs(data.drive.get(LOAD, np.zeros(len(backwards))))
    is_heavy = loads >= loads.max(initial=0) / 3
    return next(
        (mask for mask in masks if 0.4 < mask[is_heavy].sum() / max(is_heavy.sum(), 1) < 0.98), masks[0]
    )


def _joined(network: Network, terms: Sequence[Term]) -> Network:
    """With those of the terms that it lacks."""
    every = {term[:3]: term for term in terms} | {term[:3]: term for term in network.terms}
    return replace(network, terms=tuple(every.values()))


def _live(network: Network) -> Network:
    """Without the curves that came to nothing. Plain terms stay, since the next growth may need them."""
    terms = (t for t in network.terms if t.rate or t.factors in ((), (SQUARE,)))
    return replace(network, terms=tuple(terms))


def _is_spare(term: Term, terms: Sequence[Term]) -> bool:
    """A node must keep a link that holds while the asset is off."""
    others = (other for other in terms if other != term and other.node == term.node and other.rate)
    links = (other.factors for other in others if other.toward)
    return not term.toward or any(all(f.is_thermal or f.shape == "idle" for f in own) for own in links)


def _connected(network: Network, terms: Sequence[Term]) -> Network:
    """With these terms, and without the hidden nodes that no longer reach a column."""
    linked = {*network.columns, *(term.toward for term in terms)}
    nodes = {node: column for node, column in network.nodes.items() if node in linked}
    return replace(network, nodes=nodes, terms=tuple(term for term in terms if term.node in nodes))
