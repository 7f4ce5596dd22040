"""The review as one page. Its plots are small SVG, since a fleet may need thousands."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from edgethermo.data.table import Doubles
from edgethermo.fleet.pages import templates

WIDTH, HEIGHT = 360, 100


class Plot(NamedTuple):
    title: str
    times: Doubles
    measured: Doubles
    expected: Doubles
    by: str
    """Whose expectation it is."""
    least_top: float = -np.inf
    """So that a small wander looks small."""

    @property
    def span(self) -> tuple[int, int]:
        both = np.concatenate([self.measured, self.expected])
        return int(np.floor(both.min())), int(np.floor(max(both.max(), self.least_top))) + 1

    @property
    def dates(self) -> list[str]:
        return [str(day) for day in self.times[[0, -1]].astype("datetime64[s]").astype("datetime64[D]")]

    def line(self, values: Doubles) -> str:
        (low, high), times = self.span, self.times
        across = WIDTH * (times - times[0]) / (times[-1] - times[0] or 1)
        points = np.column_stack([across, HEIGHT * (high - values) / (high - low)])
        return " ".join(map(str, points.round().astype(int).ravel().tolist()))


def render(
    assets: Mapping[str, Mapping[str, Any]], plots: Mapping[str, Sequence[Plot]], time: datetime
) -> str:
    environment = templates(__package__)
    environment.filters["shown"] = lambda value, form: "–" if value is None else format(value, form)
    script = resources.files(__package__).joinpath("review.js").read_text(encoding="utf-8")
    # The page allows this one script to run, and so no text from a device can.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template("review.html.jinja").render(
        assets=assets, plots=plots, time=time, script=script, digest=digest, width=WIDTH, height=HEIGHT
    )
