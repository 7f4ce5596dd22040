"""Why an asset needs attention, and what to do, from its entry in review.json.

A finding's need is from 0 to 100. Heat that endangers the asset comes first, then signs of a fault, then a
monitor that has gone blind, and last a model that wants renewing.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

HOT_K = 4.0
"""Over its sisters. Healthy assets of one design differ by less."""
HOT_PERCENT = 10
"""Over training. It is half of what raises alarm_residual, so there is time to plan a visit."""
SILENCE = timedelta(days=7)
OFTEN = 0.05
STALE, STALE_MARGIN = 1.5, 0.3
"""A model is stale when its error is this many times training's, and that much more."""
LOW_COVERAGE = 0.8
"""Of training's."""
OUTSIDE = 0.1
LEAST_ROWS = 24

_RELIEVE = "Reduce its load, and check its cooling."
_INSPECT = "Inspect its cooling and its probe. After a repair, set `repaired`."
_ALARMS = {
    "alarm_limit": (100, _RELIEVE),
    "alarm_hot_spot": (100, _RELIEVE),
    "alarm_forecast": (70, "Plan to reduce its load."),
    "alarm_warning": (65, _RELIEVE),
    "alarm_phase": (60, "Inspect that phase's connections and cooling."),
    "alarm_residual": (60, _INSPECT),
    "alarm_sensor": (35, "Check the sensor and its wiring."),
}


class Finding(NamedTuple):
    need: float
    why: str
    action: str


def findings_of(entry: Mapping[str, Any], now: datetime) -> list[Finding]:
    """The most pressing first."""
    return sorted([*_of_heat(entry), *_of_device(entry, now), *_of_model(entry)], key=lambda one: -one.need)


def _kind(alarm: str) -> tuple[int, str]:
    return next((kind for name, kind in _ALARMS.items() if alarm.startswith(name)), (50, _INSPECT))


def _drifted(entry: Mapping[str, Any]) -> dict[str, float]:
    percents = {column: drift["percent"] for column, drift in entry["over_training"].items()}
    return {column: percent for column, percent in percents.items() if percent >= HOT_PERCENT}


def _of_heat(entry: Mapping[str, Any]) -> Iterator[Finding]:
    for alarm in entry["alarms"]:
        (need, action), since = _kind(alarm["alarm"]), f" since {alarm['since']}" * bool(alarm["since"])
        yield Finding(
            need,
            f"{alarm['alarm']} is on{since}{f' ({cause})' if (cause := alarm['cause']) else ''}.",
            action,
        )
    for name, share in entry["in_alarm"].items():
        if share >= OFTEN and all(alarm["alarm"] != name for alarm in entry["alarms"]):
            need, action = _kind(name)
            yield Finding(0.7 * need, f"{name} was on for {100 * share:.0f} % of the recent time.", action)
    for column, percent in _drifted(entry).items():
        why = f"{column} runs {percent:.0f} % hotter than when it was trained."
        yield Finding(min(59, 30 + percent), why, _INSPECT)
    for column, kelvins in entry["over_sisters"].items():
        if kelvins >= HOT_K:
            why = f"{column} runs {kelvins:.1f} K hotter than its sisters at equal load and ambient."
            yield Finding(min(95, 28 + 3 * kelvins), why, "Inspect its cooling, and check its probe.")
    if (entry["ageing_rate"] or 0) > 1:
        yield Finding(45, f"Its insulation ages {entry['ageing_rate']:.1f} times as fast as rated.", _RELIEVE)


def _of_device(entry: Mapping[str, Any], now: datetime) -> Iterator[Finding]:
    if entry["unread"]:
        yield Finding(
            30, f"Its data cannot be reviewed. {entry['unread']}", "Correct that, and review again."
        )
    if entry["contact_failure"]:
        why = f"The last attempt to reach it failed. {entry['contact_failure']}"
        yield Finding(38, why, "Check the gateway and its network.")
    elif entry["healthy"] is False and entry["release"] is not None:
        why = " ".join(["Its agent is not healthy.", *entry["problems"]])
        yield Finding(39, why, "Read the agent's log on the gateway.")
    elif entry["last_contact"] and (silence := now - datetime.fromisoformat(entry["last_contact"])) > SILENCE:
        yield Finding(20, f"It was last heard {silence.days} days ago.", "Run `edgethermo collect`.")
    elif entry["problems"] and entry["release"] is not None:
        yield Finding(20, " ".join(entry["problems"]), "Read the agent's log on the gateway.")
    if short := entry["life_used_short"]:
        why = f"Its gateway's life used is {short:,.4g} h short of what was collected, as after a restore."
        yield Finding(22, why, "`edgethermo deploy` mends that.")
    if entry["rolled_back_from"] is not None and entry["rolled_back_from"] == entry["built_release"]:
        why = f"Release {entry['built_release']} was rolled back."
        yield Finding(18, why, "Find the cause in the agent's log, and build a new release.")
    elif entry["host"] and entry["built_release"] not in (None, entry["release"]):
        yield Finding(
            5, f"Release {entry['built_release']} is not known to be installed.", "Run `edgethermo deploy`."
        )


def _of_model(entry: Mapping[str, Any]) -> Iterator[Finding]:
    renew = "If the asset is healthy, retrain it with `edgethermo fleet`."
    for name, scores in entry["field"].items():
        mae, before = scores["mae"], scores["training_mae"]
        # Where the asset has changed, the model is not to blame for its error.
        if scores["rows"] < LEAST_ROWS or scores["column"] in _drifted(entry):
            continue
        if before is not None and mae > STALE * before + STALE_MARGIN:
            yield Finding(25, f"{name} is off by {mae:.2f} now, and {before:.2f} in training.", renew)
        elif scores["coverage"] is not None and scores["coverage"] < LOW_COVERAGE * (
            scores["training_coverage"] or 0
        ):
            yield Finding(
                15, f"The interval of {name} held {100 * scores['coverage']:.0f} % of readings.", renew
            )
    for name, drift in entry["drift"].items():
        if (drift["outside"] or 0) >= OUTSIDE:
            why = f"{name} was outside its training range {100 * drift['outside']:.0f} % of the time."
            yield Finding(10, why, renew)
