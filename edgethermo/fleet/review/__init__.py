"""Ranks a fleet's assets by their need of attention, from their histories and what was collected."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from edgethermo.fleet.build.folder import AssetFolder
from edgethermo.fleet.collect import ranges
from edgethermo.fleet.collect.collected import Collected
from edgethermo.fleet.collect.contact import Contact
from edgethermo.fleet.file import AssetConfig, Fleet, read_fleet
from edgethermo.fleet.gateways.ssh import printable
from edgethermo.fleet.gateways.survey import DeviceStatus
from edgethermo.fleet.jobs.job import AssetFiles, Built
from edgethermo.fleet.jobs.workers import Workers, workers_for
from edgethermo.fleet.review.examination import BUNDLE, Examination, examine
from edgethermo.fleet.review.findings import HOT_PERCENT, findings_of
from edgethermo.fleet.review.page import Plot, render
from edgethermo.fleet.review.sisters import Comparison, compare
from edgethermo.progress import track
from edgethermo_export.atomic import atomic_folder, require_replaceable
from edgethermo_runtime.errors import EdgethermoError

FORMAT_VERSION = 2
PAGE, DOCUMENT = "review.html", "review.json"
MOST_WORKERS = 4
"""By default. Each takes about 260 MiB."""
ASSETS_PER_WORKER = 50
"""Fewer would not pay for a worker's start."""
SHOWN = 20
"""Assets on the terminal."""


@dataclass(frozen=True)
class Review:
    page: Path
    assets: dict[str, dict[str, Any]]
    """The entries of review.json, the asset that needs most attention first."""
    time: datetime

    @property
    def json(self) -> str:
        document = {"format_version": FORMAT_VERSION, "time": self.time.isoformat(), "assets": self.assets}
        return json.dumps(document, indent=1)

    def __str__(self) -> str:
        needy = [(name, entry) for name, entry in self.assets.items() if entry["findings"]]
        lines = [printable(f"{e['rank']}. {name}: {e['why']} {e['action']}") for name, e in needy[:SHOWN]]
        return "\n".join([*lines, f"Assets that need attention: {len(needy):,} of {len(self.assets):,}."])


