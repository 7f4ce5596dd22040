"""Many seeded lives of a fleet, each checked against the model in tests/fleet/life.py. It needs root.

python -m benchmarks.fleet_life [LIVES] [FIRST_SEED]
"""

import logging
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from tests.fleet.life import Life
from tests.runtime.agent.models import Factory

EVENTS = 20

if __name__ == "__main__":
    lives, first = (int(sys.argv[at]) if sys.argv[at:] else usual for at, usual in ((1, 500), (2, 0)))
    logging.disable()
    tally, failed = Counter(), []
    with tempfile.TemporaryDirectory() as releases:
        factory = Factory(Path(releases))
        for seed in range(first, first + lives):
            with tempfile.TemporaryDirectory() as folder, Life(Path(folder), factory, seed) as life:
                try:
                    tally += life.live(EVENTS)
                except Exception:
                    failed.append(seed)
                    print(f"Seed {seed}: {' '.join(life.story)}\n{traceback.format_exc(-3)}", flush=True)
    for name, count in sorted(tally.items()):
        print(f"{count:9,}  {name.replace('_', ' ')}")
    print(f"{lives - len(failed)} of {lives} lives of {EVENTS} events held.")
    if failed:
        sys.exit(f"Failed: seeds {failed}.")
