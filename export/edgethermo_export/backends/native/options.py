import re
from dataclasses import dataclass, replace
from typing import Any, Protocol

# The vectors of 32-bit Arm flush subnormal numbers to zero, so only the nets may use them.
EXACT_VECTORS = ("x86_64", "aarch64")
# Past this many values, a loop costs a small core little time and saves much flash.
UNROLL = 32
NO_FPU = "-mfloat-abi=soft|-mfpu=none|-march=rv32[^fg_]+(_.*)?"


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
    @property
    def flags(self) -> tuple[str, ...]: ...
    @property
    def portable(self) -> bool: ...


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
    soft_float: bool = False
    """It has no floating-point unit, so the code brings its own arithmetic, which is known to pass NaN on."""
    portable: bool = False
    """Uses no extension of C99."""
    reach: int = 0
    """The floats that one short instruction reaches from a pointer, or 0 if that is no concern."""
    pairs: bool = False
    """Its vectors multiply 16-bit numbers and add them in pairs, as x86's do."""
    packs: bool = True
    """Keeps small tensors in vector registers, which is quicker than loops and takes more code."""
    unroll: int = 0
    """Without packs, maps of up to this many values are written out, where each is simplified by itself."""
    smallest: bool = False
    """Without packs, stores straight code as compact instructions, which takes about twice the time."""
    narrow_weights: bool = False
    """Stores each of the nets' matrices in the form to which it was rounded."""
    trees_as_data: bool = False
    """Lays forests out by the number and depth of their trees alone, in the block of parameters."""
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
            soft_float=any(re.fullmatch(NO_FPU, flag) for flag in target.flags),
            portable=target.portable,
            pairs=target.architecture == "x86_64",
            packs=target.architecture in EXACT_VECTORS,
        )
        # A Cortex-M0+ has five bits for an offset, and the others' floating-point loads have eight.
        reach = (32 if options.soft_float else 256) * (target.architecture == "cortex-m")
        return replace(replace(options, unroll=UNROLL * options.small_core, reach=reach), **changes)

    def fallbacks(self) -> list["Options"]:
        """Slower forms, which take less flash, and then those that take less RAM."""
        forms = [replace(self, unroll=0), *[replace(self, smallest=True)] * (self.pack == 1)]
        frugal = [replace(form, streaming=False) for form in forms]
        return [form for form in dict.fromkeys([*forms, *frugal]) if form != self]

    @property
    def small_core(self) -> bool:
        """It runs one instruction at a time: it has no vectors, or Helium's eight."""
        return self.lanes == 1 or self.registers <= 8

    @property
    def macros(self) -> dict[str, int]:
        """What the kernels are told."""
        flags = {"ET_SLOW_FMA": self.slow_fma, "ET_SOFT_FLOAT": self.soft_float, "ET_SMALLEST": self.smallest}
        return {"ET_LANES": self.lanes, "ET_PACK": self.pack} | {name: int(on) for name, on in flags.items()}

    @property
    def pack(self) -> int:
        """Floats in a pack. Few tensors of a monitor would fill more than eight."""
        return min(self.lanes, 8) if self.packs else 1
