from dataclasses import dataclass, replace
from typing import Any, Protocol

# The vectors of 32-bit Arm flush subnormal numbers to zero, so only the nets may use them.
EXACT_VECTORS = ("x86_64", "aarch64")
# Past this many values, a loop costs a small core little time and saves much flash.
UNROLL = 32


class Processor(Protocol):
    """What this back end needs to know of a target."""

    @property
    def architecture(self) -> str: ...
    @property
    def lanes(self) -> int: ...
    @property
    def registers(self) -> int: ...
    @property
    def slow_fma(self) -> bool: ...


@dataclass(frozen=True)
class Options:
    prefix: str = "model"
    """Starts every C name, so that several models link into one image."""
    lanes: int = 8
    """Floats per vector register. 1 gives plain C99."""
    registers: int = 16
    """Vector registers, which set the size of a matrix tile."""
    slow_fma: bool = False
    """A fused multiply-add takes more cycles than its two parts."""
    pairs: bool = False
    """Its vectors multiply 16-bit numbers and add them in pairs, as x86's do."""
    packs: bool = True
    """Keeps small tensors in vector registers, which is quicker than loops and takes more code."""
    unroll: int = 0
    """Without packs, maps of up to this many values are written out, where each is simplified by itself."""
    narrow_weights: bool = False
    """Stores each of the nets' matrices as int8 or float16 where that loses nothing."""
    streaming: bool = True
    """Keeps the work that overlapping windows share, which costs RAM and saves time."""
    delegate_nets: bool = False
    """Leaves each net to a function that the caller passes in."""

    @staticmethod
    def for_target(target: Processor, **changes: Any) -> "Options":
        options = Options(
            lanes=target.lanes,
            registers=target.registers,
            slow_fma=target.slow_fma,
            pairs=target.architecture == "x86_64",
            packs=target.architecture in EXACT_VECTORS,
        )
        return replace(replace(options, unroll=UNROLL * options.small_core), **changes)

    @property
    def small_core(self) -> bool:
        """It runs one instruction at a time: it has no vectors, or Helium's eight."""
        return self.lanes == 1 or self.registers <= 8

    @property
    def pack(self) -> int:
        """Floats in a pack. Few tensors of a monitor would fill more than eight."""
        return min(self.lanes, 8) if self.packs else 1
