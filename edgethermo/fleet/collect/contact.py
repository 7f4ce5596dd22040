"""What is known of an asset's devices, through every gateway and name that it has had. It does no I/O.

Each agent's start begins an epoch, and a restored backup branches off from an earlier one. So the epochs that
were ever heard of say which messages exist, and their ageing adds up to the life that the asset has used.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, model_validator

from edgethermo.fleet.collect import ranges
from edgethermo.fleet.collect.ranges import Ranges
from edgethermo.fleet.gateways.survey import DeviceStatus, Lineage, Survey, SurveyedEpoch

Have = Mapping[str, Ranges]
"""The numbers that have been collected, by `key_of` each epoch."""


def key_of(origin: str, epoch: str) -> str:
    return f"{origin}/{epoch}"


class KnownEpoch(SurveyedEpoch):
    is_replay: bool = False
    lost: Ranges = Field(default=[])
    """The messages that the user has been told are gone."""
    asked: tuple[int, str | None] = (0, None)
    """Up to this number a gateway has sent all that it had, of this epoch and before, and its runtime."""


class Contact(BaseModel):
    format_version: Literal[3] = 3
    time: AwareDatetime | None = None
    """When the device last answered."""
    status: DeviceStatus | None = None
    failure: str | None = None
    """Why the last attempt failed, if it did."""
    undone: int | None = None
    """The release that the last rollout took back."""
    epochs: dict[str, KnownEpoch] = {}
    present: str | None = None
    """The epoch that the gateway was in."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any) -> Any:
        if not (isinstance(stored, dict) and stored.get("format_version") == 2):
            return stored
        status = DeviceStatus.model_validate(stored.get("status") or {})
        key = status.origin and key_of(status.origin, "")
        # Format 2 does not say whether the agent was replaying, but then its ticks were long past.
        heard, ticked = (
            text and datetime.fromisoformat(text) for text in (stored.get("time"), status.last_tick)
        )
        is_replay = bool(status.running and heard and ticked and (heard - ticked.astimezone()).days > 1)
        epochs = {key: KnownEpoch(life_to=status.life_used, is_replay=is_replay)} if key else {}
        return stored | {"format_version": 3, "epochs": epochs, "present": key}

    def hear(
        self,
        survey: Survey,
        status: DeviceStatus | None,
        epochs: Sequence[tuple[str, SurveyedEpoch]],
        time: datetime,
    ) -> None:
        """Takes what a gateway says now. `epochs` are this asset's, each with its origin."""
        newest = max((epoch.began for epoch in self.epochs.values()), default=0)
        for origin, epoch in epochs:
            # Whatever its clock says, an epoch that is new on the gateway came after all that are known.
            if epoch.id and key_of(origin, epoch.id) not in self.epochs:
                epoch = epoch.model_copy(update={"began": (newest := max(epoch.began, newest + 0.01))})
            self.learn(origin, epoch, survey.is_replay)
        self.time, self.failure = time, None
        self._show(status or DeviceStatus(), epochs)

    def hear_late(
        self,
        survey: Survey,
        status: DeviceStatus | None,
        epochs: Sequence[tuple[str, SurveyedEpoch]],
        time: datetime,
    ) -> None:
        """Takes what a gateway said when a USB stick was written, which may be before all that is known."""
        for origin, epoch in epochs:
            self.learn(origin, epoch, survey.is_replay)
        if status and epochs:
            own = self.epochs[key_of(epochs[-1][0], epochs[-1][1].id)]
            present = self.epochs.get(self.present or "")
            if own.last == epochs[-1][1].last and not (present and present.began > own.began):
                self.time = max(time, self.time or time)
                self._show(status, epochs)

    def learn(self, origin: str, epoch: SurveyedEpoch, is_replay: bool) -> None:
        known = self.epochs.setdefault(key_of(origin, epoch.id), KnownEpoch(**epoch.model_dump()))
        known.first, known.is_replay = min(known.first, epoch.first), is_replay
        if epoch.last >= known.last:
            known.last, known.life_to = epoch.last, known.life_to if epoch.life_to is None else epoch.life_to

    def missing(self, have: Have) -> dict[str, Ranges]:
        """The messages that were said and have not been collected."""
        return {
            key: ranges.difference([(epoch.first, epoch.last)], have.get(key, []))
            for key, epoch in self.epochs.items()
        }

    def wanted(
        self, lineage: Lineage, epochs: Sequence[SurveyedEpoch], runtime: str | None, have: Have
    ) -> Iterator[int]:
        """The first number of each range of these epochs that the gateway may still have to send."""
        asked = 0
        for epoch in lineage.epochs:
            known = self.epochs.get(key_of(lineage.origin, epoch.id), KnownEpoch())
            if known.asked[1] == runtime and known.asked[0] <= epoch.last:
                asked = max(asked, known.asked[0])
        if not asked and lineage.epochs[0].first > 1:
            yield 1  # It no longer lists its first epochs.
        for epoch in epochs:
            span = [(max(epoch.first, asked + 1), epoch.last)]
            yield from (
                first for first, _ in ranges.difference(span, have.get(key_of(lineage.origin, epoch.id), []))
            )

    def life_used(self, is_replay: bool) -> float | None:
        """The last figure that a person set, and the ageing of every epoch since, on whichever gateway."""
        epochs = [
            epoch
            for epoch in self.epochs.values()
            if epoch.is_replay == is_replay and epoch.life_to is not None
        ]
        starts = [epoch for epoch in epochs if epoch.is_corrected or not epoch.id]
        start = max(
            starts, key=lambda epoch: (epoch.began, epoch.life_to), default=SurveyedEpoch(began=-1, life_to=0)
        )
        later = [
            (epoch.life_from or 0, epoch.life_to or 0)
            for epoch in epochs
            if epoch.id and epoch.began > start.began
        ]
        total = (start.life_to or 0) + sum(max(0, end - begin) for begin, end in later)
        return float(f"{max([total, *(end for _, end in later)]):.7g}") if epochs else None

    @property
    def life_short(self) -> float:
        """How many hours the gateway's own count lacks, as after a restore. Rounding is not counted."""
        if not (present := self.epochs.get(self.present or "")) or present.life_to is None:
            return 0
        short = (self.life_used(present.is_replay) or 0) - present.life_to
        return short if short > 1e-4 + 1e-6 * present.life_to else 0

    def _show(self, status: DeviceStatus, epochs: Sequence[tuple[str, SurveyedEpoch]]) -> None:
        own = [key_of(origin, epoch.id) for origin, epoch in epochs if origin == status.origin]
        self.status, self.present = status, own[-1] if own else None
