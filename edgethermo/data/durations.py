"""Lengths of time as people write them: 90s, 15min, 6h, 1h30m, 7d."""

import re

from edgethermo_runtime.errors import BadInput

DAY_S = 86400
_SPELLINGS = {
    604_800_000: "w week weeks",
    86_400_000: "d day days",
    3_600_000: "h hr hrs hour hours",
    60_000: "min m mins minute minutes",
    1000: "s sec secs second seconds",
    1: "ms millisecond milliseconds",
}
MILLISECONDS = {word: size for size, words in _SPELLINGS.items() for word in words.split()}
_PART = r"(\d{1,12}(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*"


def parse_duration(text: str) -> float:
    """Seconds. The duration must be above zero and name its unit."""
    spelled = text.strip().lower()
    parts = re.findall(_PART, spelled) if re.fullmatch(f"(?:{_PART})+", spelled) else []
    # A capital M is a month to many, and months have no one length.
    if not parts or any(unit not in MILLISECONDS for _, unit in parts) or text.strip().endswith("M"):
        raise BadInput(
            f"{text!r} is not a duration. Write a number and a unit, such as 30s, 15min, 6h or 1d."
        )
    seconds = round(sum(float(number) * MILLISECONDS[unit] for number, unit in parts) / 1000, 6)
    if not 0 < seconds <= 36_525 * 86_400:
        raise BadInput(f"The duration {text!r} must be longer than zero, and no longer than a century.")
    return seconds


def format_duration(seconds: float) -> str:
    """In the largest unit that divides it, so that `parse_duration` gives the same length back."""
    for unit in ("d", "h", "min"):
        count, rest = divmod(seconds * 1000, MILLISECONDS[unit])
        if count and not rest:
            return f"{count:.0f}{unit}"
    return f"{seconds * 1000:.12g}ms" if 0 < seconds < 1 else f"{seconds:.12g}s"
