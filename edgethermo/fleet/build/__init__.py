"""A bundle for every asset of a fleet, from one file and one command."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from edgethermo.fleet.build.bundling import build
from edgethermo.fleet.build.folder import RECORD, AssetFolder, AssetOutcome, Trial
from edgethermo.fleet.build.overview import Overview
from edgethermo.fleet.collect.collected import Collected
from edgethermo.fleet.file import SUMMARY, AssetConfig, Fleet, read_fleet
from edgethermo.fleet.jobs.job import AssetFiles
from edgethermo.fleet.jobs.workers import Workers, workers_for
from edgethermo.progress import note, track
from edgethermo_export.atomic import require_replaceable
from edgethermo_runtime.bundle import signing
from edgethermo_runtime.bundle.archive import write_archive
from edgethermo_runtime.bundle.manifest import MANIFEST
from edgethermo_runtime.errors import BadInput, EdgethermoError, unknown

__all__ = ["AssetOutcome", "Overview", "build_fleet"]

Location = str | os.PathLike[str]


def build_fleet(
    fleet: Location,
    output: Location | None = None,
    *,
    sign: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    rebuild: Sequence[str] = (),
) -> Overview:
    """Trains, exports, verifies and signs each asset of a FLEET.toml that has changed since the last run.

    `output` and `sign` override the file's. `rebuild` names assets to build anyway, or is `["*"]`.
    With new data, it retrains, and keeps the running model unless the new one does better.
    An asset that fails stops no other and raises nothing: see `Overview.failures` and `Overview.require`.
    """
    plan = read_fleet(Path(fleet))
    plan = replace(plan, output=Path(output or plan.output), sign=Path(sign) if sign else plan.sign)
    names = [asset.name for asset in plan.assets]
    for name in set(rebuild) - {*names, "*"}:
        raise unknown("asset", name, names)
    order = plan.in_building_order()
    require_replaceable(plan.output, SUMMARY)
    plan.follow_renames()
    if plan.sign:
        # A key that cannot sign should not cost the fleet's training to find out.
        signing.sign(write_archive({MANIFEST: b"trial"}), plan.sign)

    pool = workers_for(scheduler, workers)
    run = _Builder(plan, pool, set(names if "*" in rebuild else rebuild))
    # The pool closes first, so that an interrupt need not wait for the jobs in hand.
    with ThreadPoolExecutor(pool.width) as threads, closing(pool):
        if not (plan.output / SUMMARY).exists():
            Overview(plan.output, ()).write()
        by_name: dict[str, Future[AssetOutcome]] = {}
        for asset in order:
            leader = by_name[plan.leaders[asset.name]] if asset.name in plan.leaders else None
            by_name[asset.name] = threads.submit(run.settle, asset, leader)
        futures = [by_name[name] for name in names]
        try:
            for count, future in enumerate(track(as_completed(futures), "Assets", len(futures)), 1):
                if (outcome := future.result()).status != "unchanged":
                    note(f"[{count}/{len(futures)}] {outcome.asset}: {outcome.status}")
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
    overview = Overview(plan.output, tuple(future.result() for future in futures))
    overview.write()
    return overview


@dataclass(frozen=True)
class _Builder:
    plan: Fleet
    workers: Workers
    forced: set[str]

    def settle(self, asset: AssetConfig, leader: Future[AssetOutcome] | None) -> AssetOutcome:
        """`leader` is of the asset that it is like, whose turn came earlier."""
        folder, key = AssetFolder(self.plan.output, asset.name), self.plan.sign
        if leader and not (first := leader.result()).bundle:
            return folder.failed(f"It is like {first.asset}, which has no model yet.")
        try:
            inputs = AssetFiles(
                asset,
                self.plan.folder,
                Collected(self.plan.collected / asset.name).files() | folder.running(),
                self.plan.like(asset),
            )
            if key and any(path.samefile(key) for path in inputs.paths.values()):
                raise BadInput(f"Its files include the signing key, {key}. Narrow its `history`.")
            fingerprint, recipe = inputs.fingerprint(), inputs.recipe()
            record = {} if asset.name in self.forced else folder.record()
            if record.get("fingerprint") == fingerprint:
                return folder.reuse(record, key)
            require_replaceable(folder.path, RECORD)
            trial: Trial = "must beat" if record.get("recipe") == recipe else "must match" if record else None
            built = self.workers.run(inputs.job(partial(build, trial=trial)))
            built = replace(built, log=inputs.localised(built.log))
            if built.failure:
                return folder.failed(inputs.localised(built.failure), built.log)
            if built.kept:
                return folder.keep(built, fingerprint, trial, key)
            return folder.store(built, fingerprint, recipe, key, asset.placement.formerly)
        except (EdgethermoError, OSError) as error:
            return folder.failed(str(error))
