"""Runs a compiled bundle on a device, with the standard library alone.

model = edgethermo_runtime.load("oil.etb")
outputs = model.step("2024-05-31T14:00:00", {"load": 0.82, "OT": 61.5})
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError

if TYPE_CHECKING:
    from edgethermo_runtime.stepping.stream import Stream

__all__ = ["BadInput", "CheckFailed", "EdgethermoError", "load"]

DEFAULT_ROOT = "/var/lib/edgethermo"


def load(path: str | os.PathLike[str], settings: Mapping[str, float] | None = None) -> "Stream":
    """Checks a bundle and starts its code. Like any program that is run by path, it needs no signature."""
    from edgethermo_runtime.bundle import Bundle
    from edgethermo_runtime.stepping.stream import Stream

    stream = Stream(Bundle(path))
    stream.runner.configure(settings or {})
    return stream
