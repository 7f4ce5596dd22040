import gc
import os
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import settings

from edgethermo_export.build import toolchain

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
# Tests run side by side, where thread pools only fight for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.pop("SOURCE_DATE_EPOCH", None)
# Containers often set this, and each command that a test starts would then compile the product again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# As the command does, since searching the libraries' objects for garbage takes a tenth of the time.
gc.set_threshold(100_000)

GATEWAY = Path(os.environ.get("EDGETHERMO_GATEWAY", sys.prefix))
"""The environment whose `edgethermo-device` the tests run. CI also gives one with Python 3.10."""

# The folders with the longest files go first, so that no worker is left alone with one at the end.
SLOWEST_FIRST = ("fleet", "training", "manual", "models", "monitor", "report", "runtime", "export")


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: places.get(item.nodeid.removeprefix("tests/").partition("/")[0], len(places)))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """The agent's tests mostly wait for their peers, which leaves a core to one more worker."""
    return (os.cpu_count() or 1) + 1


@pytest.fixture(scope="session", autouse=True)
def compile_once(tmp_path_factory):
    """The compiler's output follows from its arguments and files alone, and a quarter of its jobs repeat."""
    own = tmp_path_factory.getbasetemp()
    folder, run = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "compiled", toolchain._run
    folder.mkdir(exist_ok=True)

    def run_once(arguments, files, target):
        job = list(arguments), {name: sha256(content).digest() for name, content in files.items()}
        path = folder / sha256(repr(job).encode()).hexdigest()
        if not path.exists():
            # Renamed into place, since the other workers read it.
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_bytes(run(arguments, files, target))
            draft.replace(path)
        return path.read_bytes()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(toolchain, "_run", run_once)
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of public measurements, with data/ and exports/ in it."""
    folder = Path(os.environ.get("EDGETHERMO_DATA", ""))
    if not (folder / "data").is_dir():
        pytest.skip("EDGETHERMO_DATA does not name the folder of real data")
    return folder


@pytest.fixture(scope="session")
def installed():
    """Finds a system program. Without it the test skips, or fails in CI, which installs them all."""

    def find(program):
        path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
        return path

    return find


@pytest.fixture(scope="session")
def cli():
    """Runs an installed command as a user would, and checks its exit status."""

    def run(*arguments, status=0, program="edgethermo", **options):
        folder = GATEWAY if program == "edgethermo-device" else Path(sys.prefix)
        command = [folder / "bin" / program, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="module")
def browser(installed):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = installed("chromium")
    # The browser resolves no name, so the page is seen as it would be with no network.
    for flag in ("--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(installed("chromedriver"))) as driver:
        yield driver
