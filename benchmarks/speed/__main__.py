"""Runs the speed suite and writes docs/performance.md and its chart.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.speed [PYTEST OPTIONS]

Results are kept in build/benchmarks/speed.json, so `-k NAME` measures a part again and keeps the rest.
"""

import json
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import jinja2
import pytest
from matplotlib.figure import Figure

from benchmarks.models import KEPT
from benchmarks.speed.race import OURS
from benchmarks.speed.test_latency import FLOORS, HOST
from edgethermo_export.build.targets import format_bytes

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
COLOURS = {OURS: "#1f6fd0", "ONNX Runtime": "#6b7280", "OpenVINO": "#b6bcc6", "tl2cgen": "#d9a441"}


def measure(options):
    """The exit status, and the results by test and then by case."""
    kept, latest = KEPT / "speed.json", KEPT / "latest.json"
    KEPT.mkdir(parents=True, exist_ok=True)
    status = pytest.main([str(HERE), f"--benchmark-json={latest}", "--benchmark-max-time=0.2", *options])
    results, run = json.loads(kept.read_text()) if kept.exists() else {}, json.loads(latest.read_text())
    results["cpu"] = run["machine_info"]["cpu"]
    for case in run["benchmarks"]:
        test = case["name"].partition("[")[0].removeprefix("test_")
        results.setdefault(test, {})[case["param"]] = case["extra_info"]
    kept.write_text(json.dumps(results))
    return status, results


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


def main():
    status, results = measure(sys.argv[1:])
    if missing := {"bare", "shipped", "footprint", "neon", "parity"} - results.keys():
        print(f"The page still needs {', '.join(sorted(missing))}.")
        return status
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"digits": lambda value: f"{float(f'{value:.3g}'):g}", "bytes": format_bytes}
    page = environment.from_string((HERE / "performance.md.jinja").read_text(encoding="utf-8"))
    versions = {name: version(name) for name in ("onnxruntime", "openvino", "tl2cgen", "ziglang")}
    facts = {"host": HOST, "floors": FLOORS, "versions": versions, "python": platform.python_version()}
    (DOCS / "performance.md").write_text(page.render(results | facts), encoding="utf-8")
    chart(results["bare"]).savefig(DOCS / "performance.png")
    return status


if __name__ == "__main__":
    sys.exit(main())
