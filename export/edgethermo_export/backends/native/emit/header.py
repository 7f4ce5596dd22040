"""A program's interface as C: counts, positions, and the values that its outputs can have."""

from collections.abc import Iterator, Sequence

from edgethermo_export.backends.native.emit.text import c_float, c_names, c_string
from edgethermo_runtime.interface import STATUSES, Channel, Interface


def describe(interface: Interface, prefix: str) -> str:
    upper, channels, outputs, settings = (
        prefix.upper(),
        interface.channels,
        interface.outputs,
        interface.settings,
    )
    counts: dict[str, float] = {
        "INPUTS": 1 + len(channels),
        "OUTPUTS": len(outputs),
        "SETTINGS": len(settings),
        "MEMORY": interface.memory,
    }
    if interface.timing:
        counts["PERIOD_S"] = float(interface.timing.period_s)
    clock = ("CLOCK", "the tick's wall-clock time, in seconds since Monday 00:00")
    parts = [
        "\n".join(f"#define {upper}_{name} {count!r}" for name, count in counts.items()),
        _enum("Positions in the inputs.", f"{upper}_IN", [clock, *((c.name, _about(c)) for c in channels)]),
        _enum(
            "Positions in the outputs.", f"{upper}_OUT", [(o.name, _quoted(o.name, o.unit)) for o in outputs]
        ),
        _enum(
            "Positions in the settings.",
            f"{upper}_SET",
            [(s.name, _quoted(s.description, s.unit)) for s in settings],
        ),
        *_lists(interface, upper),
        _enum("Values of the status output.", f"{upper}_STATUS", [(name, "") for name in STATUSES]),
        *_labels(interface, prefix),
    ]
    return "\n\n".join(filter(None, parts))


def _lists(interface: Interface, upper: str) -> Iterator[str]:
    lists = {
        "DEFAULT_SETTINGS": [c_float(each.default) for each in interface.settings],
        "SETTING_UNITS": [c_string(each.unit or "") for each in interface.settings],
        "INPUT_UNITS": ['"s"', *(c_string(each.unit or "") for each in interface.channels)],
        "OUTPUT_UNITS": [c_string(each.unit or "") for each in interface.outputs],
    }
    lines = (f"\n#define {upper}_{name} {{{', '.join(items)}}}" for name, items in lists.items() if items)
    yield '/* Initialisers for arrays in those orders. A unit is UTF-8, or "" if none is known. */' + "".join(
        lines
    )


def _labels(interface: Interface, prefix: str) -> Iterator[str]:
    """An enum for each output that is an index into texts, and a function that gives the texts."""
    upper, outputs = prefix.upper(), interface.outputs
    named = [(name, o) for name, o in zip(c_names(o.name for o in outputs), outputs, strict=True) if o.labels]
    tests = []
    constants = iter(c_names(f"{name} {label or 'none'}" for name, o in named for label in o.labels))
    for name, output in named:
        entries = [(next(constants), c_string(label)) for label in output.labels]
        yield _enum(f"Values of the output {c_string(output.name)}.", f"{upper}_LABEL", entries)
        tests += [
            f"    if (output == {upper}_OUT_{name} && index == {upper}_LABEL_{constant}) return {text};\n"
            for constant, text in entries
        ]
    if tests:
        yield (
            "/* The UTF-8 text that `value` stands for in the output at this position, or NULL for none. */\n"
            f"static inline const char *{prefix}_label(int output, float value)\n{{\n"
            "    const int index = value >= 0 && value < 1e6f ? (int)value : -1;\n"
            f"{''.join(tests)}    return NULL;\n}}"
        )


def _about(channel: Channel) -> str:
    about = _quoted(channel.name, channel.unit)
    if channel.role == "start":
        return f"{about}: no sensor. Pass NaN, or at the first tick the temperature to start from"
    if channel.average == "rms":
        return f"{about}: the root mean square of the period's readings, with the sign of their mean"
    if channel.role != "plan":
        return about
    when = f"{channel.horizon_s:.10g} s from now"
    return f"{about}: a plan. Pass what {_quoted(channel.column)} is expected to read {when}, or NaN"


def _quoted(*texts: str | None) -> str:
    return ", ".join(c_string(text) for text in texts if text)


def _enum(title: str, prefix: str, entries: Sequence[tuple[str, str]]) -> str:
    """Each entry is a name and a comment."""
    lines = "".join(
        f"    {prefix}_{name},{f' /* {note} */' * bool(note)}\n"
        for name, (_, note) in zip(c_names(name for name, _ in entries), entries, strict=True)
    )
    return f"/* {title} */\nenum {{\n{lines}}};" if entries else ""
