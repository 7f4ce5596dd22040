"""What the lines above a table say of its time."""

import re
from collections.abc import Iterator, Sequence

from edgethermo.data.names import split_unit, stem
from edgethermo.data.table import Preamble
from edgethermo.data.time.stamps import looks_like_time
from edgethermo.data.time.zones import offset_of, zone_at, zone_in_header
from edgethermo.data.values.numbers import spell
from edgethermo_runtime.units import Unit, find_unit

_STEP = re.compile(
    r"delta[xt]|dt|(time|sampl(e|ing)|log(ging)?|scan)?(interval|period)|timestep|sampl(e|ing)time"
)
_ZONE = re.compile(r".*(zone|\btz|(utc|gmt).?offset)\W*", re.IGNORECASE)
_START = re.compile(r"(?!.*restart).*(start|begin).*", re.IGNORECASE)


def read_preamble(rows: Sequence[Sequence[str]]) -> Preamble:
    found = Preamble()
    for place, label, text in _labelled(rows):
        if (step := _step(label, text)) and step[0] > 0:
            found.steps.setdefault(place, step)
        elif _ZONE.fullmatch(label):
            offset = offset_of(text)
            found.zone = found.zone or zone_in_header(text) or (None if offset is None else zone_at(offset))
        elif _START.fullmatch(label) and looks_like_time(text):
            # The date and the time may have a cell or a line each.
            found.start = found.start if ":" in found.start else f"{found.start} {text}".strip()
    return found


def _labelled(rows: Sequence[Sequence[str]]) -> Iterator[tuple[int, str, str]]:
    """Each label's place and text, and what follows it after a colon or in the next cells."""
    for row in rows:
        for place, cell in enumerate(row):
            if found := re.fullmatch(r"(\D*?[^\W\d]\D*?)\s*(?:[:=]\s*(.*))?", cell):
                cells = [*filter(None, [found[2], *row[place + 1 :]]), "", ""]
                is_split = looks_like_time(cells[0]) and ":" not in cells[0] and re.match(r"\d\d?:", cells[1])
                yield place, found[1], " ".join(cells[: 2 if is_split else 1])


def _step(label: str, text: str) -> tuple[float, Unit] | None:
    stated = spell(text) if _STEP.fullmatch(stem(label)) else None
    unit = stated and find_unit(stated.unit or split_unit(label)[1] or "s")
    if stated and unit and unit.quantity == "time" and not stated.is_ambiguous:
        return next(iter(stated.values.values())), unit
    return None
