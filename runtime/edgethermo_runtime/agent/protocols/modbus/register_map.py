"""Where results lie in the agent's own Modbus registers."""

import math
from collections.abc import Iterator

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.points import UNUSED, PointMap, meaning
from edgethermo_runtime.agent.protocols.modbus.registers import encode
from edgethermo_runtime.agent.uptime import uptime
from edgethermo_runtime.interface import STATUSES, Interface, Output

ALARMS, VALUES = range(10, 200), range(200, 4096, 2)
UNKNOWN = 0xFFFF


def image(asset: Asset, points: PointMap, order: str, beats: int) -> list[int]:
    """The registers up to the last value."""
    present, values = asset.present, points.values(asset)
    result, numbers = present.at(uptime()), asset.numbers(present)
    words = [STATUSES.index(result.status), beats % (1 << 16)]
    for number in (int(present.time), result.release):
        words += encode(number % (1 << 32), "uint32", order)
    words += [0] * (ALARMS.start - len(words)) + [UNKNOWN] * len(ALARMS)
    words += encode(math.nan, "float32", order) * (
        VALUES.index(max(values.values(), default=VALUES.start)) + 1
    )
    for name, address in points.alarms(asset).items():
        words[address] = UNKNOWN if (active := result.alarms.get(name)) is None else int(active)
    for name, address in values.items():
        words[address : address + 2] = encode(numbers.get(name, math.nan), "float32", order)
    return words


def point_list(
    asset: Asset, points: PointMap, interface: Interface, order: str
) -> Iterator[tuple[object, ...]]:
    outputs = {output.name: output for output in interface.outputs}
    rows = [
        (0, "status", "uint16", "", "", meaning(Output("", "status"))),
        (1, "heartbeat", "uint16", "", "", "counts the seconds that the agent has run"),
        (2, "time", "uint32", order, "s", "the tick in Unix seconds"),
        (4, "release", "uint32", order, "", "the release that gave the result"),
    ]
    for name, address in points.alarms(asset).items():
        text = f"0 clear; 1 active; {UNKNOWN} unknown" if name in outputs else UNUSED
        rows.append((address, name, "uint16", "", "", text))
    for name, address in points.values(asset).items():
        output = outputs.get(name, Output(name))
        text = "; ".join(filter(None, [meaning(output), "NaN when empty"])) if name in outputs else UNUSED
        rows.append((address, name, "float32", order, output.unit or "", text))
    yield "address", "reference", "name", "type", "order", "unit", "meaning"
    yield from ((address, 30001 + address, *cells) for address, *cells in sorted(rows))
