"""Hands what one gateway or one file says to the assets that it is about."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from edgethermo.fleet.collect import ranges
from edgethermo.fleet.collect.collected import Collected
from edgethermo.fleet.collect.contact import key_of
from edgethermo.fleet.collect.messages import Batch, TransferHead
from edgethermo.fleet.file import AssetConfig, Fleet
from edgethermo.fleet.gateways.rounds import DeviceOutcome
from edgethermo.fleet.gateways.survey import DeviceStatus, Lineage, Survey, SurveyedEpoch

HELD_ROWS = 500_000
"""Of all assets together, before they are written."""
WRITERS = 4
MEND = "`edgethermo deploy` mends that."
SHORT_RECORD_DAYS = 62
"""A record that holds less could not make up for one monthly round that was missed."""


class Receiver:
    """As a context, it keeps what has arrived however the transfer ends.

    A gateway speaks only for its `own` assets, and `with_former` for those that were known to run on it.
    """

    def __init__(self, fleet: Fleet, own: Sequence[AssetConfig], with_former: bool = False) -> None:
        self._fleet, self._own, self._with_former = fleet, {asset.name: asset for asset in own}, with_former
        self._survey, self._after = Survey(), dict[str, int]()
        self._is_late = True
        self._epochs: dict[str, list[tuple[Lineage, SurveyedEpoch]]] = defaultdict(list)
        self._held: dict[str, list[Batch]] = defaultdict(list)
        self._rows = 0
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.strangers: set[str] = set()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._flush()

    @property
    def met(self) -> list[AssetConfig]:
        return [asset for name, asset in self._own.items() if name in self._counts or name in self._epochs]

    def hear(self, survey: Survey) -> None:
        self._is_late = False
        self._sort(survey)
        now = datetime.now(UTC).replace(microsecond=0)
        for name, asset in self._own.items():
            with self._collected(name).changing() as contact:
                contact.hear(survey, survey.status_of(*asset.identities), self._epochs_of(name), now)
        for name in self._epochs.keys() - self._own.keys():
            with self._collected(name).changing() as contact:
                contact.hear_late(survey, None, self._epochs_of(name), now)

    def hear_late(self, preamble: TransferHead) -> None:
        self._sort(survey := preamble.survey)
        self._after = preamble.after
        then = min(datetime.fromtimestamp(survey.time, UTC), datetime.now(UTC)).replace(microsecond=0)
        for asset in self.met:
            with self._collected(asset.name).changing() as contact:
                contact.hear_late(
                    survey, survey.status_of(*asset.identities), self._epochs_of(asset.name), then
                )

    def wanted(self) -> dict[str, int]:
        """For each origin, the number after which the gateway is to send. Empty if it has nothing new."""
        firsts: dict[str, list[int]] = defaultdict(list)
        for name, epochs in self._epochs.items():
            contact, have = self._collected(name).contact(), self._collected(name).have()
            for lineage in {lineage.origin: lineage for lineage, _ in epochs}.values():
                own = [epoch for each, epoch in epochs if each is lineage]
                firsts[lineage.origin] += contact.wanted(lineage, own, self._survey.runtime, have)
        if not any(firsts.values()):
            return {}
        return {each.origin: min(firsts[each.origin], default=2**62) - 1 for each in self._survey.lineages}

    def take(self, batch: Batch) -> None:
        lineage = next((each for each in self._survey.lineages if each.origin == batch.origin), None)
        said = lineage.name_for(batch.asset) if lineage else batch.asset
        name = self._owner(said, batch.origin)
        if name:
            self._held[name].append(batch)
        elif not self._survey.assets.get(said or "", DeviceStatus()).is_left_out:
            self.strangers.add(said or "an unnamed asset")
        # Before 0.3, a gateway that moved went on in the same epoch.
        if (
            lineage
            and not batch.epoch
            and (holder := self._owner(lineage.asset, batch.origin)) not in (None, name)
        ):
            assert holder
            self._collected(holder).add([], passed=[batch])
        self._rows += len(batch.numbers)
        if self._rows >= HELD_ROWS:
            self._flush()

    def settle(self) -> None:
        """After a whole transfer, what has not come is lost. A stick says so of what it was to hold."""
        if self._survey.unsaved:
            return  # The rest may yet reach the gateway's disk.
        for name in self._epochs.keys() | (set() if self._is_late else self._own.keys()):
            collected, sent = self._collected(name), {}
            for origin, own in self._epochs_of(name):
                sent[key_of(origin, own.id)] = max(own.first, self._after.get(origin, 0) + 1), own.last
            with collected.changing() as contact:
                for key, missing in contact.missing(collected.have()).items():
                    epoch, (first, last) = contact.epochs[key], sent.get(key, (0, -1))
                    if self._is_late:
                        missing = ranges.difference(missing, [(0, first - 1), (last + 1, 2**62)])
                    elif key in sent:
                        epoch.asked = last, self._survey.runtime
                    self._counts[name]["lost"] += ranges.count(ranges.difference(missing, epoch.lost))
                    epoch.lost = ranges.union(epoch.lost, missing)

    def fail(self, reason: str) -> None:
        for name in self._own:
            with self._collected(name).changing() as contact:
                contact.failure = reason

    def outcome(self, asset: AssetConfig, host: str) -> DeviceOutcome:
        counts, collected = self._counts[asset.name], self._collected(asset.name)
        contact = collected.contact()
        if (
            not self._is_late
            and not self._survey.status_of(*asset.identities)
            and asset.name not in self._epochs
        ):
            return DeviceOutcome(
                asset.name, host, "failed", "It is not on its gateway. `edgethermo deploy` installs it."
            )
        missing = contact.missing(collected.have())
        awaited = sum(
            ranges.count(ranges.difference(each, contact.epochs[key].lost)) for key, each in missing.items()
        )
        sentences = [
            f"{counts['results']:,} results and {counts['alarms']:,} alarm events are new.",
            f"{counts['lost']:,} messages were no longer there." * bool(counts["lost"]),
            f"{awaited:,} messages are still missing." * bool(awaited),
            f"Its life used is {contact.life_short:,.4g} h short of what was collected. {MEND}"
            * bool(contact.life_short),
            *record_warning(contact.status),
        ]
        total = sum(map(ranges.count, missing.values()))
        return DeviceOutcome(asset.name, host, "collected", " ".join(filter(None, sentences)), total)

    def _sort(self, survey: Survey) -> None:
        self._survey = survey
        for lineage in survey.lineages:
            for epoch in lineage.epochs:
                if name := self._owner(lineage.name_for(epoch.asset), lineage.origin):
                    self._epochs[name].append((lineage, epoch))

    def _epochs_of(self, name: str) -> list[tuple[str, SurveyedEpoch]]:
        return [(lineage.origin, epoch) for lineage, epoch in self._epochs.get(name, ())]

    def _owner(self, identity: str | None, origin: str) -> str | None:
        if identity is None:
            return next(iter(self._own)) if len(self._own) == 1 and not self._is_late else None
        if (asset := self._fleet.by_identity.get(identity)) is None or asset.name in self._own:
            return asset.name if asset else None
        known = self._collected(asset.name).contact().epochs if self._with_former else ()
        return asset.name if any(key.startswith(key_of(origin, "")) for key in known) else None

    def _flush(self) -> None:
        def add(name: str) -> Counter[str]:
            return self._collected(name).add(held[name], is_replay=self._survey.is_replay)

        held, self._held, self._rows = self._held, defaultdict(list), 0
        # Most of the time goes to Arrow and to the disk.
        with ThreadPoolExecutor(WRITERS) as threads:
            for name, counts in zip(held, threads.map(add, held), strict=True):
                self._counts[name] += counts

    def _collected(self, name: str) -> Collected:
        return Collected(self._fleet.collected / name)


def record_warning(status: DeviceStatus | None) -> list[str]:
    days = status.record_days if status else None
    return [f"Its record holds only {days:g} days."] if days is not None and days < SHORT_RECORD_DAYS else []
