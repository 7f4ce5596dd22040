"""Takes installers to gateways, and keeps each change only once its agent has answered from real readings."""

import re
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from edgethermo.fleet.deploy.installers import Installer, Shipment
from edgethermo.fleet.gateways.gateway import Gateway, Unreachable
from edgethermo.fleet.gateways.rounds import Status, side_by_side
from edgethermo.fleet.gateways.survey import DeviceStatus, Survey
from edgethermo_runtime import DEFAULT_ROOT
from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError

POLL_S = 1.0
PATIENCE_S = 120


class Stage(NamedTuple):
    """One change of one gateway."""

    gateway: Gateway
    installer: Installer
    before: Survey | None
    """None if the gateway's status cannot be read, which an install may mend."""
    patience_s: float | None = None
    canaries: Collection[str | None] = ()
    is_sent: bool = False
    """An earlier run was stopped while it waited for the agent."""

    @property
    def is_canary(self) -> bool:
        return bool(self.canaries)

    def status(self, survey: Survey | None, release: Shipment) -> DeviceStatus:
        names = (
            self.installer.choices.asset or release.asset,
            *release.formerly,
            *self.installer.choices.formerly,
        )
        return (survey and (survey.assets.get("") or survey.status_of(*names))) or DeviceStatus()

    def was_working(self, release: Shipment) -> bool:
        """Or it may have been, since version 0.1 does not say."""
        before = self.status(self.before, release)
        return self.before is None or before.healthy or (before.release is not None and not before.identity)


class Verdict(NamedTuple):
    status: Status
    message: str = ""
    """What the installer said, or else what went wrong."""
    after: Survey | None = None
    is_proven: bool = False


