"""The native back end: a program as C that needs no libc, heap, threads or global state."""

from edgethermo_export.backends.native.emit.library import kernels_for
from edgethermo_export.backends.native.emit.source import Sources, generate
from edgethermo_export.backends.native.emit.text import c_string
from edgethermo_export.backends.native.lower.program import RULES
from edgethermo_export.backends.native.options import Options
from edgethermo_export.backends.native.unsupported import Unsupported

SUPPORTED_OPERATORS = frozenset(RULES) | {"Shape"}

__all__ = ["SUPPORTED_OPERATORS", "Options", "Sources", "Unsupported", "c_string", "generate", "kernels_for"]
