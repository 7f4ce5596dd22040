"""A first configuration for `train`, from what an inspection found."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgethermo.data.durations import format_duration
from edgethermo.data.options import ReadOptions
from edgethermo_export.atomic import atomic_file
from edgethermo_runtime.errors import BadInput

_AMBIENT = re.compile(r"(?i:ambient|outside|outdoor|air[ _]?temp|t_?amb|ext(?![a-z]))|^ATI?$|环境")
_LOAD = re.compile(r"(?i:load|current|power)|^IL?[123]$|电流|负载")


def write_starter(data: Mapping[str, Any], reading: ReadOptions, path: Path) -> None:
    """`data` is the inspection of some data. An existing file may hold edits, so it is never replaced."""
    if data["kind"] != "data":
        raise BadInput(f"--write-config needs data, and this is a {data['kind']}.")
    if path.exists():
        raise BadInput(f"{path} exists. Remove it, or give --write-config another name.")
    with atomic_file(path) as draft:
        draft.write_text(_starter(data, reading), encoding="utf-8")


def _starter(data: Mapping[str, Any], reading: ReadOptions) -> str:
    channels = {name: c for name, c in data["channels"].items() if c["count"] and c["min"] != c["max"]}
    temperatures = [name for name, channel in channels.items() if channel["is_temperature"]]
    ambient = next((name for name in temperatures if _AMBIENT.search(name)), None)
    loads = [name for name in channels if name not in temperatures and _LOAD.search(name)]
    candidates = (
        [name for name in temperatures if name != ambient] or temperatures or [*data["channels"]][-1:]
    )
    predict = candidates[0]
    loads = [name for name in loads if name != predict]
    copies = {name for group in data["copies"] if predict in group["channels"] for name in group["channels"]}
    inputs = [name for name in channels if name != predict and name not in copies]
    if loads:
        # Another hot part of the asset would follow a fault, and hide it from the estimate.
        inputs = [name for name in inputs if name not in candidates]

    lines = ["# For `edgethermo train DATA --config FILE -o MODEL`. The columns are guesses: check them.", ""]
    lines.append(f"predict = {_toml([predict])}")
    if others := candidates[1:13]:
        lines.append(f"# Other temperatures: {', '.join(map(_toml, others))}")
    lines += ["", "input = [", *(f"    {_toml(name)}," for name in inputs)]
    lines += [
        f"    # {_toml(name)},  # looks like a copy of the predicted column"
        for name in channels
        if name in copies - {predict}
    ]
    lines += ["]", ""]
    if loads:
        phases = [name for name in loads if re.sub("[123]", "", name) == re.sub("[123]", "", loads[0])]
        lines.append(f"load = {_toml(phases)}  # lets the model follow an overload")
    if ambient and ambient != predict:
        lines.append(f"ambient = {_toml(ambient)}")
    if loads:
        lines.append("virtual = true  # an estimate, and an alarm when the reading strays from it")
    lines += ["# limit = 90  # the temperature that raises an alarm", "", 'model = "auto"']
    if period := data["period_s"]:
        # An hour and six hours, unless the history is too short or too slow for those.
        hour = max(min(round(3600 / period), channels.get(predict, {"count": 0})["count"] // 200), 1)
        lines.append(f"horizon = {_toml([format_duration(ticks * period) for ticks in (hour, 6 * hour)])}")
    lines += ["", "[data]"]
    if not period:
        lines.append('# period = "1h"  # needed, as there is no time column')
    reading = reading.model_copy(update={"run_column": data["run_column"]})
    lines += [f"{key} = {_toml(value)}" for key, value in reading.model_dump(exclude_defaults=True).items()]
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
