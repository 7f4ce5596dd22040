import re

__version__ = "0.3.0"


def numbers(version: str) -> list[int]:
    """For telling which of two versions is the later."""
    return [int(part) for part in re.findall(r"\d{1,9}", str(version))]
