"""Writes a lowered program as a header and a C file, beside the kernels that they use."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from string import Template

import numpy as np

from edgethermo_export import program as ir
from edgethermo_export.backends.native.emit.header import describe
from edgethermo_export.backends.native.emit.printer import Printer
from edgethermo_export.backends.native.emit.text import c_float, c_string, indent
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.ir.loops import padded
from edgethermo_export.backends.native.lower.program import lower
from edgethermo_export.backends.native.optimise.expansion import optimised
from edgethermo_export.backends.native.optimise.layout import Arrangement, arrange, whole_lines
from edgethermo_export.backends.native.options import Options
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import StateLayout

KERNELS = files("edgethermo_export.backends.native") / "kernels"
NET_PARAMETER = ",\n    void (*net)(int index, const float *in, float *out)"


@dataclass(frozen=True)
class Sources:
    files: dict[str, str]
    state: StateLayout


def generate(program: ir.Program, options: Options) -> Sources:
    prefix = options.prefix
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", prefix) or re.match(
        "(et|edgethermo)(_|$)", prefix, re.IGNORECASE
    ):
        raise BadInput(
            f"{prefix!r} cannot start C names. Use letters, digits and _, and not 'et' or 'edgethermo'."
        )
    step = lower(program, options)
    code, history = optimised(step)
    layout, printer = arrange(code, history, options.lanes), Printer(options)
    state = _State(step, layout, printer)
    body = "\n".join([*_declarations(layout, options), "", *map(printer.instruction, code)])
    fields = {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "lanes": options.lanes,
        "pack": options.pack,
        "slow_fma": int(options.slow_fma),
        "net_parameter": NET_PARAMETER if options.delegate_nets else "",
        "net_argument": ", net" if options.delegate_nets else "",
        "interface": describe(program.interface, prefix),
        "saved_bytes": state.layout.saved,
        "members": indent("\n".join(state.members)),
        "default_settings": ", ".join(map(c_float, program.default_settings())) or "0",
        "definitions": "\n\n".join(printer.definitions()),
        "reset": indent("\n".join(state.reset)),
        "step": indent(body),
        "remember": indent("\n".join(state.remember)),
    }
    kernels = {entry.name: entry.read_text("utf-8") for entry in sorted(KERNELS.iterdir(), key=str)}
    written = {f"{prefix}.{end}": Template(kernels.pop(f"model.{end}.in")).substitute(fields) for end in "hc"}
    return Sources(written | kernels, state.layout)


class _State:
    """The state's members, and the lines that start them and carry them on."""

    def __init__(self, step: Function, layout: Arrangement, printer: Printer) -> None:
        self.members: list[str] = []
        self.reset: list[str] = []
        self.remember: list[str] = []
        floats, durable = 0, {}
        for history in layout.histories:
            name, row, slack = history.buffer.name, history.buffer.size, history.slack
            self.members.append(f"float {name}[{history.size}];")
            self.reset.append(f"et_fill(state->{name}, ET_NAN, {history.size});")
            when = f"if ((tick + 1) % {slack} == 0)\n    " * (slack > 1)
            self.remember.append(f"{when}et_slide(state->{name}, {slack * row}, {history.ticks * row});")
            floats += history.size
        for buffer, delay in step.delays.items():
            size = padded(delay.initial.size, step.options.pack)
            note = f" /* {c_string(delay.durable.role)} */" if delay.durable else ""
            self.members.append(f"float {buffer.name}[{size}];{note}")
            initial = step.table(
                "initial", np.pad(delay.initial.ravel(), (0, size - delay.initial.size), "edge")
            )
            self.reset.append(f"et_copy({printer.name(buffer)}, {printer.name(initial)}, {size});")
            if delay.durable:
                durable[delay.durable] = (floats, delay.initial.size)
            floats += size
        saved = floats + 1
        self.members.append("uint32_t tick;")
        if padding := whole_lines(saved) - saved:
            self.members.append(f"float padding[{padding}];")
        self.members.append(f"float scratch[{layout.scratch_size}];")
        self.layout = StateLayout(4 * (saved + padding + layout.scratch_size), 4 * saved, durable)


def _declarations(layout: Arrangement, options: Options) -> Iterator[str]:
    for history in layout.histories:
        name, row = history.buffer.name, history.buffer.size
        moved = f" + tick % {history.slack} * {row}" * (history.slack > 1)
        yield f"float *const {name} = state->{name} + {history.ticks * row}{moved};"
    if layout.scratch:
        # A small core reaches only a kilobyte from a pointer.
        origin = "et_origin((uintptr_t)state->scratch)" if options.small_core else "state->scratch"
        yield f"float *const scratch = {origin};"
    for buffer, offset in layout.scratch.items():
        yield f"float *const {buffer.name} = scratch + {offset};"
    for buffer in layout.stack:
        yield f"float {buffer.name}[{padded(buffer.size, options.pack)}];"
