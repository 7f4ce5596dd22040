"""Typed access to one TOML table, with errors that name the file and the whole key.

A default of None makes a key required.
"""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgethermo_runtime.errors import BadInput, unknown


class Table:
    def __init__(self, content: dict[str, Any], path: Path, prefix: str = "") -> None:
        self._content, self.path, self._prefix = content, path, prefix

    def __contains__(self, key: str) -> bool:
        return key in self._content

    @property
    def keys(self) -> list[str]:
        return list(self._content)

    def error(self, key: str, problem: str) -> BadInput:
        return BadInput(f"{self.path}: {self._name(key)} {problem}.")

    def allow(self, keys: str) -> "Table":
        """Refuses any key but these, which spaces separate."""
        for key in self._content:
            if key not in keys.split():
                raise BadInput(f"{self.path}: {self._name(key)}: {unknown('key', key, keys.split())}")
        return self

    def table(self, key: str) -> "Table":
        return Table(self._get(key, {}, (dict,), "a table"), self.path, f"{self._name(key)}.")

    def tables(self, key: str) -> dict[str, "Table"]:
        outer = self.table(key)
        return {name: outer.table(name) for name in outer.keys}

    def flag(self, key: str, default: bool) -> bool:
        return bool(self._get(key, default, (bool,), "true or false"))

    def text(self, key: str, default: str | None = None) -> str:
        if not (text := self._get(key, default, (str,), "text in quotes")):
            raise self.error(key, "must not be empty")
        return str(text)

    def choice(self, key: str, default: str | None, choices: Sequence[str]) -> str:
        wanted = "one of " + ", ".join(f'"{choice}"' for choice in choices)
        if (chosen := self._get(key, default, (str,), wanted)) not in choices:
            raise self.error(key, f"must be {wanted}")
        return str(chosen)

    def integer(self, key: str, default: int | None, low: int, high: int) -> int:
        wanted = f"a whole number from {low} to {high}"
        if not low <= (value := self._get(key, default, (int,), wanted)) <= high:
            raise self.error(key, f"must be {wanted}")
        return int(value)

    def number(
        self, key: str, default: float | None, low: float = -math.inf, high: float = math.inf
    ) -> float:
        if not low <= (value := self._get(key, default, (int, float), "a number")) <= high:
            raise self.error(key, f"must be a number from {low:g} to {high:g}")
        return float(value)

    def items(
        self, key: str, kinds: tuple[type, ...], default: Sequence[Any] | None = None
    ) -> tuple[Any, ...]:
        wanted = "a list of " + ("text or numbers" if str in kinds else "numbers")
        items = tuple(self._get(key, default, (list, tuple), wanted))
        if any(type(item) not in kinds for item in items):
            raise self.error(key, f"must be {wanted}")
        return items

    def path_of_keys(self, key: str) -> tuple[str, ...]:
        """One name, or a list of them for nested objects. Empty when absent."""
        names = self._get(key, [], (str, list), "a name or a list of names")
        if not all(isinstance(name, str) for name in names):
            raise self.error(key, "must be a name or a list of names")
        return (names,) if isinstance(names, str) else tuple(names)

    def file(self, key: str) -> Path | None:
        """A readable file, found from the site file's folder. None when absent."""
        if key not in self:
            return None
        file = self.path.parent / self.text(key)
        if not (os.path.isfile(file) and os.access(file, os.R_OK)):
            raise self.error(key, "must name a file that this user can read")
        return file

    def _name(self, key: str) -> str:
        return self._prefix + (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else f'"{key}"')

    def _get(self, key: str, default: Any, kinds: tuple[type, ...], wanted: str) -> Any:
        value = self._content.get(key, default)
        if value is None:
            raise self.error(key, f"is missing. It must be {wanted}")
        if type(value) not in kinds:
            raise self.error(key, f"must be {wanted}")
        return value
