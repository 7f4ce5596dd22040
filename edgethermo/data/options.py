"""What a user can say about their files. Anything left out follows from the files themselves."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr

if TYPE_CHECKING:
    import pandas as pd

DataSource: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"
Data: TypeAlias = "DataSource | Sequence[DataSource]"
"""Paths, patterns such as `logs/*.csv`, folders or data frames."""


def _texts(given: Any) -> Any:
    return [str(item) for item in (given if isinstance(given, list | tuple) else [given])]


Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]


class ReadOptions(BaseModel):
    """The `[data]` table of a configuration. Each key is also an option of every command that reads data."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    period: str | None = None
    time_column: Texts = ()
    time_format: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    zone: str | None = None
    snap: bool = False
    start: str | None = None
    end: str | None = None
    run_column: str | None = None
    file_runs: bool | Literal["paused"] = False
    """With "paused", dated files are runs only where clear pauses lie between them."""
    change_only: Texts = ()
    polled: Texts = ()
    decimal: Literal[".", ","] | None = None
    missing: Texts = ()
    units: dict[str, str] = {}
    quantities: dict[str, Literal["temperature", "difference"]] = {}
    where: dict[str, str] = {}
    tag_column: Texts = ()
    value_column: str | None = None
    quality_column: str | None = None
    good_quality: Texts = ()
    sheet: str | None = None
    header_row: Annotated[int, Field(ge=0)] | None = None
    separator: str | None = None
    encoding: str | None = None

    _saved: "ReadOptions | None" = PrivateAttr(None)

    @property
    def saved(self) -> "ReadOptions":
        """How a model's history was read. These settle only what a file and the user leave open."""
        return self._saved or ReadOptions()

    def for_model(self, provenance: Mapping[str, Any]) -> "ReadOptions":
        """These options, for the model with this provenance."""
        options = self.model_copy()
        options._saved = ReadOptions.model_validate(provenance.get("reading", {}), extra="ignore")
        return options

    def overridden_by(self, other: "ReadOptions") -> "ReadOptions":
        """These options, with any that `other` was given in their place."""
        return ReadOptions(**self.model_dump(exclude_unset=True) | other.model_dump(exclude_unset=True))
