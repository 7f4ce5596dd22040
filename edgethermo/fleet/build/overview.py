"""A whole fleet's outcomes: the terminal's table, the page and the JSON."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.console import Group, RenderableType

from edgethermo.fleet.build.folder import FORMAT_VERSION, AssetOutcome
from edgethermo.fleet.file import OVERVIEW, SUMMARY
from edgethermo.fleet.pages import templates
from edgethermo.inspection.display import grid, plain
from edgethermo.report.wording import figure, percent
from edgethermo_export.atomic import atomic_file
from edgethermo_runtime.errors import CheckFailed


@dataclass(frozen=True)
class Overview:
    """`rich.print` shows it as a table."""

    folder: Path
    outcomes: tuple[AssetOutcome, ...]

    @property
    def page(self) -> Path:
        return self.folder / OVERVIEW

    @property
    def failures(self) -> list[AssetOutcome]:
        return [outcome for outcome in self.outcomes if outcome.status == "failed"]

    @property
    def tally(self) -> str:
        counts = Counter(outcome.status for outcome in self.outcomes)
        done = [outcome for outcome in self.outcomes if outcome.status != "failed"]
        kept = f"{counts['kept']} kept, " if counts["kept"] else ""
        verified, signed = sum(o.verified for o in done), sum(o.signed for o in done)
        return (
            f"{counts['built']} built, {kept}{counts['unchanged']} unchanged, {counts['failed']} failed. "
            f"Bundles: {verified} of {len(done)} verified, {signed} signed."
        )

    def require(self) -> None:
        """Raises CheckFailed if any asset failed."""
        if self.failures:
            raise CheckFailed(
                f"{len(self.failures)} of {len(self.outcomes)} assets failed. Correct them and run again: "
                "the others are kept."
            )

    def write(self) -> None:
        environment = templates(__package__)
        environment.filters |= {"figure": figure, "percent": percent}
        assets = [
            asdict(outcome)
            | {"bundle": outcome.bundle and outcome.bundle.relative_to(self.folder).as_posix()}
            for outcome in self.outcomes
        ]
        documents = {
            SUMMARY: json.dumps({"format_version": FORMAT_VERSION, "assets": assets}, indent=1),
            OVERVIEW: environment.get_template("overview.html.jinja").render(fleet=self),
        }
        for name, text in documents.items():
            with atomic_file(self.folder / name) as draft:
                draft.write_text(text, encoding="utf-8")

    def __rich__(self) -> RenderableType:
        headings = ["Asset", "Status", "Output", "Model", "MAE", "Baseline", "Coverage"]
        reasons = [
            plain(f"{o.asset}: {o.reason}", "red" if o.status == "failed" else "yellow")
            for o in self.outcomes
            if o.reason
        ]
        reasons += [
            plain(f"{o.asset}: {o.verdict}") for o in self.outcomes if o.verdict and o.status != "unchanged"
        ]
        baselines = sorted({s.baseline for o in self.outcomes for s in o.scores if s.baseline})
        key = [plain(f"Baseline is the MAE of {' or of '.join(baselines)}.")] if baselines else []
        return Group(grid(headings, self._rows(), words=4), "", *key, *reasons, plain(self.tally))

    def _rows(self) -> Iterator[tuple[str, ...]]:
        for outcome in self.outcomes:
            lead = (outcome.asset, str(outcome.status))
            for score in outcome.scores:
                figures = figure(score.mae), figure(score.baseline_mae), percent(score.coverage)
                yield (*lead, score.output, score.model, *figures)
                lead = ("", "")
            if not outcome.scores:
                yield lead
