"""Runs a bundle's golden trace, here or in a child process that is free to crash."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.machine import require_fit
from edgethermo_runtime.bundle.manifest import SHARED_LIBRARY
from edgethermo_runtime.bundle.parity import Parity, compare
from edgethermo_runtime.errors import CheckFailed
from edgethermo_runtime.runners.runner import Runner

# Seconds. A Jetson can take minutes to build its engines.
TIME_LIMITS = {"native": 60, "onnx": 300, "tensorrt": 1800}

_CHILD = "import sys; sys.path[:] = sys.argv[3:]; from edgethermo_runtime.runners import trial; trial()"
PASSED = "the golden trace passed"
FALLBACK = "The {} back end cannot run here: {}. The native code runs in its place."


def golden_parity(bundle: Bundle, runner: Runner) -> Parity:
    """Replays the golden trace on a runner that has its default settings, and leaves it fresh."""
    inputs, expected = bundle.golden()
    runner.reset()
    actual = runner.replay(inputs)
    runner.reset()
    return compare(bundle.manifest.interface.outputs, expected, actual, bundle.manifest.tolerance)


def require_self_test(bundle: Bundle, backend: str | None = None, cache: Path | None = None) -> str | None:
    """Raises CheckFailed unless the code that would run here passes. Gives a notice if that is a fallback."""
    require_fit(bundle.label, bundle.manifest.target)
    backend, notice = backend or bundle.manifest.backend, None
    failure = failure_in_child(bundle, backend, cache)
    if failure and backend != "native" and SHARED_LIBRARY in bundle.manifest.files:
        notice = FALLBACK.format(backend, failure)
        failure = failure_in_child(bundle, "native")
    if failure:
        raise CheckFailed(f"{bundle.label} fails its golden trace here: {failure}. Export the model again.")
    return notice


def failure_in_child(bundle: Bundle, backend: str, cache: Path | None = None) -> str | None:
    """Why a back end fails the golden trace in a child process, or None. New engines go to `cache`."""
    command = [sys.executable, "-c", _CHILD, bundle.path, backend, *sys.path]
    try:
        child = subprocess.run(
            command,
            env=os.environ | ({"CACHE_DIRECTORY": str(cache)} if cache else {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_LIMITS[backend],
        )
    except subprocess.TimeoutExpired:
        return f"it gave no answer in {TIME_LIMITS[backend]} s"
    if child.returncode < 0:
        return f"it died ({signal.strsignal(-child.returncode)})"
    if child.returncode == 0 and PASSED in child.stdout:
        return None
    return child.stderr.strip().rpartition("\n")[2].rstrip(".") or "it stopped without an answer"
