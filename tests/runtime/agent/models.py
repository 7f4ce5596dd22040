"""Tiny signed releases whose outputs can be worked out by hand."""

import itertools
import math
import subprocess
from functools import cache

import numpy as np

from edgethermo_export import signals as s
from edgethermo_export.assembly import build
from edgethermo_export.exporting import export
from edgethermo_export.program.model import GoldenTrace, Model
from edgethermo_runtime.bundle import Bundle, pack
from edgethermo_runtime.bundle.signing import sign
from edgethermo_runtime.interface import FAR, STATUSES, Channel, Output, Timing
from edgethermo_runtime.root import Root

PLAN = Channel("oil@2h", optional=True, role="plan", column="oil", horizon_s=7200)


def program(period_s, window, watchful, channels, explained=False, standing=None):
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
            s.Feedback(0, "life_used"),
            s.Feedback(0, "alarm_hot", channels[0]),
        )
        limit = s.setting("limit", 80, "The alarm's level.")
        hot = s.where((oil > limit) & (s.lag(oil, 1) > limit), 1, s.where(oil < 60, 0, latch))
        outputs += [
            (Output("life"), life.feed(life + s.where(missing, 0, 1))),
            (Output("alarm_hot", "alarm"), latch.feed(hot)),
            (Output("alarm_sensor", "alarm", role="alarm_sensor"), s.number(missing)),
        ]
    if explained:
        cause = Output(
            "why", "label", role="cause", alarm="alarm_hot", labels=("none", "oil: above its limit")
        )
        outputs += [
            (cause, s.where(hot > 0.5, 1, math.nan)),
            (Output("how_hot", role="value", alarm="alarm_hot"), s.where(hot > 0.5, oil, math.nan)),
            (Output("coming"), s.channel(PLAN.name) + 0),
        ]
    status = s.where(
        missing, STATUSES.index("invalid"), s.where(s.isnan(mean), STATUSES.index("warming_up"), 0)
    )
    outputs.append((Output("status", "status"), status))
    return build(
        [*(Channel(name, "°C", standing=standing) for name in channels), *[PLAN] * explained],
        outputs,
        Timing(period_s),
    )


class Factory:
    """Exports releases into a folder, each once, and installs them."""

    def __init__(self, folder):
        self.folder, self.key = folder, folder / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key], check=True)
        self.release = cache(self._release)
        self._bundles, self._names = {}, itertools.count()

    def _release(
        self,
        number=1,
        period_s=3600,
        window=3,
        watchful=True,
        channels=("oil",),
        explained=False,
        asset=None,
        standing=None,
    ):
        made = program(period_s, window, watchful, channels, explained, standing)
        inputs = np.tile(
            np.array([[50.0], [51], [85], [90], [math.nan], [55]]), 1 + len(made.interface.channels)
        )
        model = Model(made, GoldenTrace.record(made, inputs), {"family": "by hand", "trained_at": 1})
        return self.renamed(
            self._compiled(model, (period_s, window, watchful, channels, explained, standing)), number, asset
        )

    def _compiled(self, model, key):
        if key not in self._bundles:
            self._bundles[key] = Bundle(export(model, self.folder / f"{len(self._bundles)}.etb").path)
        return self._bundles[key]

    def renamed(self, bundle, number, asset):
        """The same code as another release, or for another asset."""
        members = {name: bundle.read(name) for name in bundle.manifest.files}
        content = sign(pack(bundle.manifest._replace(release=number, asset=asset), members), self.key)
        path = self.folder / f"{next(self._names)}-signed.etb"
        path.write_bytes(content)
        return path

    def root(self, folder, *bundles):
        folder.mkdir(exist_ok=True)
        (folder / "allowed_signers").write_text(f"tests {self.key.with_suffix('.pub').read_text()}")
        for bundle in bundles:
            Root(folder).install(bundle)
        return Root(folder)
