"""A fleet's life, drawn from a seed, and a model of what must hold after each of its events.

The model sees every message as the agent hands it to the record. It knows a message by its asset, time,
number and reading, and not by the identity that the product gives it.
"""

import json
import random
from collections import Counter, defaultdict

import pandas as pd

from edgethermo_runtime import CheckFailed
from edgethermo_runtime.agent.status import Status
from tests.fleet.world import World, numbers_in

EVENTS = {
    "run": 6,
    "collect_by_ssh": 3,
    "write_stick": 2,
    "read_stick": 2,
    "deploy_release": 2,
    "roll_back": 1,
    "rename_asset": 1,
    "add_asset": 1,
    "replace_gateway": 1,
    "back_up": 2,
    "restore": 2,
    "fill_disk": 1,
    "restart": 1,
}


class Life(World):
    def __init__(self, folder, factory, seed):
        super().__init__(folder, factory)
        self.chance, self.tally, self.story = random.Random(seed), Counter(), []
        self.said = Counter()
        """Every message, whether or not a disk took it."""
        self.on_disk = defaultdict(Counter)
        """By host: the messages that reached the disk that it has now, those since shed included."""
        self.backups, self.sticks = [], []
        self.told_lost, self.life_seen = Counter(), Counter()

    def live(self, count):
        self.add("A", "gateway-1")
        if self.chance.random() < 0.5:
            self.add("B", self.chance.choice(["gateway-1", "gateway-2"]))
        self.deploy()
        for event in self.chance.choices([*EVENTS], [*EVENTS.values()], k=count):
            self.story.append(event)
            self.tally[event] += 1
            getattr(self, event)(self.chance.choice([*self.boxes.values()]))
        self.finish()
        return self.tally

    def finish(self):
        """With room on every disk, a deployment mends every gateway."""
        for box in self.boxes.values():
            box.free()
        self.hours(50)
        while self.sticks:
            self.read_stick(None)
        self.deploy_release(None)
        self.hours(50)
        outcomes = self.collect_by_ssh(None)
        assert all(outcome.succeeded and "short" not in outcome.message for outcome in outcomes.values()), (
            outcomes
        )
        for first, (name, *_) in self.names.items():
            collected, life = self.collected(first), self.box_of(first).status(name)["life_used"]
            assert self._ageing(collected) <= life <= self._ageing(self._of(first, self.said))
            self.tally["messages collected"] += collected.total()
            self.tally["messages counted as lost"] += outcomes[name].missing

    def watch(self, box, hub):
        record, append = hub.store.record, hub.store.record.append

        def watched(entries, rest):
            waiting = [*record.unsaved, *entries]
            self.said.update(map(self._message, entries))
            try:
                append(entries, rest)
            finally:
                # Pieces reach the disk in order, and it fills long before any would be dropped from memory.
                self.on_disk[box.host].update(
                    map(self._message, waiting[: len(waiting) - len(record.unsaved)])
                )

        record.append = watched

    def run(self, _):
        count = self.chance.choice([1, 3, 10, 40])
        self.hours(*(self.chance.choice([45, 85]) + self.chance.randrange(1000) / 100 for _ in range(count)))

    def collect_by_ssh(self, _):
        outcomes = self.collect()
        self._hear(outcomes)
        for first, (name, *_) in self.names.items():
            box, collected = self.box_of(first), self.collected(first)
            absent = self._of(first, self.on_disk[box.host]) - collected
            if not outcomes[name].succeeded:
                assert not absent, outcomes[name]
                continue
            kept = Counter(map(self._message, Status(box.root / "state").record().entries(0)))
            assert not self._of(first, kept) - collected, "a message that the gateway has was left there"
            uncollected = (self._of(first, self.said) - collected).total()
            assert absent.total() <= outcomes[name].missing <= uncollected, (
                "the count of missing messages is wrong"
            )
            waiting = numbers_in(outcomes, "messages are still missing")[name]
            assert absent.total() <= self.told_lost[first] + waiting, "a loss went unsaid"
            survey = json.loads(box.device("survey"))
            for status in survey["assets"].values():
                if status["asset"] in self.names[first] and status.get("life_used") is not None:
                    if status["life_used"] < max(self.life_seen[first], self._ageing(collected)):
                        assert "short of what was collected" in outcomes[name].message, (
                            "life used fell in silence"
                        )
                        self.tally["falls in life used, all reported"] += 1
                    self.life_seen[first] = max(self.life_seen[first], status["life_used"])
        return outcomes

    def write_stick(self, box):
        if box.agent:
            self.sticks.append(
                box.stick(
                    "--after", self.chance.choice([0, 0, 10, 50]), *self.chance.choice([[], ["--packed"]])
                )
            )

    def read_stick(self, _):
        if self.sticks:
            outcomes = self.collect(self.sticks.pop(self.chance.randrange(len(self.sticks))))
            assert all(outcome.succeeded for outcome in outcomes.values()), outcomes
            self._hear(outcomes)

    def deploy_release(self, _):
        self.release += 1
        self._deploy()

    def roll_back(self, box):
        try:
            box.device("rollback", "--asset", self.chance.choice([*box.assets.values()]))
        except CheckFailed:
            self.tally["rollbacks refused"] += 1
        box.attend()

    def rename_asset(self, box):
        first = self.chance.choice([*box.assets])
        self.rename(first, f"{first}{len(self.names[first])}")
        self.deploy_release(box)

    def add_asset(self, box):
        if len(self.names) < 4:
            self.add("ABCD"[len(self.names)], box.host)
            self.deploy_release(box)

    def replace_gateway(self, box):
        box.replace()
        self.on_disk[box.host] = Counter()
        self.deploy_release(box)

    def back_up(self, box):
        if box.agent:
            self.backups.append((box, box.back_up(), self.on_disk[box.host].copy()))

    def restore(self, _):
        if self.backups:
            box, backup, on_disk = self.chance.choice(self.backups)
            self.on_disk[box.host] = on_disk.copy()
            box.replace(backup)

    def fill_disk(self, box):
        for _ in range(self.chance.choice([3, 15])):
            box.fill()
            self.hours(self.chance.choice([50, 90]))
        if self.chance.random() < 0.6:
            box.free()

    def restart(self, box):
        box.kill()
        box.start()

    def collected(self, first):
        name, found = self.names[first][0], Counter()
        samples, alarms = self.table(name, "samples"), self.table(name, "alarms")
        keys = pd.concat([samples, alarms]).filter(["origin", "sequence"])
        assert not keys.duplicated().any()
        for rows, is_result in (samples, True), (alarms, False):
            for row in rows.to_dict("records"):
                oil = row.get("oil") if is_result else row["kind"]
                found[first, row["time"].timestamp(), row["sequence"], None if pd.isna(oil) else oil] += 1
        assert not found - self.said, "a message was collected twice, or for another asset"
        return found

    def _deploy(self):
        outcomes = self.deploy()
        if not any((box.disk / "filler").exists() for box in self.boxes.values()):
            assert all(outcome.succeeded for outcome in outcomes.values()), outcomes

    def _hear(self, outcomes):
        lost = numbers_in(outcomes, "messages were no longer there")
        for first, (name, *_) in self.names.items():
            self.told_lost[first] += lost[name]
            self.collected(first)

    def _message(self, entry):
        body = entry.body
        oil = body["samples"]["oil"] if entry.kind == "result" else entry.kind
        return body["asset"][0], pd.Timestamp(body["time"]).timestamp(), body["sequence"], oil

    @staticmethod
    def _of(first, messages):
        return Counter({message: count for message, count in messages.items() if message[0] == first})

    @staticmethod
    def _ageing(messages):
        return sum(count for message, count in messages.items() if isinstance(message[3], float))
