"""What the control room is told: each tick's result, each change of an alarm, and the state right now."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from edgethermo_runtime.interface import STATUSES, Output
from edgethermo_runtime.stepping.rows import number_cells, words_of

Alarms = dict[str, bool | None]
"""None for an alarm that the running release does not watch, or has not judged yet."""


class Result(NamedTuple):
    time: str | None
    """The tick's stamp. None until a device's first tick."""
    release: int
    status: str
    outputs: dict[str, float | str | None]
    alarms: Alarms

    def number(self, output: Output) -> float:
        """A value, or a label's index, for a sink that has no text. NaN if it is empty."""
        value = self.outputs.get(output.name)
        if isinstance(value, str):
            return output.labels.index(value) if value in output.labels else math.nan
        return math.nan if value is None else value


def result_of(
    outputs: Sequence[Output], row: Sequence[float], time: str, release: int, before: Alarms
) -> Result:
    """A model's output row by name. An alarm without an answer stays as it was `before`."""
    result = Result(time, release, "good", {}, {})
    for output, value, cell in zip(outputs, row, number_cells(row), strict=True):
        if output.kind == "status":
            result = result._replace(status=STATUSES[int(value)])
        elif output.kind == "alarm":
            result.alarms[output.name] = before.get(output.name) if math.isnan(value) else value > 0.5
        elif output.kind == "label":
            result.outputs[output.name] = words_of(output).get(value)
        else:
            result.outputs[output.name] = float(cell) if math.isfinite(value) else None
    return result


def explanation(result: Result, outputs: Sequence[Output], alarm: str) -> dict[str, Any]:
    """The cause, value and level of an alarm, as far as the model has them."""
    return {
        output.role: result.outputs.get(output.name)
        for output in outputs
        if output.alarm == alarm and output.role
    }


class Present(NamedTuple):
    """The latest result and how long it holds. Other threads read it, so it never changes."""

    result: Result = Result(None, 0, "invalid", {}, {})
    time: float = 0.0
    """The result's tick in Unix seconds."""
    stale_at: float = -math.inf
    """An uptime."""

    @staticmethod
    def from_json(stored: list[Any]) -> "Present":
        return Present(Result(*stored[0]), *stored[1:]) if stored else Present()

    def at(self, uptime: float) -> Result:
        """Once stale, the result is invalid and has no outputs, even if the agent hangs. Alarms stand."""
        if uptime < self.stale_at:
            return self.result
        return self.result._replace(status="invalid", outputs=dict.fromkeys(self.result.outputs))
