"""What every back end's runner does."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

from edgethermo_runtime.bundle.manifest import FLOAT32_MAX
from edgethermo_runtime.errors import BadInput, unknown
from edgethermo_runtime.interface import Durable, Interface, StateLayout


class Runner(ABC):
    """One program with one state. It knows nothing of time, and is for one thread at a time.

    An input row is the clock and then the channels; an output row follows `interface.outputs`.
    """

    backend: str
    notice: str | None = None
    """Something an operator should know, such as why this is not the bundle's own back end."""

    def __init__(self, interface: Interface, layout: StateLayout, state: memoryview) -> None:
        self.interface, self.layout = interface, layout
        self.settings = array("f", [setting.default for setting in interface.settings])
        self._state = state

    @abstractmethod
    def reset(self) -> None:
        """Forgets everything but the settings."""

    @abstractmethod
    def step(self, *inputs: float) -> Sequence[float]:
        """One tick: `step(clock, *channels)` gives the output row."""

    @abstractmethod
    def replay(self, inputs: Any) -> "array[float]":
        """Steps on through a C-contiguous float32 buffer of input rows, and gives the output rows, flat."""

    def configure(self, settings: Mapping[str, float]) -> None:
        """Changes settings by name, from the next tick on."""
        names = [setting.name for setting in self.interface.settings]
        for name, value in settings.items():
            if name not in names:
                raise unknown("setting", name, names)
            if not abs(value) <= FLOAT32_MAX:
                raise BadInput(f"The setting {name!r} must be a finite number.")
        for name, value in settings.items():
            self.settings[names.index(name)] = value

    def save(self) -> bytes:
        """The state, which only the same artefact can restore."""
        return bytes(self._state[: self.layout.saved])

    def restore(self, saved: bytes) -> None:
        self._state[: len(saved)] = saved

    def durable(self) -> dict[Durable, list[float]]:
        """The values that outlive a release, such as life used."""
        return {name: list(self._place(name)) for name in self.layout.durable}

    def set_durable(self, values: Mapping[Durable, Sequence[float]]) -> None:
        for identity in values.keys() & self.layout.durable.keys():
            self._place(identity)[:] = array("f", values[identity])

    def _place(self, name: Durable) -> "memoryview[float]":
        offset, count = self.layout.durable[name]
        return self._state[4 * offset : 4 * (offset + count)].cast("f")

    def _input_rows(self, inputs: Any) -> "tuple[memoryview, int]":
        """A buffer's bytes, and the number of rows in it."""
        view = memoryview(inputs)
        ticks, rest = divmod(view.nbytes, 4 * (1 + len(self.interface.channels)))
        if rest or view.format not in ("f", "<f", "B"):
            raise ValueError("the inputs are not whole rows of float32")
        return view.cast("B") if ticks else memoryview(b""), ticks
