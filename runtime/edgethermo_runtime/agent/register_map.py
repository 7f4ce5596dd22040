"""Where results lie in the agent's own Modbus registers.

An output keeps its address on a device for good, so a new release can never move a value under a SCADA tag.
"""

import math
from collections.abc import Sequence

from edgethermo_runtime.agent.registers import encode
from edgethermo_runtime.agent.results import Result
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import STATUSES, Interface
from edgethermo_runtime.stepping.rows import text_cell

FIRST_ALARM, FIRST_VALUE, REGISTERS = 10, 200, 4096
UNKNOWN = 0xFFFF


def assign(values: list[str], alarms: list[str], interface: Interface) -> tuple[list[str], list[str]]:
    """The names in register order, with a release's new ones after those that the device has had."""
    values, alarms = (
        list(dict.fromkeys(names + [output.name for output in interface.outputs if output.kind == kind]))
        for names, kind in ((values, "value"), (alarms, "alarm"))
    )
    if FIRST_ALARM + len(alarms) > FIRST_VALUE or FIRST_VALUE + 2 * len(values) > REGISTERS:
        raise BadInput(
            f"A device has room for {FIRST_VALUE - FIRST_ALARM} alarms and {(REGISTERS - FIRST_VALUE) // 2} "
            "values over all its releases. Split the model between agents, each with its own --root."
        )
    return values, alarms


def image(
    values: Sequence[str], alarms: Sequence[str], order: str, result: Result, time: float, beats: int
) -> list[int]:
    """The registers up to the last value, for a result and its tick in Unix seconds."""
    words = [
        STATUSES.index(result.status),
        beats % (1 << 16),
        *encode(int(time) % (1 << 32), "uint32", order),
        *encode(result.release % (1 << 32), "uint32", order),
    ]
    words += [0] * (FIRST_ALARM - len(words))
    words += [UNKNOWN if (active := result.alarms.get(name)) is None else int(active) for name in alarms]
    words += [UNKNOWN] * (FIRST_VALUE - len(words))
    for name in values:
        value = result.outputs.get(name)
        words += encode(math.nan if value is None else value, "float32", order)
    return words


def point_list(values: Sequence[str], alarms: Sequence[str], interface: Interface, order: str) -> str:
    """The registers as CSV, for whoever configures SCADA."""
    units = {output.name: output.unit or "" for output in interface.outputs}
    unused = "not in this release"
    rows = [
        (0, "status", "uint16", "", "", "; ".join(f"{code} {word}" for code, word in enumerate(STATUSES))),
        (1, "heartbeat", "uint16", "", "", "counts the seconds that the agent has run"),
        (2, "time", "uint32", order, "s", "the tick in Unix seconds"),
        (4, "release", "uint32", order, "", "the release that gave the result"),
    ]
    for index, name in enumerate(alarms):
        meaning = f"0 clear; 1 active; {UNKNOWN} unknown" if name in units else unused
        rows.append((FIRST_ALARM + index, name, "uint16", "", "", meaning))
    for index, name in enumerate(values):
        meaning = "NaN when empty" if name in units else unused
        rows.append((FIRST_VALUE + 2 * index, name, "float32", order, units.get(name, ""), meaning))
    lines = [
        ",".join([str(address), str(30001 + address), *map(text_cell, cells)]) for address, *cells in rows
    ]
    return "\n".join(["address,reference,name,type,order,unit,meaning", *lines, ""])
