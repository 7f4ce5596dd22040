import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

import edgethermo

ROOT = Path(__file__).parents[2]
PACKAGES = [
    "edgethermo",
    "export/edgethermo_export",
    "runtime/edgethermo_runtime",
    "targets/edgethermo_targets",
]


def built(kind, source, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", folder]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    return next(folder.iterdir())


def files_of(packages):
    return {
        str(file.relative_to((ROOT / package).parent))
        for package in packages
        for file in (ROOT / package).rglob("*")
        if file.is_file() and file.suffix != ".pyc"
    }


def wheel_from_sdist(source, folder):
    """Unpacks it as pip would, and lists it."""
    with tarfile.open(built("sdist", source, folder / "sdist")) as sdist:
        sdist.extractall(folder / "source", filter="data")
    with zipfile.ZipFile(built("wheel", next((folder / "source").iterdir()), folder / "wheel")) as wheel:
        wheel.extractall(folder / "site")
        return {name for name in wheel.namelist() if ".dist-info/" not in name}


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    folder = tmp_path_factory.mktemp("light")
    return folder / "site", wheel_from_sdist(ROOT / "export", folder)


def test_a_wheel_built_from_the_sdist_holds_every_kernel_template_and_board(tmp_path):
    assert wheel_from_sdist(ROOT, tmp_path) == files_of(PACKAGES)


def test_the_light_wheel_holds_all_but_training_and_shares_no_file_with_the_others(light):
    own = {f"edgethermo_standalone/{name}" for name in {"__init__.py", *files_of(PACKAGES[1:])}}
    assert light[1] == {"edgethermo_standalone.pth", *own}


def test_the_light_install_asks_for_the_same_versions():
    whole, light = (
        set(tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"])
        for folder in (ROOT, ROOT / "export")
    )
    assert light < whole


# Only the light install's own libraries, and those that they need, can be imported.
LIGHT_COMMAND = """
import sys
from importlib import metadata
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

wanted, allowed = ["edgethermo-export"], set()
while wanted:
    if (name := canonicalize_name(wanted.pop())) not in allowed:
        allowed.add(name)
        needs = map(Requirement, metadata.requires(name) or ())
        wanted += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
for module, homes in {**metadata.packages_distributions(), "edgethermo": ["edgethermo"]}.items():
    if allowed.isdisjoint(map(canonicalize_name, homes)) and module not in sys.stdlib_module_names:
        if not module.startswith("edgethermo_"):
            sys.modules[module] = None
try:
    metadata.entry_points(group="console_scripts")["edgethermo-export"].load()()
finally:
    assert "edgethermo_standalone" in sys.modules["edgethermo_runtime"].__file__
"""


def test_the_light_command_writes_the_same_bytes_with_only_its_own_libraries(light, tmp_path):
    model = ROOT / "tests/formats/version-3/model"
    script = f"import sys; sys.path.insert(0, {str(light[0])!r})\n{LIGHT_COMMAND}"
    arguments = "export", model, "-o", "light/oil.etb", "--target", "cortex-m4f", "--sdk", "light/sdk"
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    edgethermo.export(model, tmp_path / "whole/oil.etb", target="cortex-m4f", sdk=tmp_path / "whole/sdk")
    light_files, whole_files = (
        {file.name: file.read_bytes() for file in (tmp_path / name).rglob("*") if file.is_file()}
        for name in ("light", "whole")
    )
    assert light_files == whole_files
