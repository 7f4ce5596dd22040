"""Typed access to the site file's tables, with errors that name the file and the whole key.

A default of None makes a key required.
"""

import ipaddress
import math
import os
import re
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_runtime.errors import BadInput, unknown

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1 << 20
DAY_S = 86_400
HOST_FIELD = "{host}"
"""Stands for the gateway's name, so that one site file can serve many."""
HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|([\da-f]*:){2}[\da-f:.]*", re.ASCII | re.IGNORECASE)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def unavailable(self, table: str, error: Exception) -> BadInput:
        return BadInput(f"Cannot listen on {self} ({error}). Check {table}.host and {table}.port.")


def read_toml(
    path: Path, place: Path | None = None, host: str | None = None, content: bytes | None = None
) -> "Section":
    try:
        if (path.stat().st_size if content is None else len(content)) > MAX_BYTES:
            raise BadInput(f"{path} is over 1 MiB, which is too large for a site file.")
        text = path.read_text("utf-8-sig") if content is None else content.decode("utf-8-sig")
        text = text.replace(HOST_FIELD, host or socket.gethostname())
        # The parser's work grows with the square of a key's depth.
        if re.search(r"""(?m)^[\[ \t]*([^.=#\n]{0,200}\.){50}""", text):
            raise RecursionError
        return Section(tomllib.loads(text), place or path)
    except RecursionError:
        raise BadInput(f"{path} nests its keys or lists too deeply for a site file.") from None
    except OSError as error:
        raise BadInput(f"Cannot read the site file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None


class Section:
    def __init__(self, content: dict[str, Any], path: Path, prefix: str = "") -> None:
        self._content, self.path, self.prefix = content, path, prefix

    def __contains__(self, key: str) -> bool:
        return key in self._content

    @property
    def keys(self) -> list[str]:
        return list(self._content)

    def error(self, key: str, problem: str) -> BadInput:
        return BadInput(f"{self.path}: {self._name(key)} {problem}.")

    def allow(self, *keys: str) -> "Section":
        """Refuses any key but these, which spaces may separate."""
        known = " ".join(keys).split()
        for key in self._content:
            if key not in known:
                raise BadInput(f"{self.path}: {self._name(key)}: {unknown('key', key, known)}")
        return self

    def needs(self, **needed: str) -> None:
        for key, other in needed.items():
            if key in self and other not in self:
                raise self.error(other, f"is missing, and {key} needs it")

    def table(self, key: str) -> "Section":
        return Section(self._get(key, {}, (dict,), "a table"), self.path, f"{self._name(key)}.")

    def tables(self, key: str) -> dict[str, "Section"]:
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
        if not low <= (value := self._get(key, default, (int, float), "a number")) <= high or (
            isinstance(value, int) and abs(value) > 1e300
        ):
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

    def texts(self, key: str) -> tuple[str, ...]:
        """One text, or a list of at least one. Empty when absent."""
        wanted = "text in quotes, or a list of such"
        texts = self._get(key, [], (str, list), wanted)
        texts = (texts,) if isinstance(texts, str) else tuple(texts)
        if key in self and not (texts and all(text and isinstance(text, str) for text in texts)):
            raise self.error(key, f"must be {wanted}")
        return texts

    def path_of_keys(self, key: str) -> tuple[str | int, ...]:
        """One name or index, or a list of them for nested objects and arrays. Empty when absent."""
        wanted = "a name, an index or a list of those"
        steps = self._get(key, [], (str, int, list), wanted)
        steps = tuple(steps) if isinstance(steps, list) else (steps,)
        if any(type(step) not in (str, int) for step in steps):
            raise self.error(key, f"must be {wanted}")
        return steps

    def file(self, key: str) -> Path | None:
        """A readable file, found from the site file's folder. None when absent."""
        return self._readable(key, self.text(key)) if key in self else None

    def files(self, key: str) -> tuple[Path, ...]:
        return tuple(self._readable(key, name) for name in self.texts(key))

    def secret(self, key: str) -> str | None:
        file = self.file(key)
        return file.read_text("utf-8", "replace").rstrip("\r\n") if file else None

    def address(self, default_host: str | None, default_port: int) -> Address:
        if not HOST.fullmatch(host := self.text("host", default_host)):
            raise self.error("host", "must be a name or an IP address alone, with no scheme, user or port")
        return Address(host, self.integer("port", default_port, 1, 65535))

    def listener(self, default_port: int) -> Address:
        return self.address("127.0.0.1", default_port)

    def _readable(self, key: str, name: str) -> Path:
        file = self.path.parent / name
        if not (os.path.isfile(file) and os.access(file, os.R_OK)):
            raise self.error(key, "must name a file that this user can read")
        return file

    def _name(self, key: str) -> str:
        return self.prefix + (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else f'"{key}"')

    def _get(self, key: str, default: Any, kinds: tuple[type, ...], wanted: str) -> Any:
        value = self._content.get(key, default)
        if value is None:
            raise self.error(key, f"is missing. It must be {wanted}")
        if type(value) not in kinds:
            raise self.error(key, f"must be {wanted}")
        return value
