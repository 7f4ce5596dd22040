"""Column names as users type them."""

from collections.abc import Iterable

from edgethermo_runtime.errors import unknown


def match_column(name: str, names: Iterable[str]) -> str:
    """The one of `names` that `name` means, whatever its case and spaces."""
    known = list(names)
    if name in known:
        return name
    for candidate in known:
        if "".join(candidate.casefold().split()) == "".join(name.casefold().split()):
            return candidate
    raise unknown("column", name, known)
