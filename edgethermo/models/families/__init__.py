"""A family is one file with `fit(task: Task) -> Fit`, found by its name and imported on use.

Its `OPTIONS`, if it has any, is the pydantic model of its configuration table. One that sets
`OPERATING_POINTS` trains on a simulated table and validates on measurements, with no time in either.
"""

import importlib
import importlib.util
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

from edgethermo_runtime.errors import BadInput, unknown


def built_in() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def family_name(model: str) -> str:
    """What a `--model` is called in reports, which is also the name of its configuration table."""
    return (Path(model).stem if model.endswith(".py") else model).replace("_", "-")


def load_family(model: str) -> ModuleType:
    """A built-in family by name, or the user's own by the path of its Python file."""
    if model.endswith(".py"):
        return _from_file(Path(model))
    if family_name(model) not in built_in():
        raise unknown("model", model, built_in())
    return importlib.import_module(f"{__name__}.{model.replace('-', '_')}")


def _from_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"edgethermo_family_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise BadInput(f"There is no file {path}. Give --model a family's name, or the path of its file.")
    sys.modules[spec.name] = family = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(family)
    if not hasattr(family, "fit"):
        raise BadInput(f"{path} is not a family: it defines no fit(task). See docs/extending.md.")
    return family
