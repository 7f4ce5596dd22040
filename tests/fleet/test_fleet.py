import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from rich.console import Console

from edgethermo.fleet.build import build_fleet
from edgethermo.fleet.file import read_fleet
from edgethermo.fleet.jobs.job import AssetFiles
from edgethermo.fleet.review import review
from edgethermo.inspection import inspect
from edgethermo.inspection.display import display
from edgethermo.simulation import transformer
from edgethermo_export.verify.verification import verify
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.signing import require_trusted
from edgethermo_runtime.errors import BadInput, CheckFailed

DEFAULTS = """
sign = "key"
[defaults]
history = "logs/{asset}.csv"
predict = "top_oil"
model = "persistence"
"""
FLEET = f"""{DEFAULTS}
[assets.crash]
history = "logs/north.csv"
model = "crash.py"
[assets.north]
[assets."south (2)"]
history = "logs/south.csv"
horizon = "3h"
release = 7
[assets.misspelt]
history = "logs/north.csv"
predict = "<b>top_oli</b>"
[assets.lost]
"""


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    path.with_suffix(".signers").write_text(f"{path.name} {path.with_suffix('.pub').read_text()}")


def make_site(folder, text):
    (folder / "logs").mkdir()
    for seed, name in enumerate(["north", "south"]):
        transformer.history(days=15, seed=seed).to_csv(folder / "logs" / f"{name}.csv", index=False)
    (folder / "crash.py").write_text("import os\ndef fit(task):\n    os.kill(os.getpid(), 9)\n")
    (folder / "fleet.toml").write_text(text)
    make_key(folder / "key")
    return folder / "fleet.toml"


def statuses(overview):
    return {outcome.asset: outcome.status for outcome in overview.outcomes}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, installed):
    installed("ssh-keygen")
    return build_fleet(make_site(tmp_path_factory.mktemp("site"), FLEET), workers=1)


@pytest.fixture
def site(first_run, tmp_path):
    """A copy of the site after its first run, without the assets that failed."""
    shutil.copytree(first_run.folder.parent, tmp_path / "site")
    (tmp_path / "site/fleet.toml").write_text(
        DEFAULTS + FLEET[FLEET.index("[assets.north]") : FLEET.index("[assets.miss")]
    )
    return tmp_path / "site"


def test_each_asset_gets_a_verified_and_signed_bundle_with_its_own_settings(first_run):
    north, south = first_run.outcomes[1:3]
    assert [(o.status, o.verified, o.scores[0].output) for o in (north, south)] == [
        ("built", True, "top_oil+1h"),
        ("built", True, "top_oil+3h"),
    ]
    assert verify(south.bundle).passed
    assert Bundle(south.bundle).manifest.release == 7
    assert require_trusted(Bundle(north.bundle), first_run.folder.parent / "key.signers") == "key"
    metrics = json.loads((north.bundle.parent / "model/metrics.json").read_text())
    assert north.scores[0].mae == metrics["outputs"]["top_oil+1h"]["mae"]


def test_a_bad_asset_stops_no_other_and_says_why(first_run):
    reasons = {outcome.asset: outcome.reason for outcome in first_run.failures}
    assert reasons.keys() == {"crash", "misspelt", "lost"}
    assert "signal 9" in reasons["crash"]
    assert "Did you mean 'top_oil'" in reasons["misspelt"]
    assert "lost.csv" in reasons["lost"]
    assert {path.name for path in first_run.folder.iterdir()} == {
        "north",
        "south (2)",
        "index.html",
        "fleet.json",
    }
    with pytest.raises(CheckFailed, match="3 of 5"):
        first_run.require()


def test_the_overview_shows_scores_and_failures_as_text(first_run):
    page = first_run.page.read_text(encoding="utf-8")
    assert "&lt;b&gt;top_oli" in page
    assert "<b>top_oli" not in page
    assert f"{first_run.outcomes[1].scores[0].mae:.3f}" in page
    assert 'href="./south%20%282%29/model/report.html"' in page


def test_what_has_not_changed_is_skipped_even_after_a_move(site, cli):
    before = (site / "fleet-bundles/north/north.etb").stat().st_mtime_ns
    (site / "logs/north.csv").touch()
    assert "0 built, 2 unchanged, 0 failed" in cli("fleet", site / "fleet.toml").stdout
    assert (site / "fleet-bundles/north/north.etb").stat().st_mtime_ns == before


def test_changed_data_and_a_damaged_bundle_are_built_again_and_a_failure_keeps_the_earlier_bundle(site):
    earlier = (site / "fleet-bundles/north/north.etb").read_bytes()
    (site / "logs/north.csv").write_text("time,top_oil\n")
    (site / "fleet-bundles/south (2)/south (2).etb").write_bytes(b"damaged")
    overview = build_fleet(site / "fleet.toml", workers=1)
    assert statuses(overview) == {"north": "failed", "south (2)": "built"}
    assert overview.outcomes[0].reason.startswith(str(site / "logs/north.csv"))
    assert overview.outcomes[0].bundle.read_bytes() == earlier


def test_a_new_key_signs_again_without_training(site):
    make_key(site / "other")
    overview = build_fleet(site / "fleet.toml", sign=site / "other")
    assert set(statuses(overview).values()) == {"unchanged"}
    assert require_trusted(Bundle(overview.outcomes[0].bundle), site / "other.signers") == "other"


