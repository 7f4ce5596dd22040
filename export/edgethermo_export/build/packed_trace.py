from array import array
from typing import NamedTuple

from edgethermo_runtime.bundle.parity import Parity, Tolerance, compare
from edgethermo_runtime.interface import Interface


class PackedTrace(NamedTuple):
    """A golden trace as a bundle stores it, with the rule for passing it."""

    interface: Interface
    inputs: bytes
    outputs: bytes
    tolerance: Tolerance

    @property
    def row_bytes(self) -> int:
        return 4 * (1 + len(self.interface.channels))

    @property
    def rows(self) -> list[bytes]:
        return [self.inputs[at : at + self.row_bytes] for at in range(0, len(self.inputs), self.row_bytes)]

    def parity(self, outputs: bytes) -> Parity:
        return compare(self.interface.outputs, array("f", self.outputs), array("f", outputs), self.tolerance)
