"""What a gateway says of itself, checked before it is used."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat

from edgethermo.fleet.gateways.ssh import printable

Text = Annotated[str, AfterValidator(printable)]
Count = Annotated[int, Field(ge=0, lt=2**62)]
Origin = Annotated[str, Field(pattern=r"^\w{1,64}$")]
EpochId = Annotated[str, Field(pattern=r"^\w{0,64}$")]


class ActiveAlarm(BaseModel):
    alarm: Text
    since: Text | None = None
    cause: Text | None = None
    value: FiniteFloat | None = None
    level: FiniteFloat | None = None


class DeviceStatus(BaseModel):
    """The part of `edgethermo-device status --json` that a fleet uses."""

    asset: Text | None = None
    release: Count | None = None
    identity: Text | None = None
    previous_release: Count | None = None
    rolled_back_from: Count | None = None
    runtime: Text | None = None
    healthy: bool = False
    running: bool | None = False
    status: Text | None = None
    last_tick: Text | None = None
    alarms: list[ActiveAlarm] = Field(default=[], max_length=1000)
    life_used: FiniteFloat | None = None
    origin: Origin | None = None
    sequence: Count = 0
    record_days: FiniteFloat | None = None
    awaited_s: Annotated[float, Field(ge=0, le=86_400 * 400)] = 0
    """How long a working sensor may take to report."""
    is_left_out: bool = False
    """Whether the site file has dropped its table. Its releases and its messages stay on the gateway."""
    problems: list[Text] = Field(default=[], max_length=100)

    @property
    def trouble(self) -> str:
        return " ".join(self.problems) or "The agent has not taken up the installed release."


class SurveyedEpoch(BaseModel):
    """As the runtime's `Epoch`. All that a runtime before 0.3 said is one, whose `id` is empty."""

    id: EpochId = ""
    asset: Text | None = None
    first: Count = 1
    last: Count = 0
    began: FiniteFloat = 0
    life_from: FiniteFloat | None = 0
    life_to: FiniteFloat | None = None
    is_corrected: bool = False


class Lineage(BaseModel):
    """The epochs that have led to one state of a gateway, in order."""

    origin: Origin
    asset: Text | None = None
    formerly: list[Text] = []
    epochs: list[SurveyedEpoch] = Field(default=[], max_length=10_000)

    def name_for(self, said: str | None) -> str | None:
        """The present name of the asset that a message or an epoch named. A gateway may have had others."""
        return self.asset if said is None or said in self.formerly else said


class Survey(BaseModel):
    """The answer to `edgethermo-device survey`. Without a `runtime`, nothing is installed."""

    runtime: Text | None = None
    time: Annotated[float, Field(ge=0, lt=2**36)] = 0
    site: Text | None = None
    """The SHA-256 of the site file."""
    is_on_trial: bool = False
    is_replay: bool = False
    unsaved: Count = 0
    assets: dict[Text, DeviceStatus] = {}
    """By name, or by "" in a root of one asset."""
    lineages: list[Lineage] = []
    is_old: bool = False
    """Whether it was made from the `status` of a runtime before 0.3."""

    @staticmethod
    def from_status(status: dict[str, Any], is_replay: bool) -> "Survey":
        survey = Survey(
            runtime="0.1.0", assets=status.get("assets", {"": status}), is_replay=is_replay, is_old=True
        )
        for key, own in survey.assets.items():
            # Such a runtime asked only for ticks on time.
            own.healthy &= own.status not in ("invalid", "held")
            if own.origin:
                epochs = [SurveyedEpoch(last=own.sequence, life_to=own.life_used)]
                survey.lineages.append(Lineage(origin=own.origin, asset=key or own.asset, epochs=epochs))
        return survey

    def status_of(self, *names: str | None) -> DeviceStatus | None:
        """Of the asset with any of these names. An asset without a name answers to all."""
        alone = self.assets.get("")
        if alone and (alone.asset is None or alone.asset in names or not any(names)):
            return alone
        return next((self.assets[name] for name in names if name and name in self.assets), None)