def test_an_asset_that_takes_too_long_fails(site):
    (site / "fleet.toml").write_text(DEFAULTS + 'timeout = "50ms"\n[assets.north]\n')
    assert "over 50ms" in build_fleet(site / "fleet.toml", rebuild=["north"]).failures[0].reason


def test_a_job_carries_its_files_and_never_the_key(site):
    plan = read_fleet(site / "fleet.toml")
    sent = pickle.dumps(AssetFiles(plan.assets[0], plan.folder).job(print))
    assert (site / "logs/north.csv").read_bytes() in sent
    assert b"PRIVATE KEY" not in sent
    assert str(site).encode() not in sent
    (site / "fleet.toml").write_text(DEFAULTS + '[assets.north]\nhistory = "k*"\n')
    assert "include the signing key" in build_fleet(site / "fleet.toml").failures[0].reason


def test_assets_are_found_from_their_files_and_tables_merge(site):
    (site / "fleet.toml").write_text(DEFAULTS)
    assert [asset.name for asset in read_fleet(site / "fleet.toml").assets] == ["north", "south"]
    (site / "fleet.toml").write_text(DEFAULTS + 'data.where.bay = "{asset}"\n[assets.a]\ndata.zone = "UTC"\n')
    assert read_fleet(site / "fleet.toml").assets[0].config["data"] == {"where": {"bay": "a"}, "zone": "UTC"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DEFAULTS + 'horizn = "1h"', "Did you mean 'horizon'"),
        (DEFAULTS + 'data = "a.csv"', "`history`"),
        ('predict = "oil"', r"go in \[defaults\]"),
        ("", "no assets"),
        (DEFAULTS + '[assets."../up"]', "cannot name"),
        (DEFAULTS + "[assets.a]\n[assets.A]", "differ by more than case"),
        (DEFAULTS.replace('"key"', '"fleet.toml"'), "Cannot sign"),
        ('output = "logs"' + DEFAULTS, "not an earlier output"),
    ],
)
def test_a_fault_of_the_whole_fleet_is_refused_before_any_work(text, message, site):
    (site / "fleet.toml").write_text(text)
    with pytest.raises(BadInput, match=message):
        build_fleet(site / "fleet.toml")


def test_inspect_shows_a_fleets_model_and_bundle(first_run, tmp_path):
    bundle = first_run.outcomes[2].bundle
    of_model, of_bundle = (
        inspect(bundle.parent / "model"),
        inspect(shutil.copy(bundle, tmp_path / "renamed.zip")),
    )
    assert (of_model["kind"], of_bundle["kind"], of_bundle["release"], of_bundle["signed"]) == (
        "model",
        "bundle",
        7,
        True,
    )
    assert of_model["outputs"] == of_bundle["outputs"]
    console = Console(width=100)
    for found in (of_model, of_bundle):
        with console.capture() as shown:
            console.print(display(found))
        assert "top_oil+3h" in shown.get()
    (tmp_path / "cut.etb").write_bytes(bundle.read_bytes()[:-100])
    with pytest.raises(BadInput, match="damaged"):
        inspect(tmp_path / "cut.etb")


STALLS_ONCE = """
import os, pathlib, time
from edgethermo.models.families import persistence

def fit(task):
    marker, worker = pathlib.Path({marker!r}), os.getppid()
    if not marker.exists():
        marker.write_text(str(worker))
        while os.getppid() == worker:
            time.sleep(0.05)
        os._exit(1)
    return persistence.fit(task)
"""


@pytest.fixture
def cluster(tmp_path):
    """The address of a real scheduler on loopback, and its two workers by process id."""
    pytest.importorskip("distributed")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    address, loopback = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    loopback += ["--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", str(port)]] + [
        ["worker", address, "--no-nanny", "--nthreads", "1"]
    ] * 2
    dask, environment = [sys.executable, "-m", "dask"], os.environ | {"TMPDIR": str(tmp_path)}
    processes = [
        subprocess.Popen(
            [*dask, *command, *loopback], cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL
        )
        for command in commands
    ]
    try:
        from distributed import Client

        with Client(address, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, {process.pid: process for process in processes[1:]}
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_finishes_though_a_worker_is_killed_mid_run(site, cluster, tmp_path):
    (address, workers), marker = cluster, tmp_path / "stalled"
    (site / "stall.py").write_text(STALLS_ONCE.format(marker=str(marker)))
    (site / "fleet.toml").write_text(DEFAULTS + '[assets.north]\nmodel = "stall.py"\n[assets.south]\n')
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(build_fleet, site / "fleet.toml", tmp_path / "out", scheduler=address)
        while not (running.done() or (marker.exists() and marker.read_text())):
            time.sleep(0.05)
        workers[int(marker.read_text())].kill()
        overview = running.result()
    assert statuses(overview) == {"north": "built", "south": "built"}
    assert (
        review(site / "fleet.toml", scheduler=address).assets["south"]["data_until"].startswith("2024-01-15")
    )
    for outcome in overview.outcomes:
        assert require_trusted(Bundle(outcome.bundle), site / "key.signers") == "key"
