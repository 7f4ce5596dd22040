"""From the files that loggers and historians write to measurements on the tick grid."""

from edgethermo.data.names import match_column
from edgethermo.data.options import Data, ReadOptions
from edgethermo.data.sampling import read_history

__all__ = ["Data", "ReadOptions", "match_column", "read_history"]
