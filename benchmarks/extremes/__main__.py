"""Measures the hours that matter, and rewrites their table in results.md.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.extremes [SECTION...]

With sections, it measures those alone and leaves the page as it is. It exits 1 if a figure misses its bound.
"""

import sys

from benchmarks.extremes import faults, overloads, real
from benchmarks.figures import report

SECTIONS = [
    overloads.plants, overloads.families, overloads.flat_models, real.calm_days, real.warmer_month,
    real.plans, faults.turbines, faults.phases, faults.lying_sensors,
]  # fmt: skip

if __name__ == "__main__":
    sys.exit(report("extremes", SECTIONS))
