"""Runs the speed suite and writes docs/performance.md and its chart.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.speed [--released=FOLDER] [PYTEST OPTIONS]

Results are kept in build/benchmarks/speed.json, so `-k NAME` measures a part again and keeps the rest.
"""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import jinja2
import pytest
from matplotlib.figure import Figure

from benchmarks.models import FAMILIES, KEPT, folder_of
from benchmarks.speed.bare import MODELS, trained
from benchmarks.speed.boards import CMSIS_DSP, CMSIS_NN
from benchmarks.speed.monitors import RELEASE, small_monitor
from benchmarks.speed.race import OURS
from benchmarks.speed.test_footprint import LIMITS
from benchmarks.speed.test_latency import HOST
from edgethermo_export.build.targets import format_bytes

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
# What is only counted runs two at a time. What is timed has the machine to itself.
STAGES = [[("boards", "neon"), ("parity",)], [("latency", "footprint")]]
SECTIONS = {"bare", "shipped", "footprint", "neon", "parity", "lstm", "matrix", "forest", "auto", "papers"}
SECTIONS |= {"integers", "integer_lstm", "integer_dense", "small_part", "over_release"}
SECTIONS |= {"data_on_board", "data_on_host"}
COLOURS = {OURS: "#1f6fd0", "ONNX Runtime": "#6b7280", "OpenVINO": "#b6bcc6", "tl2cgen": "#d9a441"}


def measure(options):
    """Whether all passed, and the results by test and then by case."""
    for family in FAMILIES:
        folder_of(family)
    for name in MODELS:
        trained(name)
    small_monitor()
    kept = KEPT / "speed.json"
    results, passed = json.loads(kept.read_text()) if kept.exists() else {}, True
    for stage in STAGES:
        runs = {KEPT / f"{parts[0]}.json": parts for parts in stage}
        for process in [_start(parts, report, options) for report, parts in runs.items()]:
            passed &= process.wait() in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        for run in (json.loads(text) for report in runs if (text := report.read_text())):
            results["cpu"] = run["machine_info"]["cpu"]
            for case in run["benchmarks"]:
                test = case["name"].partition("[")[0].removeprefix("test_")
                results.setdefault(test, {})[case["param"]] = case["extra_info"]
    kept.write_text(json.dumps(results))
    return passed, results


def _start(parts, report, options):
    files = [HERE / f"test_{part}.py" for part in parts]
    settings = [
        f"--benchmark-json={report}",
        "--benchmark-max-time=0.2",
        "--benchmark-quiet",
        "-q",
        "--tb=short",
    ]
    return subprocess.Popen([sys.executable, "-m", "pytest", *files, *settings, *options])


def chart(bare):
    figure = Figure(figsize=(8, 5.2), dpi=110, layout="constrained")
    for axes, (name, result) in zip(figure.subplots(len(bare)), bare.items(), strict=True):
        times = {engine: result["warm"][engine] for engine in COLOURS if engine in result["warm"]}
        bars = axes.barh(
            list(times), times.values(), color=[COLOURS[engine] for engine in times], height=0.75
        )
        axes.bar_label(bars, [f"{time:.3g} µs" for time in times.values()], padding=4, fontsize=8)
        axes.set_title(name, loc="left", fontsize=9, fontweight="bold", pad=2)
        axes.set(xticks=[], xlim=(0, 1.12 * max(times.values())), frame_on=False)
        axes.tick_params(length=0, labelsize=8)
        axes.invert_yaxis()
    return figure


def counted(figures):
    cycles = f" ({figures['cycles']:,})" if "cycles" in figures else ""
    return f"{figures['instructions']:,}{cycles}"


def main():
    passed, results = measure(sys.argv[1:])
    if missing := SECTIONS - results.keys():
        sys.exit(f"The page still needs {', '.join(sorted(missing))}.")
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"digits": lambda value: f"{float(f'{value:.3g}'):g}", "bytes": format_bytes}
    environment.filters |= {"commas": "{:,}".format, "counted": counted}
    page = environment.from_string((HERE / "performance.md.jinja").read_text(encoding="utf-8"))
    peers = {
        name: version(name) for name in ("onnxruntime", "openvino", "tl2cgen", "emx-onnx-cgen", "emlearn")
    }
    facts = {
        "host": HOST,
        "limits": LIMITS,
        "versions": peers | {"CMSIS-DSP": CMSIS_DSP, "CMSIS-NN": CMSIS_NN},
        "release": RELEASE,
    }
    (DOCS / "performance.md").write_text(page.render(results | facts), encoding="utf-8")
    chart(results["bare"]).savefig(DOCS / "performance.png")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
