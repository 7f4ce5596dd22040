"""How long a stateful net's answers show that it started from zeros."""

import numpy as np

from edgethermo.models.imported.source import Doubles, ForeignModel
from edgethermo.progress import note
from edgethermo_runtime.bundle.parity import Tolerance

SETTLED_SHARE = 0.005
"""Of the error that a start makes: half a kelvin in a hundred."""
SHORTEST, LONGEST = 128, 16_384
"""The ticks of a trial."""
STARTS = 4


def settling_ticks(source: ForeignModel, real: Doubles) -> int:
    """The worst of several starts, in the `real` features if there are any, and else in made-up ones."""
    rows = real if np.isfinite(real).all(axis=1).any() else source.samples.astype(float)
    rows = rows[np.isfinite(rows).all(axis=1)]
    starts = np.arange(STARTS) * len(rows) // STARTS
    # Steady inputs bring out a slow state that noise would leave near zero.
    trials = [rows[[at]] for at in starts] + [np.roll(rows, -at, axis=0) for at in starts]
    # An input that it was never meant for can leave a gate stuck, which says nothing of the others.
    if found := [ticks for trial in trials if (ticks := _forgets_after(source, trial)) is not None]:
        return max(found)
    note(f"The net does not forget how it started. It counts as warming up for {LONGEST:,} ticks.")
    return LONGEST


def _forgets_after(source: ForeignModel, rows: Doubles) -> int | None:
    """When a fresh net first keeps to the answers of one that has been running. The rows repeat."""
    assert source.predict
    length = SHORTEST
    while length <= LONGEST:
        samples = np.resize(rows, (2 * length, rows.shape[1]))
        apart = np.nan_to_num(np.abs(source.predict(samples)[length:] - source.predict(samples[length:])))
        allowed = np.maximum(SETTLED_SHARE * apart.max(axis=0), Tolerance().absolute)
        if (ticks := int(np.flatnonzero((apart > allowed).any(axis=1)).max(initial=-1)) + 1) <= length * 0.75:
            return ticks
        length *= 2
    return None
