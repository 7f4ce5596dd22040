"""What is known of an asset's devices, through every gateway and name that it has had. It does no I/O.

Each agent's start begins a run, and a restored backup branches off from an earlier one. So the runs that were
ever heard of say which messages exist, and their ageing adds up to the life that the asset has used.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, model_validator

from edgethermo.fleet.collect import ranges
from edgethermo.fleet.collect.ranges import Ranges
from edgethermo.fleet.gateways.survey import DeviceStatus, Lineage, Run, Survey

Have = Mapping[str, Ranges]
"""The numbers that have been collected, by `key_of` each run."""


def key_of(origin: str, run: str) -> str:
    return f"{origin}/{run}"


class KnownRun(Run):
    is_replay: bool = False
    lost: Ranges = Field(default=[])
    """The messages that the user has been told are gone."""
    asked: tuple[int, str | None] = (0, None)
    """Up to this number a gateway has sent all that it had, of this run and those before, and its runtime."""


class Contact(BaseModel):
    format_version: Literal[3] = 3
    time: AwareDatetime | None = None
    """When the device last answered."""
    status: DeviceStatus | None = None
    failure: str | None = None
    """Why the last attempt failed, if it did."""
    undone: int | None = None
    """The release that the last rollout took back."""
    runs: dict[str, KnownRun] = {}
    present: str | None = None
    """The run that the gateway was in."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any) -> Any:
        if not (isinstance(stored, dict) and stored.get("format_version") == 2):
            return stored
        status = DeviceStatus.model_validate(stored.get("status") or {})
        key = status.origin and key_of(status.origin, "")
        runs = {key: KnownRun(life_to=status.life_used)} if key else {}
        return stored | {"format_version": 3, "runs": runs, "present": key}

    def hear(
        self, survey: Survey, status: DeviceStatus | None, runs: Sequence[tuple[str, Run]], time: datetime
    ) -> None:
        """Takes what a gateway says now. `runs` are this asset's, each with its origin."""
        newest = max((run.began for run in self.runs.values()), default=0)
        for origin, run in runs:
            # Whatever its clock says, a run that is new on the gateway came after all that are known.
            if run.id and key_of(origin, run.id) not in self.runs:
                run = run.model_copy(update={"began": (newest := max(run.began, newest + 0.01))})
            self.learn(origin, run, survey.is_replay)
        self.time, self.failure = time, None
        self._show(status or DeviceStatus(), runs)

    def hear_late(
        self, survey: Survey, status: DeviceStatus | None, runs: Sequence[tuple[str, Run]], time: datetime
    ) -> None:
        """Takes what a gateway said when a USB stick was written, which may be before all that is known."""
        for origin, run in runs:
            self.learn(origin, run, survey.is_replay)
        if status and runs:
            own, present = self.runs[key_of(runs[-1][0], runs[-1][1].id)], self.runs.get(self.present or "")
            if own.last == runs[-1][1].last and not (present and present.began > own.began):
                self.time = max(time, self.time or time)
                self._show(status, runs)

    def learn(self, origin: str, run: Run, is_replay: bool) -> None:
        known = self.runs.setdefault(key_of(origin, run.id), KnownRun(**run.model_dump()))
        known.first, known.is_replay = min(known.first, run.first), is_replay
        if run.last >= known.last:
            known.last, known.life_to = run.last, known.life_to if run.life_to is None else run.life_to

    def missing(self, have: Have) -> dict[str, Ranges]:
        """The messages that were said and have not been collected."""
        return {
            key: ranges.difference([(run.first, run.last)], have.get(key, []))
            for key, run in self.runs.items()
        }

    def wanted(self, lineage: Lineage, runs: Sequence[Run], runtime: str | None, have: Have) -> Iterator[int]:
        """The first number of each range of these runs that the gateway may still have to send."""
        asked = 0
        for run in lineage.runs:
            known = self.runs.get(key_of(lineage.origin, run.id), KnownRun())
            if known.asked[1] == runtime and known.asked[0] <= run.last:
                asked = max(asked, known.asked[0])
        if not asked and lineage.runs[0].first > 1:
            yield 1  # It no longer lists its first runs.
        for run in runs:
            span = [(max(run.first, asked + 1), run.last)]
            yield from (
                first for first, _ in ranges.difference(span, have.get(key_of(lineage.origin, run.id), []))
            )

    def life_used(self, is_replay: bool) -> float | None:
        """The last figure that a person set, and the ageing of every run since, on whichever gateway."""
        runs = [run for run in self.runs.values() if run.is_replay == is_replay and run.life_to is not None]
        starts = [run for run in runs if run.is_corrected or not run.id]
        start = max(starts, key=lambda run: (run.began, run.life_to), default=Run(began=-1, life_to=0))
        later = [(run.life_from or 0, run.life_to or 0) for run in runs if run.id and run.began > start.began]
        total = (start.life_to or 0) + sum(max(0, end - begin) for begin, end in later)
        return float(f"{max([total, *(end for _, end in later)]):.7g}") if runs else None

    @property
    def life_short(self) -> float:
        """How many hours the gateway's own count lacks, as after a restore. Rounding is not counted."""
        if not (present := self.runs.get(self.present or "")) or present.life_to is None:
            return 0
        short = (self.life_used(present.is_replay) or 0) - present.life_to
        return short if short > 0.001 + 1e-5 * present.life_to else 0

    def _show(self, status: DeviceStatus, runs: Sequence[tuple[str, Run]]) -> None:
        own = [key_of(origin, run.id) for origin, run in runs if origin == status.origin]
        self.status, self.present = status, own[-1] if own else None
