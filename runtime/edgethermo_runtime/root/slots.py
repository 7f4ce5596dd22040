"""The file that says which release of an asset runs, and which ran before."""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.migrations.state import upgrade_slots

FORMAT_VERSION = 2


class Slot(NamedTuple):
    release: int
    file: str
    """The bundle's name in releases/."""
    signer: str
    asset: str | None = None
    """The bundle's, or else that of the release before."""


class Slots(NamedTuple):
    current: Slot | None = None
    previous: Slot | None = None
    install: str = ""
    """Tells one install from another, even of the same bundle."""
    rolled_back_from: Slot | None = None
    formerly: tuple[str, ...] = ()
    """The asset's earlier names. "" says that it was a root's only one."""


def renamed(slots: Slots, name: str | None) -> Slots:
    current, previous, withdrawn = (
        slot and slot._replace(asset=name) for slot in (slots.current, slots.previous, slots.rolled_back_from)
    )
    return slots._replace(current=current, previous=previous, rolled_back_from=withdrawn)


def rolled_back(slots: Slots) -> Slots:
    if not slots.previous:
        return slots
    return slots._replace(current=slots.previous, previous=None, rolled_back_from=slots.current)


def decode_slots(content: bytes, path: Path, state: Path) -> Slots:
    try:
        stored = json.loads(content)
        if stored["format_version"] == 1:
            stored = upgrade_slots(stored, state)
        elif stored.pop("crc32") != _checksum(stored):
            raise ValueError
        elif stored["format_version"] != FORMAT_VERSION:
            raise BadInput(f"{path} was written by a newer runtime. Upgrade this one.")
        current, previous = Slot(**stored["current"]), stored["previous"] and Slot(**stored["previous"])
        slots = Slots(current, previous, str(stored["install"]), None, tuple(stored.get("formerly", ())))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{path} is damaged. Remove it and install a bundle again.") from error
    return rolled_back(slots) if stored.get("rolled_back") else slots


def encode_slots(slots: Slots) -> bytes:
    pair = (slots.rolled_back_from, slots.current) if slots.rolled_back_from else slots[:2]
    current, previous = (slot and slot._asdict() for slot in pair)
    stored = {"format_version": FORMAT_VERSION, "install": slots.install, "current": current}
    stored |= {"previous": previous, "rolled_back": bool(slots.rolled_back_from), "formerly": slots.formerly}
    return json.dumps(stored | {"crc32": _checksum(stored)}, indent=1).encode()


def _checksum(stored: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(stored).encode())
