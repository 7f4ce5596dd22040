"""Writes a lowered program as a header and a C file, beside the kernels that they use."""

import re
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from edgethermo_export import program as ir
from edgethermo_export.backends.native import cells as cell
from edgethermo_export.backends.native.cells import Cells
from edgethermo_export.backends.native.function import Function
from edgethermo_export.backends.native.layout import LINE, Layout, arrange, whole_lines
from edgethermo_export.backends.native.lowering import lower
from edgethermo_export.backends.native.options import Options
from edgethermo_export.backends.native.text import c_float, c_names, c_string, c_table, indent
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import STATUSES, Interface, StateLayout

KERNELS = files(__package__) / "kernels"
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
    step, delays = lower(program, options)
    outputs = next(number for number, buffer in enumerate(step.buffers) if buffer.name == ir.OUTPUTS)
    layout = arrange(step, [outputs, *(_number(following) for _, following in delays.values())])
    state = _State(step, layout, delays)
    used = dict.fromkeys(name for statement in layout.statements for name in statement.definitions)
    fields = {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "lanes": options.lanes,
        "net_parameter": NET_PARAMETER if options.delegate_nets else "",
        "net_argument": ", net" if options.delegate_nets else "",
        "interface": _describe(program.interface, prefix.upper()),
        "saved_bytes": state.layout.saved,
        "members": indent("\n".join(state.members)),
        "default_settings": ", ".join(map(c_float, program.default_settings())) or "0",
        "definitions": "\n\n".join([*(step.definitions[name] for name in used), *state.tables]),
        "reset": indent("\n".join(state.reset)),
        "step": indent(_body(step, layout)),
        "remember": indent("\n".join(state.remember)),
    }
    kernels = {entry.name: entry.read_text("utf-8") for entry in sorted(KERNELS.iterdir(), key=str)}
    written = {f"{prefix}.{end}": Template(kernels.pop(f"model.{end}.in")).substitute(fields) for end in "hc"}
    return Sources(written | kernels, state.layout)


def _number(cells: Cells) -> int:
    return cell.locate(int(cells.flat[0]))[0]


class _State:
    """The state's members, and the lines that start and update them."""

    def __init__(self, step: Function, layout: Layout, delays: dict[ir.Delay, tuple[Cells, Cells]]) -> None:
        self.members: list[str] = []
        self.tables: list[str] = []
        self.reset: list[str] = []
        self.remember: list[str] = []
        floats, durable = 0, {}
        # Rings of whole cache lines come first, where they stay aligned.
        for number, ticks in sorted(
            layout.history.items(), key=lambda item: step.buffers[item[0]].size % LINE > 0
        ):
            buffer = step.buffers[number]
            self.members.append(f"float {buffer.name}_past[{ticks}][{buffer.size}];")
            self.reset.append(f"FORGET({buffer.name});")
            self.remember.append(
                f"et_copy(PAST({buffer.name}, 0), {'&' * buffer.is_scalar}{buffer.name}, {buffer.size});"
            )
            floats += ticks * buffer.size
        for delay, (held, following) in delays.items():
            name = step.buffers[_number(held)].name.removeprefix("state->")
            note = f" /* {c_string(delay.durable.role)} */" if delay.durable else ""
            self.members.append(f"float {name}[{held.size}];{note}")
            self.tables.append(c_table(f"{name}_initial", delay.initial))
            self.reset.append(f"et_copy(state->{name}, {name}_initial, {held.size});")
            self.remember.append(f"et_copy(state->{name}, {step.pointer(following)}, {held.size});")
            if delay.durable:
                durable[delay.durable] = (floats, held.size)
            floats += held.size
        saved = floats + 1
        self.members.append("uint32_t tick;")
        if padding := whole_lines(saved) - saved:
            self.members.append(f"float padding[{padding}];")
        self.members.append(f"float scratch[{layout.scratch_size}];")
        self.layout = StateLayout(4 * (saved + padding + layout.scratch_size), 4 * saved, durable)


def _body(step: Function, layout: Layout) -> str:
    lines, declared = [], set[int]()
    for statement in layout.statements:
        text = statement.text
        for number in sorted(statement.writes - declared):
            buffer = step.buffers[number]
            if number in layout.scratch:
                lines.append(f"float *const {buffer.name} = state->scratch + {layout.scratch[number]};")
            elif buffer.is_scalar and text.startswith(f"{buffer.name} = "):
                text = f"float {text}"
            elif buffer.temporary:
                lines.append(f"float {buffer.name}{'' if buffer.is_scalar else [buffer.size]};")
        declared |= statement.writes
        lines.append(text)
    return "\n".join(lines)


def _describe(interface: Interface, prefix: str) -> str:
    def enum(title: str, kind: str, notes: dict[str, str]) -> str:
        entries = "".join(
            f"    {prefix}_{kind}_{name},{f' /* {note} */' * bool(note)}\n" for name, note in notes.items()
        )
        return f"/* {title} */\nenum {{\n{entries}}};" if notes else ""

    def labelled(names: list[str], notes: list[list[str | None]], *taken: str) -> dict[str, str]:
        spelled = [", ".join(c_string(part) for part in note if part) for note in notes]
        return dict(zip(c_names(names, taken), spelled, strict=True))

    channels, outputs, settings = interface.channels, interface.outputs, interface.settings
    inputs = {"CLOCK": "the tick's wall-clock time, in seconds since Monday 00:00"}
    inputs |= labelled([c.name for c in channels], [[c.name, c.unit] for c in channels], "CLOCK")
    counts = {
        "INPUTS": len(inputs),
        "OUTPUTS": len(outputs),
        "SETTINGS": len(settings),
        "MEMORY": interface.memory,
    }
    period = [f"#define {prefix}_PERIOD_S {float(interface.timing.period_s)!r}"] if interface.timing else []
    parts = [
        "\n".join([*(f"#define {prefix}_{name} {count}" for name, count in counts.items()), *period]),
        enum("Positions in the inputs.", "IN", inputs),
        enum(
            "Positions in the outputs.",
            "OUT",
            labelled([o.name for o in outputs], [[o.name, o.unit] for o in outputs]),
        ),
        enum(
            "Positions in the settings.",
            "SET",
            labelled([s.name for s in settings], [[s.description] for s in settings]),
        ),
        enum("Values of the status output.", "STATUS", dict.fromkeys(c_names(STATUSES), "")),
    ]
    return "\n\n".join(filter(None, parts))
