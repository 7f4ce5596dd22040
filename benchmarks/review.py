"""Times `edgethermo review` on simulated transformers with a year of hourly data each.

    python -m benchmarks.review FOLDER [--assets 1000] [--format csv]

Twenty simulated years are shared out among the assets, each with a factor of its own on the rise. One asset
rises 25 % more, and must come first.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from edgethermo.simulation import transformer

FLEET = '[defaults]\nhistory = "logs/{{asset}}.{}"\npredict = "top_oil"\nload = "load"\nambient = "ambient"\n'


def write_fleet(folder: Path, assets: int, form: str) -> Path:
    (folder / "logs").mkdir(parents=True)
    years, factors = [transformer.history(seed=seed) for seed in range(20)], np.random.default_rng(0)
    write = pyarrow.csv.write_csv if form == "csv" else pyarrow.parquet.write_table
    for number in range(assets):
        year, factor = years[number % len(years)], 1.25 if number == assets // 2 else factors.normal(1, 0.02)
        oil = year["ambient"] + factor * (year["top_oil"] - year["ambient"])
        table = year.assign(top_oil=oil.round(2), time=year["time"].astype("datetime64[s]"))
        write(pa.Table.from_pandas(table, preserve_index=False), folder / f"logs/T{number:04}.{form}")
    (folder / "fleet.toml").write_text(FLEET.format(form))
    return folder / "fleet.toml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--assets", type=int, default=1000)
    parser.add_argument("--format", choices=("csv", "parquet"), default="csv")
    options = parser.parse_args()
    fleet = write_fleet(options.folder, options.assets, options.format)
    started, peak = time.monotonic(), 0
    with psutil.Popen(
        [Path(sys.executable).with_name("edgethermo"), "review", fleet], stdout=subprocess.DEVNULL
    ) as run:
        while run.poll() is None:
            try:
                peak = max(peak, sum(one.memory_info().rss for one in (run, *run.children(recursive=True))))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.2)
    usage, output = resource.getrusage(resource.RUSAGE_CHILDREN), options.folder / "fleet-review"
    assets = json.loads((output / "review.json").read_text())["assets"]
    assert next(iter(assets)) == f"T{options.assets // 2:04}"
    assert all(entry["over_sisters"] for entry in assets.values())
    print(
        f"{options.assets} assets: {time.monotonic() - started:.0f} s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of "
        f"CPU, {peak >> 20} MiB in all, and a page of {(output / 'review.html').stat().st_size / 1e6:.1f} MB."
    )


if __name__ == "__main__":
    main()
