"""The job that makes one asset's bundle."""

import sys

from edgethermo.fleet.build.folder import Trial
from edgethermo.fleet.file import AssetConfig
from edgethermo.fleet.jobs.job import Built


def build(asset: AssetConfig, trial: Trial) -> Built:
    """Trains and exports. Export runs every check that `verify` does. Only a worker loads their libraries."""
    from edgethermo.fleet.build.retraining import retrain
    from edgethermo_export.exporting import export

    shipping, config = asset.shipping, asset.config
    trained, verdict, normal = retrain(asset, trial)
    if trained is None:
        return Built(kept=True, verdict=verdict)
    exported = export(
        trained.path,
        f"{asset.name}.etb",
        target=config.get("target", "host"),
        backend=shipping.backend,
        release=shipping.release,
        float16=shipping.float16,
        int8=shipping.int8,
        asset=asset.identity,
    )
    for line in (*exported.warnings, *exported.checks):
        print(line, file=sys.stderr)
    files = [path for path in trained.path.rglob("*") if path.is_file()]
    return Built(
        bundle=exported.path.read_bytes(),
        model={path.relative_to(trained.path).as_posix(): path.read_bytes() for path in files},
        metrics=trained.metrics,
        verdict=verdict,
        normal=normal._replace(releases=[*normal.releases, exported.release])._asdict(),
        not_run=next((check.detail for check in exported.checks if not check.acceptable), None),
    )
