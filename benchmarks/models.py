"""A trained model of every family, made on first use and kept in build/benchmarks/models.

They forecast ETTh1's oil temperature at 1 h and 6 h, with intervals and alarms. `thermal` needs an ambient
temperature and `stacked-forest` a simulation, so those two learn from simulated data.
"""

import os
import sys
from pathlib import Path

from edgethermo.data import read_history
from edgethermo.models.families import built_in
from edgethermo.simulation import simulate
from edgethermo.training import train
from edgethermo_export.program.model import Model

KEPT = Path("build/benchmarks").resolve()
MODELS = KEPT / "models"
HORIZONS = ["1h", "6h"]
FAMILIES = built_in()


def ett():
    path = Path(os.environ.get("EDGETHERMO_DATA", "")) / "data" / "ETTh1.csv"
    return (
        path if path.is_file() else sys.exit("Set EDGETHERMO_DATA to the folder that holds data/ETTh1.csv.")
    )


def folder_of(family):
    folder = MODELS / family
    if not folder.is_dir():
        data, options = _task(family)
        train(data, model=family, output=folder, **options)
    return folder


def inputs_of(family):
    """The rows that the model's program steps through for the data that it learnt from."""
    interface = Model.load(folder_of(family)).program.interface
    data, options = _task(family)
    return read_history(options.get("simulated", data), like=interface).inputs(interface.channels)


def _task(family):
    if family == "stacked-forest":
        relay = _simulated("relay", "relay")
        options = {"predict": ["CPU", "FPGA1", "FPGA2", "MOS"], "ambient": "ambient"}
        return relay / "chamber.csv", options | {"simulated": relay / "simulation.csv"}
    if family == "thermal":
        options = {"predict": "top_oil", "load": "load", "ambient": "ambient", "virtual": True, "limit": 95}
        return _simulated("transformer", "transformer.csv"), options | {"horizon": HORIZONS}
    return ett(), {"predict": "OT", "horizon": HORIZONS}


def _simulated(asset, name):
    if not (KEPT / name).exists():
        simulate(asset, KEPT / name)
    return KEPT / name
