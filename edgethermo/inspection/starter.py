"""A first configuration for `train`, from what an inspection found."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgethermo.data.durations import format_duration
from edgethermo.data.options import ReadOptions
from edgethermo_export.atomic import atomic_file
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.units import find_unit

LEAST_RISE = 5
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
    ambient = next((name for name in temperatures if _AMBIENT.search(name)), _coldest(channels, temperatures))
    loads = [name for name in channels if name not in temperatures and _LOAD.search(name)]
    loads = loads or [name for name, c in channels.items() if _quantity(c["unit"]) in ("current", "power")]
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
        filled = data["ticks"] - (data["channels"][predict]["missing_ticks"] or 0)
        hour = max(min(round(3600 / period), filled // 200), 1)
        lines.append(f"horizon = {_toml([format_duration(ticks * period) for ticks in (hour, 6 * hour)])}")
    lines += ["", "[data]"]
    if not period:
        lines.append('# period = "1h"  # needed, as there is no time column')
    reading = reading.model_copy(update={"run_column": data["run_column"]})
    lines += [f"{key} = {_toml(value)}" for key, value in reading.model_dump(exclude_defaults=True).items()]
    return "\n".join(lines) + "\n"


def _coldest(channels: Mapping[str, Any], temperatures: Sequence[str]) -> str | None:
    """The one that lies well under all the others, as the air around an asset does."""
    names = sorted(temperatures, key=lambda name: channels[name]["mean"])
    is_comparable = len(names) > 1 and len({channels[name]["unit"] for name in names}) == 1
    is_apart = is_comparable and channels[names[1]]["mean"] - channels[names[0]]["mean"] > LEAST_RISE
    return names[0] if is_apart else None


def _quantity(spelling: str | None) -> str | None:
    unit = find_unit(spelling)
    return unit and unit.quantity


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
