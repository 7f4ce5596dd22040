"""A fleet's cycle on three simulated transformers: one always too hot, and one that fails and is repaired.

It needs no gateway. Logs that grow month by month stand in for `deploy` and `collect`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import RenderableType
from rich.text import Text

from edgethermo.fleet.build import build_fleet
from edgethermo.fleet.review import Review, review
from edgethermo.running import run
from edgethermo.simulation import transformer
from edgethermo_export.atomic import atomic_folder

FLEET = """\
[defaults]
history = "simulated/{asset}.csv"
predict = "top_oil"
load = "load"
ambient = "ambient"
virtual = true
model = "thermal"

[assets.north]
[assets.east]
[assets.south]
"""
MARKER = "simulated-fleet.toml"
BUILT, FAULT, REPAIRED, RETRAINED, END = 60, 80, 100, 130, 160
"""Days."""


@dataclass(frozen=True)
class FleetDemonstration:
    path: Path
    first: str
    """The asset that headed the first review."""
    old_alarm: float
    new_alarm: float
    """The shares of the last month for which the repaired asset's first model and its new one alarm."""


def fleet_demo(
    output: str | PathLike[str] = "edgethermo-fleet-demo",
    show: Callable[[RenderableType], None] = lambda _: None,
) -> FleetDemonstration:
    """Writes the data, the fleet's file, the bundles and the review to a folder."""
    folder, logs = Path(output), _logs()
    with atomic_folder(folder, MARKER) as draft:
        fleet, south = draft / MARKER, draft / "simulated-fleet-bundles/south/south.etb"
        (draft / "simulated").mkdir()

        def until(day: int, title: str, *names: str) -> None:
            show(Text(f"\nDay {day}: {title}", "bold"))
            for name in names:
                logs[name][: 24 * day].to_csv(draft / f"simulated/{name}.csv", index=False)

        def alarm_share(installed: int) -> float:
            alarm = run(south, logs["south"][24 * installed :])["alarm_residual"]
            return float(alarm.tail(24 * (END - RETRAINED)).mean())

        def reviewed() -> Review:
            show(Text(str(found := review(fleet))))
            return found

        until(BUILT, "a model for each of three simulated transformers", *logs)
        fleet.write_text(FLEET, encoding="utf-8")
        build_fleet(fleet, workers=1).require()
        show(
            Text(
                "The fan of north has always been weak. Its model takes that as normal, but its sisters tell."
            )
        )
        first, old_alarm = next(iter(reviewed().assets)), alarm_share(BUILT)

        until(
            RETRAINED,
            f"south lost cooling on day {FAULT}, and got a larger radiator on day {REPAIRED}",
            "south",
        )
        with fleet.open("a", encoding="utf-8") as file:
            file.write(f"repaired = {logs['south']['time'][24 * REPAIRED]:%Y-%m-%d}\n")
        overview = build_fleet(fleet, workers=1)
        overview.require()
        show(Text(f"With `repaired`, it is trained again. {overview.outcomes[-1].verdict}"))

        until(END, "a month later", *logs)
        new_alarm = alarm_share(RETRAINED)
        show(Text(f"South alarms for {new_alarm:.0%} of it. Its first model would for {old_alarm:.0%}."))
        page = reviewed().page.relative_to(draft)
    show(Text(f"\nSee {folder / page}."))
    return FleetDemonstration(folder, first, old_alarm, new_alarm)


def _logs() -> dict[str, pd.DataFrame]:
    """Each differs from a healthy transformer by a factor on its rise over ambient."""
    days = np.arange(24 * END) / 24
    south = 1 + 0.25 * (days >= FAULT) - 0.6 * (days >= REPAIRED)
    factors = {"north": np.full(len(days), 1.3), "east": np.ones(len(days)), "south": south}
    logs = {}
    for seed, (name, factor) in enumerate(factors.items()):
        log = transformer.history(END, seed, dropouts=False)
        hot = log["ambient"] + factor * (log["top_oil"] - log["ambient"])
        logs[name] = log.assign(top_oil=hot.round(2), source="simulated")
    return logs
