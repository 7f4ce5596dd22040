"""Runs an imported model beside its own library, which gets the readings as it does from its user."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgethermo.models.imported.inputs import Feature, Input, as_signal, by_pandas, columns_of, measured
from edgethermo.models.imported.source import Doubles, ForeignModel, as_written
from edgethermo_export.assembly import tracing
from edgethermo_export.program import Floats
from edgethermo_export.program.reference import Reference
from edgethermo_export.signals import channel
from edgethermo_runtime.bundle.parity import Parity, Tolerance, compare
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.interface import Channel, Output
from edgethermo_runtime.stepping.clock import WEEK_S

NUDGES, NUDGE = 32, 1e-6
"""A row is on a step if the library's own answer jumps when its features move by this share."""
STRIDE_S = 4 * 3600 + 67 * 60.0
"""A made-up clock that soon comes by every day, hour and minute."""


class Trial(NamedTuple):
    inputs: Sequence[Feature]
    samples: Floats
    """Of the inputs' columns, in order of first use."""


def check(source: ForeignModel, outputs: Sequence[str], trials: Sequence[Trial]) -> Parity | None:
    """None if the library is not installed."""
    expected, actual = [], []
    for inputs, samples in trials:
        names, clock = columns_of(inputs), (np.arange(len(samples)) * STRIDE_S % WEEK_S).astype(float)
        answers, _ = source.answers(as_signal(inputs, {name: channel(name) for name in names}, source.ties))
        try:
            program = tracing([Channel(name) for name in names], answers)
        except BadInput as error:
            if "a forest's features" not in str(error):
                raise
            raise BadInput(
                f"{str(error).partition(': ')[2].capitalize()} Devices would take different branches. "
                "Give the trees the readings, scaled or not, and use a linear model to combine other models."
            ) from None
        actual.append(Reference(program).replay(np.column_stack([clock, samples])))
        if source.predict:
            readings = dict(zip(names, as_written(samples).T, strict=True))
            features = by_pandas(inputs, readings, clock)
            expected.append(source.predict(features).astype(float))
            is_rolling = any(one.length > 1 for one in measured(inputs))
            if source.splits_on_rounded or (source.window == 1 and is_rolling):
                # A deviation is as uncertain as the readings that it is of.
                sizes = [one._replace(statistic="mean") if isinstance(one, Input) else one for one in inputs]
                _settle_steps(source, features, by_pandas(sizes, readings, clock), expected[-1], actual[-1])
    if not np.isfinite(np.vstack(actual)).any():
        raise BadInput(
            "The model gives no finite output on the samples. Give it complete, real ones with --data."
        )
    if not expected:
        return None
    wanted = np.vstack(expected)
    wanted[~np.isfinite(wanted).all(axis=1)] = np.nan
    answered = ~(np.isnan(wanted) & np.isnan(np.vstack(actual))).all(axis=1)
    cells = [rows[answered].ravel().tolist() for rows in (wanted, np.vstack(actual))]
    parity = compare([Output(name) for name in outputs], *cells)
    if not parity.passed:
        raise CheckFailed(
            f"The imported model gives {parity.actual:.9g} for {parity.output!r} where {source.library} "
            f"gives {parity.expected:.9g}, so nothing was written. {_cause(parity)}"
        )
    return parity


def _settle_steps(
    source: ForeignModel, features: Doubles, sizes: Doubles, expected: Doubles, actual: Floats
) -> None:
    """On a step, either side is right: which one a computed feature falls on is decided by its rounding."""
    assert source.predict
    random, (absolute, _) = np.random.default_rng(0), Tolerance()
    for row in np.flatnonzero((np.abs(expected - actual) > absolute).any(axis=1) & (not source.memory))[:100]:
        moves = random.choice([-NUDGE, 0, NUDGE], (NUDGES, features.shape[1]))
        near = source.predict(features[row] + sizes[row] * moves)
        near = near[np.isfinite(near).all(axis=1)]
        if len(near) and np.ptp(near, axis=0).max() > 10 * absolute:
            expected[row] = actual[row].clip(near.min(axis=0), near.max(axis=0))


def _cause(parity: Parity) -> str:
    if abs(parity.actual - parity.expected) < 1e-3 * max(abs(parity.expected), 100):
        return (
            "A device computes in float32, and this model needs more digits. Scale its inputs and its target "
            "to about 1, regularise it more, or use a squared-error objective."
        )
    return "That is more than rounding. Check the layout of the inputs, and give real samples with --data."
