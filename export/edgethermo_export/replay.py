"""Runs a program over a whole history, as the compiled code that ships. For training and scoring."""

import sys
from functools import lru_cache

import numpy as np

from edgethermo_export import toolchain
from edgethermo_export.backends import native
from edgethermo_export.program import Floats, Program
from edgethermo_export.reference import Reference
from edgethermo_export.targets import Target, load_target
from edgethermo_runtime.interface import StateLayout
from edgethermo_runtime.runners.native import NativeRunner


def shared_library(
    program: Program, target: Target, options: native.Options | None = None
) -> tuple[bytes, StateLayout]:
    sources = native.generate(
        program, options or native.Options(lanes=target.lanes, registers=target.registers)
    )
    return toolchain.shared_library(toolchain.compile_object(sources.files, target), target), sources.state


def replay(program: Program, inputs: Floats, settings: Floats | None = None) -> Floats:
    """From a fresh state, steps through `[ticks, 1 + channels]`, and returns `[ticks, outputs]`."""
    build = _for_this_machine(program)
    if build is None:
        return Reference(program, settings).replay(inputs)
    runner = NativeRunner([build[0]], program.interface, build[1])
    if settings is not None:
        runner.configure(
            {s.name: value for s, value in zip(program.interface.settings, settings, strict=True)}
        )
    outputs = runner.replay(np.ascontiguousarray(inputs, np.float32))
    return np.frombuffer(outputs, np.float32).reshape(len(inputs), len(program.interface.outputs))


@lru_cache(maxsize=2)
def _for_this_machine(program: Program) -> tuple[bytes, StateLayout] | None:
    """None where the reference has to stand in: off Linux, or for an imported net's odd operator."""
    try:
        return shared_library(program, load_target()) if sys.platform == "linux" else None
    except native.Unsupported:
        return None
