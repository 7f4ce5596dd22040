"""Runs a program over a whole history, as the compiled code that ships. For training and scoring."""

import math
import platform
import sys
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from edgethermo_export.backends import native
from edgethermo_export.build import toolchain
from edgethermo_export.build.targets import HOST, Target, load_target
from edgethermo_export.build.toolchain import Level
from edgethermo_export.program import Floats, Forest, Graph, Program
from edgethermo_export.program.reference import Reference
from edgethermo_runtime.interface import StateLayout
from edgethermo_runtime.runners import Runner
from edgethermo_runtime.runners.native import NativeRunner

# Unoptimised code compiles three times as fast and runs a tenth as fast. It wins below this much work, which
# is counted in trees walked. Above it, -O2 would earn back its longer compile only after 500,000 ticks.
OPTIMISE_FROM, ARITHMETIC_WORK, NET_WORK = 7_000_000, 100, 10_000


def compiled(
    program: Program, target: Target, options: native.Options | None = None, level: Level = "-O2"
) -> NativeRunner:
    """The program, built for a target that this machine runs, loaded, and in a fresh state."""
    library, layout = shared_library(program, target, options, level)
    return NativeRunner([library], program.interface, layout)


# Training replays one program several times.
@lru_cache(maxsize=8)
def shared_library(
    program: Program, target: Target, options: native.Options | None = None, level: Level = "-O2"
) -> tuple[bytes, StateLayout]:
    sources = native.generate(program, options or native.Options.for_target(target, packs=level != "-O0"))
    code = toolchain.compile_object(sources.files, target, level)
    # At -O2 it is the library that ships.
    link = toolchain.shared_library if level == "-O2" else toolchain.library_for_this_process
    return link(code, target), sources.state


def replay(
    program: Program,
    inputs: Floats,
    settings: Floats | None = None,
    starts: Sequence[int] = (0,),
    target: str = HOST,
) -> Floats:
    """Steps through `[ticks, 1 + channels]`, afresh from each of `starts`, and returns `[ticks, outputs]`.

    The reference stands in where compiled code cannot run: off Linux, or for an imported net's odd operator.
    """
    runner = _quickest(program, len(inputs), target)
    runs = np.split(np.ascontiguousarray(inputs, np.float32), list(starts[1:]))
    if runner is None:
        return np.concatenate([Reference(program, settings).replay(run) for run in runs])
    if settings is not None:
        runner.configure(
            {s.name: value for s, value in zip(program.interface.settings, settings, strict=True)}
        )
    return replay_runs(runner, runs)


def replay_endings(program: Program, starts: Sequence[Floats], endings: Floats) -> Floats:
    """The outputs for `[starts, endings, ticks, inputs]`, each ending after the rows of its start."""
    runner = _quickest(program, sum(map(len, starts)) + math.prod(endings.shape[:3]), HOST)
    outputs = []
    for start, own in zip(starts, endings, strict=True):
        if runner is None:
            outputs += [replay(program, np.vstack([start, ending]))[len(start) :] for ending in own]
            continue
        replay_runs(runner, [start])
        state = runner.save()
        for ending in own:
            runner.restore(state)
            outputs.append(np.frombuffer(runner.replay(ending), np.float32))
    return np.reshape(outputs, (*endings.shape[:3], -1))


def replay_anywhere(program: Program, inputs: Floats, settings: Floats | None = None) -> Floats:
    """The same bits on every x86 machine, whatever its vectors, for answers that go into a bundle."""
    return replay(program, inputs, settings, target="x86-64-v2" if platform.machine() == "x86_64" else HOST)


def replay_runs(runner: Runner, runs: Sequence[Floats]) -> Floats:
    """`[ticks, outputs]` of the runs end to end, each from a fresh state."""
    outputs = []
    for run in runs:
        runner.reset()
        outputs.append(np.frombuffer(runner.replay(run), np.float32))
    return np.concatenate(outputs).reshape(-1, len(runner.interface.outputs))


def _quickest(program: Program, ticks: int, target: str) -> NativeRunner | None:
    level: Level = "-O1" if ticks * _work(program) > OPTIMISE_FROM else "-O0"
    try:
        return compiled(program, load_target(target), level=level) if sys.platform == "linux" else None
    except native.Unsupported:
        return None


def _work(program: Program) -> int:
    trees = sum(int(node.model.num_tree) for node in program.nodes if isinstance(node, Forest))
    nets = sum(isinstance(node, Graph) and node.is_net for node in program.nodes)
    return ARITHMETIC_WORK + trees + NET_WORK * nets
