"""The tables of the configuration that the monitor reads."""

from collections.abc import Mapping
from datetime import date, datetime, time
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field, FiniteFloat

from edgethermo.choices import Choices
from edgethermo.config import TrainOptions, section
from edgethermo.data.history import History
from edgethermo.thermal.iec60076 import COOLING, Constants, Cooling
from edgethermo.thermal.network import Network, Wiring
from edgethermo.thermal.options import ThermalOptions

Amount = Annotated[FiniteFloat, Field(ge=0)]
Positive = Annotated[FiniteFloat, Field(gt=0)]
Stamp = str | datetime | date


class ChannelOptions(BaseModel):
    """A table under `[sensors.channels]`. Each key replaces what training would have learnt."""

    low: FiniteFloat | None = None
    high: FiniteFloat | None = None
    sentinels: tuple[FiniteFloat, ...] = ()
    frozen: str | Literal[False] | None = None


class SensorOptions(BaseModel):
    """The `[sensors]` table."""

    hold: str | None = None
    off: tuple[time, time] | Literal[False] | None = None
    exclude: tuple[tuple[Stamp, Stamp], ...] = ()
    channels: dict[str, ChannelOptions] = {}


class IntervalOptions(BaseModel):
    """The `[intervals]` table."""

    enabled: bool = True
    coverage: Annotated[float, Field(ge=0.5, le=0.99)] = 0.9


class AlarmOptions(BaseModel):
    """The `[alarms]` table. Each number is the default of the setting with its name."""

    limit_hysteresis: Amount = 2.0
    limit_delay_s: Amount = 0
    limit_clear_delay_s: Amount = 0
    forecast_delay_s: Amount = 0
    forecast_clear_delay_s: Amount | None = None
    warning_delay_s: Amount = 0
    warning_clear_delay_s: Amount = 0
    hot_spot_delay_s: Amount = 0
    hot_spot_clear_delay_s: Amount = 0
    residual: bool = True
    residual_level: Amount | None = None
    residual_low_level: Amount | None = None
    residual_hysteresis: Amount | None = None
    residual_delay_s: Amount | None = None
    residual_clear_delay_s: Amount | None = None
    residual_low_delay_s: Amount | None = None
    residual_low_clear_delay_s: Amount | None = None
    phase_level: Amount | None = None
    phase_delay_s: Amount | None = None
    phase_clear_delay_s: Amount | None = None
    sensor_delay_s: Amount = 0
    sensor_clear_delay_s: Amount | None = None


class Nameplate(BaseModel):
    """The `[nameplate]` table: a transformer's heat-run figures, which history cannot give."""

    cooling: Literal["distribution-ONAN", "ONAN", "ONAF", "OF", "OD"]
    rated_load: Positive
    natural_rated_load: Positive | None = None
    top_oil_rise: Positive
    hot_spot_gradient: Annotated[Positive, Field(le=100)]
    loss_ratio: Positive
    paper: Literal["plain", "upgraded"] = "plain"
    top_oil: str | Literal[False] | None = None
    hot_spot_limit: FiniteFloat = 120
    top_oil_limit: FiniteFloat = 105
    load_limit: Positive = 1.5
    x: Positive | None = None
    y: Positive | None = None
    k11: Positive | None = None
    k21: Annotated[FiniteFloat, Field(ge=1)] | None = None
    k22: Positive | None = None
    oil_minutes: Positive | None = None
    winding_minutes: Positive | None = None

    @property
    def constants(self) -> Cooling:
        """Those of the kind of cooling, except where the nameplate has its own."""
        return COOLING[self.cooling]._replace(
            **self.model_dump(include={*Cooling._fields}, exclude_none=True)
        )

    def network(self, top_oil: str, history: History) -> Network:
        """The top oil's equation, on this history's load and ambient."""
        (ambient,), cooling = history.with_role("ambient"), self.constants
        wiring = Wiring(history.with_role("load"), self.rated_load, {ambient: (1, 0)}, ambient=ambient)
        oil = Constants(self.top_oil_rise, self.loss_ratio, cooling.x, cooling.k11 * cooling.oil_minutes)
        return oil.network("top-oil", top_oil, wiring, history.period_s)


class MonitorOptions(NamedTuple):
    sensors: SensorOptions = SensorOptions()
    intervals: IntervalOptions = IntervalOptions()
    alarms: AlarmOptions = AlarmOptions()
    nameplate: Nameplate | None = None
    thermal: ThermalOptions = ThermalOptions.model_construct()
    asked: TrainOptions = TrainOptions()
    """Those of `train`, for its limits, warning levels, phases and plans."""
    choices: Choices = Choices()

    @staticmethod
    def read(
        tables: Mapping[str, Any], options: TrainOptions, choices: Choices | None = None
    ) -> "MonitorOptions":
        return MonitorOptions(
            section(tables, "sensors", SensorOptions),
            section(tables, "intervals", IntervalOptions),
            section(tables, "alarms", AlarmOptions),
            section(tables, "nameplate", Nameplate) if "nameplate" in tables else None,
            section(tables, "thermal", ThermalOptions),
            options,
            choices or Choices(),
        )


TABLES = ("sensors", "intervals", "alarms", "nameplate")
