"""What a day of many assets takes of the record, and how long `collect` needs for it through a real sshd.

python -m benchmarks.fleet_record [ASSETS] [TICKS]

Each asset is a simulated transformer with a period of a minute, noise on every sensor, and the default model
with a load, an ambient and a limit. A sample is the mean of six readings in tenths. The agent runs without
its network, on a clock that is moved for it. The script also runs on version 0.2, for comparison.
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import edgethermo
from edgethermo.simulation import transformer
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.protocols import read_site
from edgethermo_runtime.agent.release import Release
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.root import Root
from tests.runtime.agent.models import Factory
from tests.sshd import sshd

NOISE = {"top_oil": 0.1, "load": 5.0, "ambient": 0.1}
FULL_FLEET = 200


def minutes(days, seed):
    rows = (
        transformer.history(days, seed, dropouts=False)
        .set_index("time")[[*NOISE]]
        .resample("1min")
        .interpolate()
    )
    noise = np.random.default_rng(seed).normal(0, [*NOISE.values()], (6, *rows.shape))
    return pd.DataFrame((rows.to_numpy() + noise).round(1).mean(axis=0), rows.index, rows.columns)


def site_of(names):
    channels = "".join(
        f"channels.{name} = {{ modbus = 'line', register = 0, type = 'int16' }}\n" for name in NOISE
    )
    return "zone = 'UTC'\nmodbus.line.host = '127.0.0.1'\n" + "".join(
        f"[assets.{name}]\n{channels}" for name in names
    )


def installed(folder, factory, names):
    options = {"predict": "top_oil", "horizon": "1h", "limit": 90, "load": "load", "ambient": "ambient"}
    edgethermo.train(minutes(20, 1000).reset_index(), output=folder / "model", **options)
    bundle, root = Bundle(edgethermo.export(folder / "model", folder / "oil.etb").path), folder / "root"
    (folder / "site.toml").write_text(site_of(names))
    usual = {
        "root": str(root),
        "trust": [f"{factory.key}.pub"],
        "site": folder / "site.toml",
        "python": sys.executable,
    }
    edgethermo.deploy(factory.renamed(bundle, 1, names[0]), folder=folder / "stick", **usual)
    subprocess.run(["sh", folder / "stick/install.sh"], check=True, capture_output=True)
    for name in names[1:]:
        Root(root, name).install(factory.renamed(bundle, 1, name))
    return root


def record(root, ticks):
    """Gives the bytes of an asset's tick, in the files that are over, and its number of outputs."""
    hub, start = Hub(root / "state", read_site(root / "site.toml")[0]), time.time() // 60 * 60 - 60 * ticks
    rows = [minutes(2 + ticks // 1440, seed).to_dict("records") for seed in range(len(hub.assets))]
    for name, asset in hub.assets.items():
        asset.take_up(Release(Root(root, name).open_current(), asset.site), Now(start + 1, 1, "boot"), name)
    for tick in range(ticks + 1):
        now = Now(start + 60 * tick + 30, 60 * tick + 30, "boot")
        sources = [
            (asset.site.sources, own[tick]) for asset, own in zip(hub.assets.values(), rows, strict=True)
        ]
        hub.advance(
            [Reading(own[name], row[name], now.uptime) for own, row in sources for name in NOISE], now
        )
    hub.store.close()
    files = sorted((root / "state/record").glob("0*"))
    over = [path for path in files if path.suffix == ".pack"] or files
    end = int(files[len(over)].stem) if files[len(over) :] else hub.store.record.end
    return sum(path.stat().st_blocks * 512 for path in over) / (end - 1), len(asset.release.interface.outputs)


def collected(folder, factory, names):
    """The seconds of the whole command, and its CPU seconds on the workstation."""
    with sshd(shutil.which("sshd") or "/usr/sbin/sshd", folder, factory.key, factory.key) as config:
        text = f'assets = {json.dumps(names)}\nssh_config = "{config}"\n[defaults]\nhost = "gateway"\n'
        (folder / "fleet.toml").write_text(f'{text}root = "{folder}/root"\nsite = "site.toml"')
        started, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [Path(sys.executable).with_name("edgethermo"), "collect", folder / "fleet.toml"]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    count, ticks = (int(sys.argv[at]) if sys.argv[at:] else usual for at, usual in ((1, 50), (2, 1440)))
    names = [f"T{number}" for number in range(count)]
    with tempfile.TemporaryDirectory() as name:
        factory = Factory(folder := Path(name))
        per_tick, outputs = record(installed(folder, factory, names), ticks)
        wall_s, cpu_s = collected(folder, factory, names)
        assert all(
            len(pd.read_parquet(folder / "fleet-collected" / name / "results")) == ticks for name in names
        )
        (folder / "full.toml").write_text(site_of([f"T{number}" for number in range(FULL_FLEET)]))
        usual = read_site(folder / "full.toml")[0].retention.bytes
    days, old_days = (room / (per_tick * 1440 * FULL_FLEET) for room in (usual, 1000 << 20))
    print(f"{per_tick:.1f} bytes for each asset and tick, with {outputs} outputs and {len(NOISE)} channels.")
    print(f"{FULL_FLEET} assets: {days:.0f} days in the default {usual >> 20} MiB, {old_days:.0f} in 1000.")
    print(f"collect, {count} assets of {ticks:,} ticks: {wall_s:.2f} s, and {cpu_s:.2f} s of CPU here.")
