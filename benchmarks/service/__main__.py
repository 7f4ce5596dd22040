"""Scores the monitor over years of real service, and rewrites its table in docs/accuracy.md.

    EDGETHERMO_DATA=FOLDER python -m benchmarks.service [SECTION...]

With sections, it measures those alone and leaves the page as it is. It exits 1 if a figure misses its bound.
"""

import sys

from benchmarks.figures import report
from benchmarks.service import inverters, turbines

if __name__ == "__main__":
    sys.exit(report("service", [inverters.year_of_history, inverters.commissioning, turbines.hot_spell]))
