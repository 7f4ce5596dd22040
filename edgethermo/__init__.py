"""From a history of measurements to a temperature model running on a field device.

Each command is also a function here. They load on first use, so that `edgethermo --help` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError
from edgethermo_runtime.version import __version__ as __version__

if TYPE_CHECKING:
    from edgethermo.data import ReadOptions as ReadOptions
    from edgethermo.demonstration import demo as demo
    from edgethermo.fleet.build import build_fleet as build_fleet
    from edgethermo.fleet.collect import collect as collect
    from edgethermo.fleet.deploy.assets import deploy_fleet as deploy_fleet
    from edgethermo.fleet.deploy.hosts import deploy as deploy
    from edgethermo.fleet.review import review as review
    from edgethermo.inspection import inspect as inspect
    from edgethermo.report import evaluate as evaluate
    from edgethermo.running import run as run
    from edgethermo.running.what_if import what_if as what_if
    from edgethermo.simulation import simulate as simulate
    from edgethermo.training import train as train
    from edgethermo.training.importing import import_model as import_model
    from edgethermo_export.exporting import export as export
    from edgethermo_export.verify.benchmarking import bench as bench
    from edgethermo_export.verify.verification import verify as verify

_HOMES = {
    "ReadOptions": "edgethermo.data",
    "bench": "edgethermo_export.verify.benchmarking",
    "build_fleet": "edgethermo.fleet.build",
    "collect": "edgethermo.fleet.collect",
    "demo": "edgethermo.demonstration",
    "deploy": "edgethermo.fleet.deploy.hosts",
    "deploy_fleet": "edgethermo.fleet.deploy.assets",
    "evaluate": "edgethermo.report",
    "export": "edgethermo_export.exporting",
    "import_model": "edgethermo.training.importing",
    "inspect": "edgethermo.inspection",
    "review": "edgethermo.fleet.review",
    "run": "edgethermo.running",
    "simulate": "edgethermo.simulation",
    "train": "edgethermo.training",
    "what_if": "edgethermo.running.what_if",
    "verify": "edgethermo_export.verify.verification",
}

__all__ = ["BadInput", "CheckFailed", "EdgethermoError"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgethermo' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
