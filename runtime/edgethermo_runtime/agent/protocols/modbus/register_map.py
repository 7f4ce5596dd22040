"""Where results lie in the agent's own Modbus registers.

An output keeps its address on a device for good, so a new release can never move a value under a SCADA tag.
"""

import math

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.protocols.modbus.registers import encode
from edgethermo_runtime.agent.uptime import uptime
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import STATUSES, Interface
from edgethermo_runtime.stepping.rows import text_cell

FIRST_ALARM, FIRST_VALUE, REGISTERS = 10, 200, 4096
UNKNOWN = 0xFFFF


def assign(points: dict[str, int], interface: Interface) -> dict[str, int]:
    """Each output's address, with a release's new ones after those that the device has had."""
    points = dict(points)
    for name, kind, *_ in interface.outputs:
        if kind != "status" and name not in points:
            span = range(FIRST_ALARM, FIRST_VALUE) if kind == "alarm" else range(FIRST_VALUE, REGISTERS, 2)
            if not (free := [address for address in span if address not in points.values()]):
                raise BadInput(f"The registers have room for {len(span)} of an asset's {kind}s in all.")
            points[name] = free[0]
    return points


def image(asset: Asset, order: str, beats: int) -> list[int]:
    """The registers up to the last value."""
    present, points = asset.present, asset.progress.points["registers"]
    result = present.at(uptime())
    numbers = {output.name: result.number(output) for output in asset.release.interface.outputs}
    words = [STATUSES.index(result.status), beats % (1 << 16)]
    for number in (int(present.time), result.release):
        words += encode(number % (1 << 32), "uint32", order)
    words += [0] * (FIRST_ALARM - len(words)) + [UNKNOWN] * (max(FIRST_VALUE, *points.values()) - FIRST_ALARM)
    for name, address in points.items():
        if address >= FIRST_VALUE:
            words[address : address + 2] = encode(numbers.get(name, math.nan), "float32", order)
        elif (active := result.alarms.get(name)) is not None:
            words[address] = int(active)
    return words


def point_list(points: dict[str, int], interface: Interface, order: str) -> str:
    """The registers as CSV, for whoever configures SCADA."""
    outputs = {output.name: output for output in interface.outputs}
    rows = [
        (0, "status", "uint16", "", "", "; ".join(f"{code} {word}" for code, word in enumerate(STATUSES))),
        (1, "heartbeat", "uint16", "", "", "counts the seconds that the agent has run"),
        (2, "time", "uint32", order, "s", "the tick in Unix seconds"),
        (4, "release", "uint32", order, "", "the release that gave the result"),
    ]
    for name, address in sorted(points.items(), key=lambda point: point[1]):
        output, alarm = outputs.get(name), address < FIRST_VALUE
        labels = [f"{code} {label}" for code, label in enumerate(output.labels if output else ())]
        meaning = f"0 clear; 1 active; {UNKNOWN} unknown" if alarm else "; ".join([*labels, "NaN when empty"])
        form = ("uint16", "", "") if alarm else ("float32", order, (output and output.unit) or "")
        rows.append((address, name, *form, meaning if output else "not in this release"))
    lines = [",".join([str(at), str(30001 + at), *map(text_cell, cells)]) for at, *cells in rows]
    return "\n".join(["address,reference,name,type,order,unit,meaning", *lines, ""])
