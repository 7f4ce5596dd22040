"""Writes a lowered program as a header, a C file that its structure fixes, and a file of its numbers."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from string import Template
from typing import Any

import numpy as np

from edgethermo_export import program as ir
from edgethermo_export.backends.native.emit.block import VERSION, ParameterBlock
from edgethermo_export.backends.native.emit.bytecode import Assembler
from edgethermo_export.backends.native.emit.header import describe
from edgethermo_export.backends.native.emit.library import KERNELS, kernels_for
from edgethermo_export.backends.native.emit.printer import Printer
from edgethermo_export.backends.native.emit.text import indent
from edgethermo_export.backends.native.ir.function import Function
from edgethermo_export.backends.native.ir.loops import Buffer, padded
from edgethermo_export.backends.native.lower.program import lower
from edgethermo_export.backends.native.optimise.expansion import optimised
from edgethermo_export.backends.native.optimise.layout import Arrangement, arrange, whole_lines
from edgethermo_export.backends.native.options import Options
from edgethermo_export.program.parameters import meaning
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import StateLayout

NET_PARAMETER = ",\n    void (*net)(int index, const float *in, float *out)"


@dataclass(frozen=True)
class Sources:
    files: dict[str, str]
    state: StateLayout
    block: bytes
    """The parameters, as `load` takes them."""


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
    layout = arrange(code, history, options.lanes)
    state = _State(step, layout)
    printer = Printer(step, state.delays, history)
    assembler = Assembler(printer) if options.smallest else None
    lines = assembler.lines(code) if assembler else list(map(printer.instruction, code))
    body = "\n".join([*_declarations(layout, options), *printer.pages(), "", *lines])
    settings = program.default_settings() if program.interface.settings else np.zeros(1, np.float32)
    tables = {"settings": settings, **printer.parameters(), "initial": state.initial}
    block = ParameterBlock(tables, for_vectors=options.lanes > 1)
    fields: dict[str, Any] = {
        "block": block.declaration(),
        "definitions": "\n\n".join(
            [*printer.definitions(), *([assembler.definition()] if assembler else [])]
        ),
        "step": indent(body),
        "remember": indent("\n".join(state.remember)),
        "reset": indent("\n".join(state.reset)),
        "members": indent("\n".join(state.members)),
        "net_parameter": NET_PARAMETER if options.delegate_nets else "",
        "net_argument": ", net" if options.delegate_nets else "",
    }
    code_and_data = "\n".join([*fields.values(), _template("model.c").template, "ET_ALIGNED"])
    fields["kernels"] = kernels_for(code_and_data, options)
    # All that fixes the code and the block's layout, but not the names that a prefix changes.
    structure = hashlib.sha256(repr([code_and_data, fields["kernels"], meaning(program.interface)]).encode())
    structure_id, model_id = structure.hexdigest()[:16], ir.identity(program)
    content = block.to_bytes(structure_id, model_id, program.interface.memory)
    fields |= {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "model_id": model_id,
        "structure_id": structure_id,
        "structure": ", ".join(map(hex, np.frombuffer(bytes.fromhex(structure_id), "<u4").tolist())),
        "version": VERSION,
        "interface": describe(program.interface, prefix),
        "saved_bytes": state.layout.saved,
        "block_bytes": block.size,
        "scratch": state.scratch,
        "built_in": block.definition(content, options.portable),
    }
    files = {
        f"{prefix}{end}": _template(f"model{end}").substitute(fields) for end in (".h", ".c", "_parameters.c")
    }
    return Sources(files, state.layout, content)


def _template(name: str) -> Template:
    return Template((KERNELS / f"{name}.in").read_text("utf-8"))


class _State:
    """The state's members, and the lines that start them and carry them on."""

    def __init__(self, step: Function, layout: Arrangement) -> None:
        self.members: list[str] = []
        self.reset: list[str] = []
        self.remember: list[str] = []
        self.delays: dict[Buffer, int] = {}
        floats, durable, initial = 0, {}, list[float]()
        for history in layout.histories:
            name, row, slack = history.buffer.name, history.buffer.size, history.slack
            self.members.append(f"float {name}[{history.size}];")
            self.reset.append(f"et_fill(asset->{name}, ET_NAN, {history.size});")
            when = f"if ((tick + 1) % {slack} == 0)\n    " * (slack > 1)
            self.remember.append(f"{when}et_slide(asset->{name}, {slack * row}, {history.ticks * row});")
            floats += history.size
        for buffer, delay in step.delays.items():
            self.delays[buffer] = len(initial)
            if delay.durable:
                durable[delay.durable] = (floats + len(initial), buffer.size)
            spare = padded(buffer.size, step.options.pack) - buffer.size
            initial += np.pad(delay.initial.ravel(), (0, spare), "edge").tolist()
        self.initial = np.array(initial or [0], np.float32)
        saved = floats + self.initial.size + 1
        # The block's address has two words to itself, so that the layout is the same for every compiler.
        whole = whole_lines if step.options.lanes > 1 else lambda words: words + words % 2
        size = whole(saved + 2)
        self.members += [f"float delays[{self.initial.size}];", "uint32_t tick;"]
        self.members += [f"uint32_t padding[{size - saved - 2}];"] * (size > saved + 2)
        self.scratch = layout.scratch_size + layout.scratch_size % 2
        self.layout = StateLayout(4 * (size + self.scratch), 4 * saved, durable)


def _declarations(layout: Arrangement, options: Options) -> Iterator[str]:
    for history in layout.histories:
        name, row = history.buffer.name, history.buffer.size
        moved = f" + tick % {history.slack} * {row}" * (history.slack > 1)
        yield f"float *const {name} = asset->{name} + {history.ticks * row}{moved};"
    if layout.scratch:
        # A small core reaches only a kilobyte from a pointer.
        origin = "et_origin((uintptr_t)scratch->values)" if options.small_core else "scratch->values"
        yield f"float *const work = {origin};"
    for buffer, offset in layout.scratch.items():
        yield f"float *const {buffer.name} = work + {offset};"
    for buffer in layout.stack:
        yield f"float {buffer.name}[{padded(buffer.size, options.pack)}];"
