"""The `[thermal]` table of the configuration."""

from typing import Literal

from pydantic import BaseModel, Field

from edgethermo.thermal.iec60076 import Constants, Form


class ThermalOptions(BaseModel, frozen=True, allow_inf_nan=False):
    guess: bool = True
    touching: tuple[tuple[str, str], ...] = ()
    hidden: bool = True
    correction: Literal["none", "linear", "xgboost"] = "none"
    form: Form | None = None
    rated_load: float | None = Field(None, gt=0)
    rated_rise: float | None = Field(None, gt=0)
    loss_ratio: float | None = Field(None, gt=0)
    exponent: float | None = Field(None, gt=0, le=4)
    time_constant_minutes: float | None = Field(None, gt=0, le=100_000)
    sensor_lag_minutes: float | None = Field(None, ge=0, le=100_000)
    offset: float | None = None

    @property
    def constants(self) -> dict[str, float]:
        """Those of the standard's equation that the user has fixed."""
        return self.model_dump(include=set(Constants._fields), exclude_none=True)

    @property
    def is_standard(self) -> bool:
        """Whether the user asks for the standard's equation, and not for a search."""
        return bool(self.form or self.rated_load or self.constants)
