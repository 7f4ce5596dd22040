"""Compiles a program for a target, and measures what it needs there."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from edgethermo_export.backends import native
from edgethermo_export.build import elf, toolchain
from edgethermo_export.build.targets import Target, format_bytes, load_target
from edgethermo_export.program import Program


class Footprint(NamedTuple):
    flash: int
    """Bytes of code and weights."""
    ram: int
    """Bytes of state and stack."""

    def fits(self, target: Target) -> bool:
        return self.share(target) <= 1

    def share(self, target: Target) -> float:
        """Of the budget that it takes more of."""
        budgets = zip(self, (target.flash, target.ram), strict=True)
        return max((used / max(budget, 0.5) for used, budget in budgets if budget is not None), default=0)

    def describe(self, target: Target) -> str:
        def share(used: int, budget: int | None) -> str:
            return format_bytes(used) + ("" if budget is None else f" of {format_bytes(budget)}")

        return f"flash {share(self.flash, target.flash)}, RAM {share(self.ram, target.ram)}"


@dataclass(frozen=True)
class Compiled:
    """A program as C, and as the object file that every other artefact links."""

    options: native.Options
    sources: native.Sources
    code: bytes
    stack: int
    """A bound in bytes."""
    footprint: Footprint


def compile_program(program: Program, target: Target, options: native.Options) -> Compiled:
    sources = native.generate(program, options)
    code = toolchain.compile_object(sources.files, target)
    functions = [f"{options.prefix}_{verb}" for verb in ("step", "replay", "reset", "load")]
    linked = elf.sizes(toolchain.linked_alone([code], functions, target))
    stack = elf.stack_bound([code, toolchain.support_functions(target)], functions, target.bare_metal)
    used = Footprint(linked.stored, linked.writable + sources.state.size + stack)
    return Compiled(options, sources, code, stack, used)


def compile_to_fit(
    program: Program, target: Target, narrow_weights: bool = False, trees_as_data: bool = False
) -> Compiled:
    """The fastest code that fits, or else what comes nearest. Models of one structure get the same form."""
    options = native.Options.for_target(target, narrow_weights=narrow_weights, trees_as_data=trees_as_data)
    tried = [compile_program(program, target, options)]
    for fallback in options.fallbacks():
        if tried[-1].footprint.fits(target):
            return tried[-1]
        # Only a shortage of RAM is helped by repeating work.
        if fallback.streaming or all(each.footprint.ram > (target.ram or math.inf) for each in tried[-2:]):
            with suppress(native.Unsupported):
                tried.append(compile_program(program, target, fallback))
    return min(tried, key=lambda compiled: compiled.footprint.share(target))


def footprint(program: Program, target: Target | str, narrow_weights: bool = False) -> Footprint:
    """The flash and RAM that an export for this target would use. It refuses just those that do not fit."""
    return compile_to_fit(program, load_target(target), narrow_weights).footprint
