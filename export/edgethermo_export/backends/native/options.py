from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    prefix: str = "model"
    """Starts every C name, so that several models link into one image."""
    lanes: int = 8
    """Floats per vector register. 1 gives plain C99."""
    registers: int = 16
    """Vector registers, which set the size of a matrix tile."""
    float16: bool = False
    """Stores the nets' weights in half the space."""
    streaming: bool = True
    """Keeps the work that overlapping windows share, which costs RAM and saves time."""
    delegate_nets: bool = False
    """Leaves each net to a function that the caller passes in."""
