"""Runs three real wind turbines as a fleet for 18 months, through sshd and replaying agents on loopback.

    python -m benchmarks.wind_farm FOLDER

The data is EDP Open Data's, from $EDGETHERMO_DATA, as hourly means. The models are trained on the first half
of 2016. Only T06 is retrained, from its generator's replacement on.
"""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd

import edgethermo
from edgethermo.fleet.collect.collected import Collected
from edgethermo_runtime.bundle import Bundle
from tests.fleet.gateways import Gateways, site
from tests.runtime.agent.peers import until as wait_for

GENERATOR, POWER, AIR = "Gen_Phase1_Temp_Avg", "Grd_Prod_Pwr_Avg", "Amb_Temp_Avg"
PHASES = [f"HVTrafo_Phase{number}_Temp_Avg" for number in (1, 2, 3)]
COLUMNS = [GENERATOR, POWER, AIR, *PHASES]
MODEL = f"""
history = "{{asset}}.parquet"
model = "thermal"
predict = "{GENERATOR}"
virtual = true
load = "{POWER}"
ambient = "{AIR}"
phase = {PHASES}
"""
START, REPAIRED = "2016-07-01", "2016-10-27"
ROUNDS = ["2016-11-15", "2016-12-15", "2017-02-01", "2017-04-01", "2017-06-01", "2017-08-01", "2017-10-01"]
END = "2018-01-01"


def hourly(name: str) -> pd.DataFrame:
    frame = pd.read_parquet(Path(os.environ["EDGETHERMO_DATA"]) / f"data/wind_farm/{name}.parquet")[COLUMNS]
    return frame.resample("1h", closed="right", label="right").mean().rename_axis("time").reset_index()


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    turbines = {name: hourly(name) for name in ("T01", "T06", "T11")}
    for name, rows in turbines.items():
        rows[rows["time"] < START].to_parquet(folder / f"{name}.parquet")
    (folder / "site.toml").write_text(site(COLUMNS))
    find = partial(shutil.which, path=f"{os.environ['PATH']}:/usr/sbin")
    with Gateways(folder, find) as farm, ThreadPoolExecutor(1) as background:
        fleet, t06, repaired = folder / "fleet.toml", folder / "t06.toml", f"repaired = {REPAIRED}\n"
        fleet.write_text(f"{farm.fleet}{MODEL}[assets.T01]\n[assets.T11]\n[assets.T06]\n")
        shared = 'output = "fleet-bundles"\ncollected = "fleet-collected"'
        t06.write_text(f"{shared}{farm.fleet}{MODEL}[assets.T06]\n{repaired}")
        edgethermo.build_fleet(fleet, workers=1).require()
        edgethermo.deploy_fleet(fleet).require()
        first = edgethermo.run(folder / "fleet-bundles/T06/T06.etb", turbines["T06"]).set_index("time")
        fleet.write_text(fleet.read_text() + repaired)
        for name in turbines:
            farm.start(name)
        deploying = None
        for since, until in zip([START, *ROUNDS], [*ROUNDS, END], strict=True):
            # A release is kept only once it has answered from readings, so they flow while it is on trial.
            release = Bundle(folder / "fleet-bundles/T06/T06.etb").manifest.release
            wait_for(lambda release=release: farm.status("T06")["running_release"] == release)
            for name, rows in turbines.items():
                farm.send(name, rows[rows["time"].between(since, until, "left")])
            if deploying:
                deploying.result().require()
            edgethermo.collect(fleet).require()
            print(f"\n{until}\n{edgethermo.review(fleet, folder / f'review-{until}')}", flush=True)
            if until != END:
                (outcome,) = edgethermo.build_fleet(t06, workers=1).outcomes
                print(f"T06 is {outcome.status}. {outcome.reason or outcome.verdict}", flush=True)
                deploying = background.submit(edgethermo.deploy_fleet, t06)
    results = Collected(folder / "fleet-collected/T06").table("results").set_index("time")
    for title, since in (("the repair", "2016-10-28"), (ROUNDS[0], ROUNDS[0])):
        old, new = (table["alarm_residual"][table.index >= since].mean() for table in (first, results))
        print(f"From {title}, T06's alarm_residual is on for {new:.1%}. With its first model: {old:.1%}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
