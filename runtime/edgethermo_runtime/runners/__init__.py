"""Starts a bundle's back end, or falls back to its native code."""

import sys

from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.machine import require_fit
from edgethermo_runtime.bundle.manifest import ONNX_MODEL, ONNX_STATE, SHARED_LIBRARY
from edgethermo_runtime.errors import CheckFailed
from edgethermo_runtime.runners.runner import Runner
from edgethermo_runtime.runners.selftest import FALLBACK, PASSED, failure_in_child, golden_parity

__all__ = ["Runner", "open_runner", "start"]


def open_runner(bundle: Bundle) -> Runner:
    """A fresh runner for a bundle that suits this machine.

    Another vendor's engine can kill the process that imports it, so it has to pass the golden trace in a
    child first. If it fails there, the bundle's native code takes over, and `Runner.notice` says why.
    """
    require_fit(bundle.label, bundle.manifest.target)
    backend = bundle.manifest.backend
    if backend == "native":
        return start(bundle, backend)
    failure = failure_in_child(bundle, backend)
    if failure is None:
        return start(bundle, backend)
    if SHARED_LIBRARY not in bundle.manifest.files:
        raise CheckFailed(
            f"The {backend} back end cannot run {bundle.label} here: {failure}. "
            f"Install its Python package, or export the model with --backend native."
        )
    runner = start(bundle, "native")
    runner.notice = FALLBACK.format(backend, failure)
    return runner


def start(bundle: Bundle, backend: str) -> Runner:
    """Loads one back end's code into this process, with no check and no fallback."""
    interface, layout = bundle.manifest.interface, bundle.manifest.state
    if backend == "native":
        from edgethermo_runtime.runners.native import NativeRunner

        return NativeRunner(bundle.stream(SHARED_LIBRARY), interface, layout)
    if backend == "onnx":
        from edgethermo_runtime.runners.onnx import OnnxRunner

        layout = bundle.manifest.accelerated_state or layout
        return OnnxRunner(bundle.read(ONNX_MODEL), bundle.read(ONNX_STATE), interface, layout)
    from edgethermo_runtime.runners.tensorrt import TensorRTRunner

    return TensorRTRunner(bundle)


def trial() -> None:
    """What the child of `failure_in_child` runs."""
    try:
        bundle = Bundle(sys.argv[1])
        parity = golden_parity(bundle, start(bundle, sys.argv[2]))
    except Exception as error:
        sys.exit(" ".join(str(error).split()))
    if not parity.passed:
        sys.exit(str(parity))
    print(PASSED)
