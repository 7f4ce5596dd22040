"""Addresses for outputs, in the protocols that number them.

An output keeps its address on a device for good, so a new release can never move a value under a SCADA tag.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.disk import write_durably
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Interface, Output
from edgethermo_runtime.root import state_file
from edgethermo_runtime.stepping.rows import text_cell, words_of

UNUSED = "not in this release"


class PointMap:
    """One protocol's numbering. `[TABLE.points]` in the site file fixes addresses by the output's name."""

    def __init__(
        self, table: str, keys: Section, alarms: range, values: range, anywhere: range | None = None
    ) -> None:
        """With `anywhere`, both kinds share one range of addresses, and a fixed one may be any of them."""
        self._anywhere = anywhere
        self._table = table
        self._spans = {"alarms": alarms, "values": values}
        self._keys = keys.table("points")
        self._fixed = {name: self._keys.integer(name, None, 0, 1 << 24) for name in self._keys.keys}
        for name, address in self._fixed.items() if anywhere else ():
            if list(self._fixed.values()).count(address) > 1:
                raise self._keys.error(name, "has the address of another point")

    def alarms(self, asset: Asset) -> dict[str, int]:
        return asset.progress.points.get(f"{self._table} alarms", {})

    def values(self, asset: Asset) -> dict[str, int]:
        """Labels and the status are values too."""
        return asset.progress.points.get(f"{self._table} values", {})

    def assign(self, asset: Asset, interface: Interface, with_status: bool = True) -> None:
        """A release's new outputs get the lowest addresses that the asset has never used."""
        outputs = [output for output in interface.outputs if with_status or output.kind != "status"]
        outputs.sort(key=lambda output: output.kind != "status")
        alarms = [output.name for output in outputs if output.kind == "alarm"]
        values = [output.name for output in outputs if output.kind != "alarm"]
        asset.progress.points = asset.progress.points | {
            f"{self._table} alarms": self._assigned(
                "alarms", self.alarms(asset), alarms, self.values(asset).values() if self._anywhere else ()
            ),
            f"{self._table} values": self._assigned(
                "values", self.values(asset), values, self.alarms(asset).values() if self._anywhere else ()
            ),
        }

    def listed(
        self, asset: Asset, interface: Interface, *types: str
    ) -> Iterator[tuple[int, str, str, str, str]]:
        """Each point's address, name, type, unit and meaning, given the types of alarms and of values."""
        outputs = {output.name: output for output in interface.outputs}
        for points, kind in zip((self.alarms(asset), self.values(asset)), types, strict=True):
            for name in sorted(points, key=points.__getitem__):
                output = outputs.get(name)
                yield (
                    points[name],
                    name,
                    kind,
                    (output and output.unit) or "",
                    meaning(output) if output else UNUSED,
                )

    def _assigned(
        self, kind: str, earlier: dict[str, int], names: list[str], others: Iterable[int]
    ) -> dict[str, int]:
        span, points = self._anywhere or self._spans[kind], dict[str, int]()
        for name in (name for name in self._fixed if name in names or name in earlier):
            if self._fixed[name] not in span:
                steps = f" in steps of {span.step}" * (span.step > 1)
                raise self._keys.error(name, f"must be from {span[0]} to {span[-1]}{steps}")
            if self._fixed[name] in points.values():
                raise self._keys.error(name, "has the address of another point")
            points[name] = self._fixed[name]
        for name, address in earlier.items():
            if address not in (self._fixed if self._anywhere else points).values():
                points.setdefault(name, address)
        # An address that is fixed for an output of a later release stays free for it.
        taken, span = {*points.values(), *self._fixed.values(), *others}, self._spans[kind]
        free = (address for address in span if address not in taken)
        try:
            return points | {name: next(free) for name in names if name not in points}
        except StopIteration:
            raise BadInput(f"[{self._table}] has room for {len(span)} {kind} over all releases.") from None


def meaning(output: Output) -> str:
    """What each code of a label or a status stands for."""
    return "; ".join(f"{code} {word}" for code, word in words_of(output).items())


def write_point_list(folder: Path, asset: Asset, name: str, rows: Iterable[Sequence[object]]) -> None:
    """CSV for whoever configures SCADA. The agent can work without it, as it must on a full disk."""
    content = "".join(",".join(text_cell(str(cell)) for cell in row) + "\n" for row in rows).encode()
    path = state_file(folder, asset.name, name)
    with suppress(OSError):
        if not path.exists() or path.read_bytes() != content:
            write_durably(path, content)


class AssetAddresses(dict[str, int]):
    """Each asset's address in one protocol. Only a site's one asset has a default."""

    def read(self, name: str, keys: Section, key: str, default: int, low: int, high: int) -> None:
        address = keys.integer(key, None if name else default, low, high)
        if address in self.values():
            raise keys.error(key, "is another asset's too")
        self[name] = address
