"""What training chose for a model's structure, so that `--like` can build it again with no search."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from edgethermo_runtime.errors import BadInput

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Choices:
    made: dict[str, Any] = field(default_factory=dict)
    """JSON by name."""
    are_given: bool = False
    """Whether they are another model's."""
    prefix: str = ""

    def take(self, name: str, choose: Callable[[], Choice]) -> Choice:
        """The other model's choice, or else what `choose` gives, which is kept."""
        key = self.prefix + name
        if not self.are_given:
            self.made[key] = json.loads(json.dumps(choose()))
        elif key not in self.made:
            raise BadInput(
                "The model of --like has other horizons, columns or checks than those asked for, as it has "
                f"no {key!r}. Leave out the options that differ from its own, or leave out --like."
            )
        choice: Choice = self.made[key]
        return choice

    def within(self, part: str) -> "Choices":
        """The same store, for a part whose names others use too."""
        return replace(self, prefix=f"{self.prefix}{part}: ")
