"""Tiny signed releases whose outputs can be worked out by hand."""

import math
import subprocess
from functools import cache

import numpy as np

from edgethermo_export import signals as s
from edgethermo_export.assembly import build
from edgethermo_export.exporting import export
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_runtime.interface import FAR, STATUSES, Channel, Output, Timing
from edgethermo_runtime.root import Root


def program(period_s, window, watchful, channels):
    """`life` counts ticks with a reading. `alarm_hot` needs two over the limit, and clears under 60."""
    oil = s.channel(channels[0])
    oil = s.where(oil > FAR, math.nan, oil)
    missing, mean = s.isnan(oil), s.total(s.window(oil, window)) / window
    outputs = [
        (Output(f"mean_of_{window}", unit="°C"), mean),
        (Output("oil_now", unit="°C"), oil),
        (Output("clock"), s.clock()),
    ]
    if watchful:
        life, latch = (
            s.Feedback(0, "life"),
            s.Feedback(0, "alarm_hot", channels[0]),
        )
        limit = s.setting("limit", 80, "The alarm's level.")
        hot = s.where((oil > limit) & (s.lag(oil, 1) > limit), 1, s.where(oil < 60, 0, latch))
        outputs += [
            (Output("life"), life.feed(life + s.where(missing, 0, 1))),
            (Output("alarm_hot", "alarm"), latch.feed(hot)),
            (Output("alarm_sensor", "alarm", role="alarm_sensor"), s.number(missing)),
        ]
    status = s.where(
        missing, STATUSES.index("invalid"), s.where(s.isnan(mean), STATUSES.index("warming_up"), 0)
    )
    outputs.append((Output("status", "status"), status))
    return build([Channel(name) for name in channels], outputs, Timing(period_s))


class Factory:
    """Exports releases into a folder, each once, and installs them."""

    def __init__(self, folder):
        self.folder, self.key = folder, folder / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key], check=True)
        self.release = cache(self._release)

    def _release(self, number=1, period_s=3600, window=3, watchful=True, channels=("oil",)):
        made = program(period_s, window, watchful, channels)
        inputs = np.tile(np.array([[50.0], [51], [85], [90], [math.nan], [55]]), 1 + len(channels))
        name = f"{number}-{period_s}-{window}-{watchful}-{'-'.join(channels)}"
        model = Model(made, GoldenTrace.record(made, inputs), {"family": "by hand", "trained_at": number})
        model.save(self.folder / name)
        export(self.folder / name, self.folder / f"{name}.etb", sign=self.key)
        return self.folder / f"{name}.etb"

    def root(self, folder, *bundles):
        folder.mkdir(exist_ok=True)
        (folder / "allowed_signers").write_text(f"tests {self.key.with_suffix('.pub').read_text()}")
        for bundle in bundles:
            Root(folder).install(bundle)
        return Root(folder)
