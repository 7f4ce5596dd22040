"""The two ways a command fails on purpose. Each message names the cause and the way out."""

from collections.abc import Iterable
from typing import NamedTuple


class EdgethermoError(Exception):
    exit_status = 2


class BadInput(EdgethermoError):
    """A file, an option or a reading cannot be used."""


class CheckFailed(EdgethermoError):
    """Parity, a budget, a hash, a signature or a regression gate said no."""

    exit_status = 1


class Failure(NamedTuple):
    """How a command ends on an error."""

    message: str
    exit_status: int

    @staticmethod
    def of(error: Exception) -> "Failure":
        if isinstance(error, EdgethermoError):
            return Failure(str(error), error.exit_status)
        if isinstance(error, OSError):
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error).rstrip(".")
            return Failure(f"{cause}.", BadInput.exit_status)
        # A fault of our own, on which Python prints a traceback and exits with 1.
        return Failure(repr(error), 1)


def unknown(what: str, name: str, known: Iterable[str]) -> BadInput:
    """The error for a name that does not exist, suggesting the nearest that does."""
    from difflib import get_close_matches

    choices = {choice.casefold(): choice for choice in known}
    nearest = get_close_matches(name.casefold(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {choices[nearest[0]]!r}?" if nearest else ""
    shown = ", ".join(list(choices.values())[:20]) + (", ..." if len(choices) > 20 else "")
    return BadInput(f"There is no {what} {name!r}.{hint} Choose from: {shown or 'none'}.")
