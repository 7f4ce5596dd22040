"""Turns a model or a bundle of an earlier format into today's. No other code knows of the earlier ones.

Format 1 kept meaning in names, so this is the one place that parses them.
"""

import re
from typing import Any

from edgethermo_runtime.interface import Durable

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "ms": 0.001, "mil": 0.001, "m": 60, "s": 1}
_FORECAST = re.compile(r"(.+)\+((?:\s*[\d.]+\s*[a-zA-Z]+)+)", re.DOTALL)


def upgrade_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] == 1:
        layouts = {
            key: layout | {"durable": [[*durable(name), *place] for name, place in _in_place_order(layout)]}
            for key in ("state", "accelerated_state")
            if (layout := stored[key])
        }
        stored = _interface(stored, stored["provenance"]) | layouts
    return _polled(stored)


def upgrade_model(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] == 1:
        nodes = [n | {"durable": durable(n["durable"])} if n.get("durable") else n for n in stored["nodes"]]
        interface = _interface(stored["interface"], stored["provenance"])
        stored = stored | {"interface": interface, "nodes": nodes, "golden_is_measured": True}
    return stored | {"interface": _polled(stored["interface"])}


def _polled(stored: dict[str, Any]) -> dict[str, Any]:
    """Before format 3, no channel was stored only on change."""
    return stored | {"channels": [channel | {"standing": None} for channel in stored["channels"]]}


def durable(name: str) -> Durable:
    role, _, column = name.partition(":")
    return Durable(role, column) if role.startswith("alarm_") and column else Durable(name)


def _in_place_order(layout: dict[str, Any]) -> list[tuple[str, list[int]]]:
    return sorted(layout["durable"].items(), key=lambda entry: entry[1])


def _interface(stored: dict[str, Any], provenance: dict[str, Any]) -> dict[str, Any]:
    names = [channel["name"] for channel in stored["channels"]]
    outputs = [output | _meaning(output["name"], names) for output in stored["outputs"]]
    options = provenance.get("options", {})
    roles = dict.fromkeys(options.get("load", ()), "load") | {options.get("ambient"): "ambient"}
    roles |= {output["column"]: "predicted" for output in outputs if "column" in output}
    channels = [c | {"role": roles.get(c["name"], "input"), "rules": {}} for c in stored["channels"]]
    settings = [s | {"unit": "s"} if s["name"].endswith("_s") else s for s in stored["settings"]]
    return stored | {"channels": channels, "outputs": outputs, "settings": settings}


def _meaning(name: str, channels: list[str]) -> dict[str, Any]:
    stem, _, ending = name.rpartition("_")
    if ending in ("low", "high"):
        return _meaning(stem, channels) | {"role": ending}
    if ending == "estimate":
        return {"role": "estimate", "column": stem}
    if (forecast := _FORECAST.fullmatch(name)) and forecast[1] in channels:
        parts = re.findall(r"([\d.]+)\s*(ms|mil|[wdhms])", forecast[2].lower())
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in parts)
        return {"role": "forecast", "column": forecast[1], "horizon_s": round(seconds, 6)}
    return {"role": name}