def review(
    fleet: str | Path,
    output: str | Path | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Review:
    """Writes review.html and review.json to the folder `output`. It touches no host."""
    plan, now = read_fleet(Path(fleet)), datetime.now(UTC).replace(microsecond=0)
    plan.check()
    plan.follow_renames()
    folder = Path(output or plan.folder / f"{plan.path.stem}-review")
    require_replaceable(folder, DOCUMENT)
    pool = workers_for(scheduler, workers, min(MOST_WORKERS, 1 + len(plan.assets) // ASSETS_PER_WORKER))
    with ThreadPoolExecutor(pool.width) as threads, closing(pool):
        examined = threads.map(partial(_examine, plan, pool), plan.assets)
        try:
            found = list(track(examined, "Reviewing", len(plan.assets)))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    entries, plots = {}, {}
    for asset, one, compared in zip(plan.assets, found, _compared(plan, found), strict=True):
        entry = one.facts | {"over_sisters": {column: round(c.kelvins, 3) for column, c in compared.items()}}
        findings = findings_of(entry, now)
        need, why, action = findings[0] if findings else (0, "Nothing stands out.", "")
        summary = {"rank": 0, "need": round(need, 1), "why": why, "action": action}
        entries[asset.name] = summary | {"findings": [finding._asdict() for finding in findings]} | entry
        plots[asset.name] = [*_plots(one, compared)]
    ranked = sorted(entries.items(), key=lambda item: _urgency(item[1]), reverse=True)
    result = Review(folder / PAGE, {name: e | {"rank": at} for at, (name, e) in enumerate(ranked, 1)}, now)
    with atomic_folder(folder, DOCUMENT) as draft:
        (draft / DOCUMENT).write_text(result.json, encoding="utf-8")
        (draft / PAGE).write_text(render(result.assets, plots, now), encoding="utf-8")
    return result


def _plots(one: Examination, compared: dict[str, Comparison]) -> Iterator[Plot]:
    """Of each kind, the hottest comes first."""
    for column, rows in sorted(one.drifts.items(), key=lambda item: -item[1][-1, 1]):
        yield Plot(f"Drift of {column}, %", rows[:, 0], rows[:, 1], 0 * rows[:, 1], "training", HOT_PERCENT)
    for column, c in sorted(compared.items(), key=lambda item: -item[1].kelvins):
        sisters = f"{c.sisters} sister{'s' * (c.sisters > 1)}"
        yield Plot(f"{column}, °C", c.times, c.measured, c.expected, sisters)
    for name, rows in one.misses.items():
        yield Plot(name, rows[:, 0], rows[:, 1], rows[:, 2], "the model")


def _urgency(entry: dict[str, Any]) -> tuple[list[float], float, float]:
    return (
        [one["need"] for one in entry["findings"]],
        max((drift["percent"] for drift in entry["over_training"].values()), default=0),
        max(entry["over_sisters"].values(), default=0),
    )


def _examined(asset: AssetConfig) -> Built:
    return Built(examination=examine(asset))


def _examine(fleet: Fleet, workers: Workers, asset: AssetConfig) -> Examination:
    """With every key of its entry that needs no other asset."""
    collected, built = Collected(fleet.collected / asset.name), AssetFolder(fleet.output, asset.name)
    found, contact, record, missing = Examination(), Contact(), built.record(), 0
    model = {BUNDLE: built.bundle, **built.running()} if record else {}
    try:
        contact = collected.contact()
        missing = sum(map(ranges.count, contact.missing(collected.have()).values()))
        like = fleet.like(asset)
        files = AssetFiles(
            asset, fleet.folder, collected.files() | model, like if like and like.is_dir() else None
        )
        answer = workers.run(files.job(_examined, wear=0.1))
        found, unread = answer.examination or found, answer.failure and files.localised(answer.failure)
    except (EdgethermoError, OSError) as error:
        unread = str(error)
    status = contact.status or DeviceStatus()
    found.facts = {
        "host": asset.placement.host,
        "release": status.release,
        "built_release": record.get("release"),
        "rolled_back_from": contact.undone if status.rolled_back_from is None else status.rolled_back_from,
        "last_contact": contact.time and contact.time.isoformat(),
        "contact_failure": contact.failure,
        "healthy": contact.status and status.healthy,
        "problems": status.problems,
        "alarms": [alarm.model_dump() for alarm in status.alarms],
        "life_used": status.life_used if status.origin else contact.life_used(is_replay=False),
        "life_used_short": round(contact.life_short, 3),
        "missing": missing,
        "unread": unread,
        **dict.fromkeys(("source", "data_until", "ageing_rate")),
        **{key: {} for key in ("in_alarm", "field", "drift", "over_training")},
    } | found.facts
    return found


def _compared(fleet: Fleet, found: list[Examination]) -> list[dict[str, Comparison]]:
    """Sisters share a group, a temperature's name and the load's unit, and all or none have an ambient.

    Where no group is named, assets with different nameplates are of different designs.
    """
    groups: dict[tuple[Any, ...], list[int]] = {}
    for at, (asset, one) in enumerate(zip(fleet.assets, found, strict=True)):
        for column in one.heat:
            design = asset.placement.sisters or json.dumps(
                asset.settings.get("nameplate"), sort_keys=True, default=str
            )
            kind = design, one.load_unit, one.has_ambient
            groups.setdefault((column, kind), []).append(at)
    compared: list[dict[str, Comparison]] = [{} for _ in found]
    for (column, _), members in groups.items():
        for at, comparison in zip(members, compare([found[at].heat[column] for at in members]), strict=True):
            if comparison:
                compared[at][column] = comparison
    return compared
