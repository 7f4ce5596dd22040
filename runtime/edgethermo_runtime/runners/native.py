"""Runs the native back end's shared library through ctypes."""

import _ctypes
import ctypes
import os
import struct
import weakref
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from edgethermo_runtime.errors import CheckFailed
from edgethermo_runtime.interface import Interface, StateLayout
from edgethermo_runtime.runners.runner import Runner

ALIGNMENT = 64
CLOSE_ON_EXEC = 1

Net = Callable[[int, int, int], None]
"""Computes the net with this index, from the float32s at one address into those at another."""


class NativeRunner(Runner):
    """`library` is a shared library's bytes, in pieces. `net` is for one that delegates its nets."""

    backend = "native"

    def __init__(
        self, library: Iterable[bytes], interface: Interface, layout: StateLayout, net: Net | None = None
    ) -> None:
        self._memory = array("B", [0]) * (layout.size + ALIGNMENT)
        start = -self._memory.buffer_info()[0] % ALIGNMENT
        super().__init__(interface, layout, memoryview(self._memory)[start:])
        self._inputs = array("f", [0]) * (1 + len(interface.channels))
        self._outputs = array("f", [0]) * len(interface.outputs)
        self._fill = partial(struct.Struct(f"{len(self._inputs)}f").pack_into, self._inputs, 0)

        state, settings = _address(self._memory, start), _address(self.settings)
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
        self._net = [signature(net)] if net else []
        code = self._load(library)
        self._reset = partial(code["reset"], state)
        self._step = partial(
            code["step"], state, settings, _address(self._inputs), _address(self._outputs), *self._net
        )
        self._replay = partial(code["replay"], state, settings)
        self.reset()

    def reset(self) -> None:
        self._reset()

    def step(self, *inputs: float) -> Sequence[float]:
        self._fill(*inputs)
        self._step()
        return self._outputs.tolist()

    def replay(self, inputs: Any) -> "array[float]":
        view, ticks = self._input_rows(inputs)
        outputs = array("f", [0]) * (ticks * len(self._outputs))
        rows = ctypes.c_char * len(view)
        source = rows.from_buffer_copy(view) if view.readonly else rows.from_buffer(view)
        self._replay(source, _address(outputs), ctypes.c_size_t(ticks), *self._net)
        return outputs

    def _load(self, library: Iterable[bytes]) -> dict[str, Any]:
        """Loads from a file in memory, which nobody can swap and which leaves nothing behind."""
        with open(_memory_file(), "wb") as file:
            file.writelines(library)
            descriptor = os.dup(file.fileno())
        try:
            loaded = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        except OSError as error:
            os.close(descriptor)
            raise CheckFailed(f"The model's library does not load ({error}). Export it again.") from error
        # The loader knows a library by its path, so the descriptor stays taken until the library is gone.
        weakref.finalize(self, _unload, loaded._handle, descriptor).atexit = False
        try:
            functions = {name: loaded[f"model_{name}"] for name in ("reset", "step", "replay")}
        except AttributeError as error:
            raise CheckFailed(f"The model's library is incomplete ({error}). Export it again.") from error
        for function in functions.values():
            function.restype = None
        return functions


def _memory_file() -> int:
    """Through libc, since Pythons that were built for an old one, such as conda's, lack `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"edgethermo-model", CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _address(values: "array[Any]", offset: int = 0) -> Any:
    """An argument that ctypes passes without converting it on every call."""
    return ctypes.c_void_p.from_param(values.buffer_info()[0] + offset)


def _unload(handle: int, descriptor: int) -> None:
    _ctypes.dlclose(handle)
    os.close(descriptor)
