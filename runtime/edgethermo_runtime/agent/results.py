"""What the control room is told: each tick's result, each change of an alarm, and the state right now."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from edgethermo_runtime.interface import STATUSES, Output
from edgethermo_runtime.stepping.rows import number_cells

Alarms = dict[str, bool | None]
"""None for an alarm that the running release does not watch, or has not judged yet."""


class Result(NamedTuple):
    time: str | None
    """The tick's stamp. None until a device's first tick."""
    release: int
    status: str
    outputs: dict[str, float | None]
    alarms: Alarms


class Message(NamedTuple):
    sequence: int
    topic: str
    """Below the site's own topic."""
    payload: str

    @property
    def is_alarm(self) -> bool:
        return self.topic != "result"


def result_of(
    outputs: Sequence[Output], row: Sequence[float], time: str, release: int, before: Alarms
) -> Result:
    """A model's output row by name. An alarm without an answer stays as it was `before`."""
    status, values = "good", {}
    alarms: Alarms = {}
    for output, value, cell in zip(outputs, row, number_cells(row), strict=True):
        if output.kind == "status":
            status = STATUSES[int(value)]
        elif output.kind == "alarm":
            alarms[output.name] = before.get(output.name) if math.isnan(value) else value > 0.5
        else:
            values[output.name] = float(cell) if math.isfinite(value) else None
    return Result(time, release, status, values, alarms)


def messages_for(result: Result, before: Alarms, sequence: int) -> list[Message]:
    """The alarms that changed and then the result, numbered on from `sequence`."""
    bodies: list[tuple[str, dict[str, Any]]] = [
        # Percent signs keep a name with / + or # in it to one level of the topic.
        (f"alarm/{quote(name, safe='')}", {"time": result.time, "alarm": name, "active": active})
        for name in before | result.alarms
        if (active := result.alarms.get(name)) != before.get(name)
    ]
    bodies.append(("result", result._asdict()))
    return [
        Message(number, topic, to_json({"sequence": number} | body))
        for number, (topic, body) in enumerate(bodies, sequence + 1)
    ]


class Present(NamedTuple):
    """The latest result and how long it holds. Other threads read it, so it never changes."""

    result: Result
    time: float = 0.0
    """The result's tick in Unix seconds."""
    stale_at: float = -math.inf
    """An uptime."""

    def at(self, uptime: float) -> Result:
        """Once stale, the result is invalid and has no outputs, even if the agent hangs. Alarms stand."""
        if uptime < self.stale_at:
            return self.result
        return self.result._replace(status="invalid", outputs=dict.fromkeys(self.result.outputs))


def to_json(body: Mapping[str, Any]) -> str:
    return json.dumps(body, separators=(",", ":"), allow_nan=False)
