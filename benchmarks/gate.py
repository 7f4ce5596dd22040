"""Whether the regression gate can be trusted: a bundle against itself, and against a slowed copy.

    python -m benchmarks.gate BUNDLE [--runs 20]

The copy gives the same answers, but takes five steps for every four. It exits 1 if the gate raises a false
alarm or misses the copy.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from edgethermo_export.build import toolchain
from edgethermo_export.verify.benchmarking import bench
from edgethermo_export.verify.verification import BundledCode
from edgethermo_runtime.bundle import Bundle, pack
from edgethermo_runtime.bundle.manifest import SHARED_LIBRARY, SOURCES

SLOWED = """
#define model_replay original_replay
#include "model.c"
#undef model_replay

void model_replay(model_state *state, const float *settings, const float *in, float *out, size_t ticks) {
    static _Alignas(64) model_state spare;
    original_replay(&spare, settings, in, out, (ticks + 2) / 4);
    original_replay(state, settings, in, out, ticks);
}
"""


def slowed(bundle: Bundle) -> bytes:
    files = {name: bundle.read(name) for name in bundle.manifest.files}
    sources = {name.removeprefix(SOURCES): text for name, text in files.items() if name.startswith(SOURCES)}
    target = BundledCode(bundle).target
    code = toolchain.compile_object({"slowed.c": SLOWED, **sources}, target)
    return pack(bundle.manifest, files | {SHARED_LIBRARY: toolchain.shared_library(code, target)})


def failures(label: str, new: Path, old: Path, runs: int) -> int:
    results = [bench(new, old) for _ in range(runs)]
    changes = [100 * (result.ratio - 1) for result in results]
    failed = sum(not result.passed for result in results)
    print(f"{label}: {failed} of {runs} runs failed; measured {min(changes):+.1f} % to {max(changes):+.1f} %")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("bundle", type=Path, help="a native bundle for this machine")
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "slowed.etb")
        copy.write_bytes(slowed(Bundle(options.bundle)))
        false_alarms = failures("Against itself", options.bundle, options.bundle, options.runs)
        caught = failures("With 25 % more steps", copy, options.bundle, options.runs)
    sys.exit(false_alarms > 0 or caught < options.runs)


if __name__ == "__main__":
    main()
