"""What to trust a model for, and what not, in a few plain sentences."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from edgethermo.thermal.network import Network
from edgethermo_runtime.interface import FAR

# A phase that usually stands this many degrees above another, when hot, is named.
IMBALANCE = 8.0
NAMED_OUTPUTS = 4


def verdict(metrics: Mapping[str, Any]) -> Iterator[str]:
    training, scored = metrics["training"], {k: v for k, v in metrics["outputs"].items() if v["rows"]}
    if metrics["family"] == "nameplate":
        yield "This monitor rests on a nameplate alone, and may be 10 K off. Train it once it has a history."
    useful = [name for name, scores in scored.items() if scores["beats_baseline"] is not False]
    for name in useful[:NAMED_OUTPUTS]:
        scores = scored[name]
        usual, hot = (_difference(scores[key], scores["unit"]) for key in ("mae", "hottest_mae"))
        yield f"{name} is off by {usual} on average, and by {hot} in the hottest tenth of the time."
    if useless := [name for name in scored if name not in useful]:
        yield f"Do not rely on {listed(useless)}: a simple baseline does as well."
    ranges = [
        f"{name} from {own['usual_low']:.4g} to {_amount(own['usual_high'], training['units'].get(name))}"
        for name, own in training["limits"].items()
        if own["usual_high"] < FAR and name in training["main_channels"]
    ]
    if ranges:
        yield f"Trust it within what training saw: {listed(ranges)}."
    if scored and "start" in metrics and metrics["family"] not in ("imported", "persistence", "nameplate"):
        yield _beyond(training)
    for column, own in [*training["sensitivity"].items()][:NAMED_OUTPUTS]:
        hours, weeks = (_difference(own[key], training["units"].get(column)) for key in ("hours", "weeks"))
        yield (
            f"alarm_residual should catch {column} running {hours} hot within hours, "
            f"{weeks} within about two weeks, "
            f"and a slow drift at {own['drift']:.0%} of its usual rise."
        )
    if residual := metrics.get("alarms", {}).get("alarm_residual"):
        yield (
            f"With {residual['call_outs']} call-outs in {residual['days']:.3g} days, all that this history "
            f"can promise is under {math.ceil(residual['most_call_outs_per_year']):,} false ones a year."
        )
    if training["planned"] and scored:
        yield perfect_plan(training["planned"])
    yield from standing_imbalance(training["imbalance"])


def _amount(value: float, unit: str | None) -> str:
    return f"{value:.4g} {unit or ''}".rstrip()


def _difference(value: float, unit: str | None) -> str:
    return _amount(float(f"{value:.2g}"), "K" if unit == "°C" else unit or "degrees")


def perfect_plan(planned: Sequence[str]) -> str:
    return f"The plan for {listed(planned)} was perfect, as it was the measurements. Real plans do worse."


def _beyond(training: Mapping[str, Any]) -> str:
    for network in (Network.from_json(each) for each in training["networks"] if each["highest_load"]):
        highest = _amount(network.highest_load, training["units"].get(network.wiring.load[0]))
        return (
            f"Above a load of {highest}, the answers follow the fitted thermal network and "
            "take the load to last. No measurement has checked that."
        )
    return (
        "Beyond that, forecasts follow the present reading, and estimates the thermal network. "
        "It cannot foresee an overload unless you name the load with --load."
    )


def standing_imbalance(phases: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    by_heat = sorted(phases, key=lambda name: phases[name]["hottest"])
    if by_heat and (hot := phases[by_heat[-1]])["hottest"] >= IMBALANCE:
        yield (
            f"There is a standing imbalance: {by_heat[-1]} runs {hot['hottest']:.0f} K above {by_heat[0]} "
            "when hot. alarm_phase takes that as normal, so have it looked at."
        )


def listed(names: Sequence[str], most: int = 8) -> str:
    shown = [*names[:most], f"{len(names) - most} more"] if len(names) > most else [*names]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
