"""Whole fleets, by the `edgethermo fleet` command. Every bundle must come out verified and signed.

`python -m benchmarks.fleet inverters` builds the twelve real inverters in $EDGETHERMO_DATA.
`python -m benchmarks.fleet simulated [--assets 300] [--workers 1 2]` compares their time and memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from edgethermo.simulation import transformer

INVERTERS = """
assets = {assets}
[defaults]
history = {history}
predict = "T_WR({{asset}}(47596))"
input = ["P_AC({{asset}}(47596))", "T_U0((47596))"]
load = "P_AC({{asset}}(47596))"
ambient = "T_U0((47596))"
horizon = "30min"
"""
SIMULATED = """
[defaults]
history = "{asset}.csv"
predict = "top_oil"
model = "linear"
"""


def build(fleet: Path, count: int, workers: int) -> tuple[float, list[float]]:
    """Seconds taken, and the median MiB of the command and its workers in each third of the run."""
    key, output = fleet.with_name("key"), fleet.with_name(f"with-{workers}")
    if not key.exists():
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    command = [Path(sys.executable).with_name("edgethermo"), "fleet", fleet, "-o", output, "--sign", key]
    sizes, started = [], time.perf_counter()
    with fleet.with_name("table.txt").open("w") as table:
        process = psutil.Popen([*command, "--workers", str(workers)], stdout=table, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                sizes.append(sum(one.memory_info().rss for one in [process, *process.children()]) / 2**20)
            time.sleep(0.25)
    seconds = time.perf_counter() - started
    assets = json.loads((output / "fleet.json").read_text())["assets"]
    assert sum(a["status"] == "built" and a["verified"] and a["signed"] for a in assets) == count, assets
    thirds = [sorted(sizes[at * len(sizes) // 3 : (at + 1) * len(sizes) // 3]) for at in range(3)]
    return seconds, [third[len(third) // 2] for third in thirds]


def inverters(folder: Path, count: int) -> None:
    history = json.dumps(str(Path(os.environ["EDGETHERMO_DATA"]).resolve() / "data/inverters"))
    (folder / "fleet.toml").write_text(INVERTERS.format(assets=list(range(1, count + 1)), history=history))
    seconds, _ = build(folder / "fleet.toml", count, 2)
    print((folder / "table.txt").read_text(), f"{count} inverters, two workers: {seconds:.0f} s", sep="")


def simulated(folder: Path, count: int, teams: list[int]) -> None:
    for seed in range(count):
        transformer.history(days=30, seed=seed).to_csv(folder / f"t{seed:03}.csv", index=False)
    (folder / "fleet.toml").write_text(SIMULATED)
    taken = {}
    for workers in teams:
        taken[workers], sizes = build(folder / "fleet.toml", count, workers)
        memory = ", ".join(f"{size:.0f}" for size in sizes)
        print(
            f"{count} simulated assets, --workers {workers}: {taken[workers]:.0f} s; MiB by thirds: {memory}"
        )
    if teams == [1, 2]:
        print(f"Two workers are {taken[1] / taken[2]:.2f} times as fast as one.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fleet", choices=["inverters", "simulated"])
    parser.add_argument("--assets", type=int)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.fleet == "inverters":
            inverters(Path(folder), arguments.assets or 12)
        else:
            simulated(Path(folder), arguments.assets or 300, arguments.workers)


if __name__ == "__main__":
    main()
