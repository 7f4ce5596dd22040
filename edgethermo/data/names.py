"""Column names: the unit that one ends with, and which one a user or a model means."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from edgethermo.data.units import is_temperature, symbol
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.units import find_unit

_ENDINGS = [
    re.compile(r"(.+?)\s*[(\[{]\s*(?:in )?([^()\[\]]+?)\s*[)\]}]", re.IGNORECASE),
    re.compile(r"(.+?),\s*([^,()]+?)\s*(?:\(.*\))?"),
    re.compile(r"(.+?)(?:\s+in|\s*/)?[\s_]*([°º][CFK]|%|(?<![a-z])deg(?:rees)?[ _]?[CFK])", re.IGNORECASE),
    re.compile(
        r"(.+?)(?:\s+in|\s+/)?[\s_]+(celsius|fahrenheit|kelvin|[km](?:W|Wh|V|VA|var|A))", re.IGNORECASE
    ),
    # In `time/s` and `I/A`. A lone letter after a longer name may be a phase, or a step in a tag's path.
    re.compile(r"([^/]+?)\s*/\s*([^/]{2,}|[sVWK])"),
    re.compile(r"([A-Za-z]|(?i:time|current))\s*/\s*(\w)"),
    re.compile(r"(.*(?:temp|oil|ambient|winding).*?)[\s_]+([CFK])", re.IGNORECASE),
]
_ELECTRICAL = re.compile(r"current|volt|phase|power|^[iuvp]\b", re.IGNORECASE)


@lru_cache(maxsize=16384)
def split_unit(name: str) -> tuple[str, str | None]:
    """`Oil (deg C)` gives `("Oil", "°C")`. An ending that is no unit, as in `CO(GT)`, stays in the name."""
    text = unicodedata.normalize("NFKC", name.replace("º", "°")).strip()
    for ending in _ENDINGS:
        if found := ending.fullmatch(text):
            stem, unit = found.groups()
            is_phase = len(unit) == 1 and is_temperature(unit) and _ELECTRICAL.search(stem)
            if find_unit(unit) and not is_phase:
                return stem, symbol(unit)
    return text, None


@lru_cache(maxsize=16384)
def fold(name: str) -> str:
    """What is left of a name without its case, spaces and underscores."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def one_line(name: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", name).strip()


def stem(name: str) -> str:
    return fold(split_unit(name)[0])


def words(name: str) -> list[str]:
    """`DeviceTimeStamp` gives device, time, stamp."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def namesakes(name: str, names: Iterable[str]) -> list[str]:
    """The closest matches: exact, else but for case and spaces, else but for the unit."""
    known = list(names)
    keys: list[Callable[[str], str]] = [str, str.strip, fold, stem]
    for key in keys:
        if found := [candidate for candidate in known if key(candidate) == key(name)]:
            return found
    return []


def match_column(name: str, names: Iterable[str]) -> str:
    """The one of `names` that a user means, in any case and spacing, with or without its trailing unit."""
    known = list(names)
    found = namesakes(name, known) or [
        candidate
        for candidate in known
        if fold(re.sub(r"[(\[][^()\[\]]*[)\]]$", "", candidate)) == fold(name)
    ]
    if not found:
        raise unknown("column", name, known)
    if len(found) > 1:
        raise BadInput(f"{name!r} could mean {' or '.join(map(repr, found[:4]))}. Write the name in full.")
    return found[0]


def few(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