@dataclass(frozen=True)
class Rollout:
    jobs: int
    timeout_s: float
    is_staged: bool = False
    """Whether a failure stops the rest, and every release needs proof. If not, what worked must go on."""
    on_verdict: Callable[[Stage, Verdict], None] = lambda stage, verdict: None
    stopped: threading.Event = field(default_factory=threading.Event)

    def run(self, stages: Sequence[Stage]) -> list[Verdict]:
        """If it is staged, one at a time until every canary has had its turn and some install is proven."""
        due = sorted(range(len(stages)), key=lambda at: not stages[at].is_canary)
        is_proven, verdicts = not self.is_staged, dict[int, Verdict]()
        while due and (stages[due[0]].is_canary or not is_proven):
            verdict = verdicts[due[0]] = self._take(stages[due[0]], is_alone=True)
            due.pop(0)
            is_idle = verdict.status == "installed" and not any(_is_live(stages[at].before) for at in due)
            is_proven |= verdict.is_proven or is_idle
        rest = side_by_side(self._take, [stages[at] for at in due], self.jobs, "Deploying")
        verdicts.update(zip(due, rest, strict=True))
        return [verdicts[at] for at in range(len(stages))]

    def _take(self, stage: Stage, is_alone: bool = False) -> Verdict:
        if self.stopped.is_set():
            return Verdict("waiting", "The rollout was stopped before its turn.")
        try:
            verdict = self._install(stage)
        except (EdgethermoError, OSError) as error:
            verdict = Verdict("unreachable" if isinstance(error, Unreachable) else "failed", str(error))
        # An asset that was blind before says nothing against the other gateways' releases.
        is_news = stage.is_canary or any(map(stage.was_working, stage.installer.releases))
        if self.is_staged and (
            (verdict.status == "rolled back" and is_news) or (verdict.status == "failed" and is_alone)
        ):
            self.stopped.set()
        self.on_verdict(stage, verdict)
        return verdict

    def _install(self, stage: Stage) -> Verdict:
        gateway = stage.gateway
        said = "" if stage.is_sent else stage.installer.send(gateway, self.timeout_s)
        after, trouble, is_proven = self._await(stage)
        # A first install is not on trial, since there is nothing to go back to.
        if is_on_trial := after is None or after.is_on_trial:
            gateway.ask(gateway.script("end-trial", "undo" if trouble else "keep"))
        if not trouble:
            return Verdict("installed", said, after, is_proven)
        trouble = f"Its agent did not become healthy. {trouble}"
        if is_on_trial:
            return Verdict("rolled back", trouble, gateway.survey())
        return Verdict("failed", f"{trouble} There is no release to go back to.", after)

    def _await(self, stage: Stage) -> tuple[Survey | None, str | None, bool]:
        """The last survey, what is wrong if anything is, and whether a new release has proven itself.

        Healthy counts only if it is so twice running, since an agent may start and then fall over.
        """
        started, was_healthy, survey = time.monotonic(), False, None
        while True:
            try:
                watched = self._watched(stage, survey := stage.gateway.survey())
            except EdgethermoError as error:
                watched = {"": DeviceStatus(problems=[str(error)])}
            for release in stage.installer.releases:
                if (status := stage.status(survey, release)).identity not in (None, release.identity):
                    return survey, " ".join(["The agent refused it.", *status.problems]), False
            ailing = {name: status for name, status in watched.items() if not status.healthy}
            if not ailing and (was_healthy or not watched):
                return survey, None, bool(watched)
            awaited_s = max([0, *(status.awaited_s for status in ailing.values())])
            if ailing and time.monotonic() - started > (stage.patience_s or PATIENCE_S + awaited_s):
                name, status = next(iter(ailing.items()))
                return survey, f"{name}: " * bool(name) + status.trouble, False
            was_healthy = not ailing
            time.sleep(POLL_S)

    def _watched(self, stage: Stage, survey: Survey) -> Mapping[str, DeviceStatus]:
        """The new releases that need proof, and the site's other assets that were healthy.

        One dead sensor must not hold a whole gateway back for good. So an asset that is no canary and was
        unhealthy before is left out, if another is there to give proof.
        """
        earlier = stage.before.assets if stage.before else {}
        healthy = {name for key, status in earlier.items() if status.healthy for name in (key, status.asset)}
        watched = {key: own for key, own in survey.assets.items() if key in healthy and not own.is_left_out}
        ailing: dict[str, DeviceStatus] = {}
        for release in stage.installer.releases:
            before, status = stage.status(stage.before, release), stage.status(survey, release)
            if self._needs_proof(stage, release, status):
                key = next((key for key, own in survey.assets.items() if own is status), "")
                was_ailing = before.running and before.release is not None and not before.healthy
                is_excused = was_ailing and not stage.is_sent and release.asset not in stage.canaries
                (ailing if is_excused else watched)[key] = status
        return watched or {key: own for key, own in ailing.items() if own.healthy} or ailing

    def _needs_proof(self, stage: Stage, release: Shipment, status: DeviceStatus) -> bool:
        """An agent that is not running is waited for only in a staged rollout, if it ought to run."""
        if not self.is_staged:
            return stage.was_working(release) and status.running is not False
        is_upgrade = stage.before is None or stage.status(stage.before, release).release is not None
        has_run = status.last_tick or release.asset in stage.canaries
        return bool(status.running is not False or stage.installer.service or (is_upgrade and has_run))


def _is_live(survey: Survey | None) -> bool:
    return survey is None or any(status.release is not None for status in survey.assets.values())


def require_service_root(root: str) -> None:
    if not re.fullmatch(r"(?!/home/|/root/|/tmp/|/var/tmp/)(/[\w.-]+)+", root, re.ASCII):
        raise BadInput(f"The service cannot use --root {root!r}. Give a plain path such as {DEFAULT_ROOT}.")


def surveyed(gateway: Gateway) -> Survey | Unreachable | None:
    """None if it answers, but its status cannot be read."""
    try:
        return gateway.survey()
    except Unreachable as error:
        return error
    except CheckFailed:
        return None
