"""Whether this machine can run a bundle's code."""

import os
import sys

from edgethermo_runtime.bundle.manifest import Hardware
from edgethermo_runtime.errors import CheckFailed


def this_machine() -> Hardware:
    """The architecture of this process, which can be 32-bit on a 64-bit kernel, and the CPU's features."""
    architecture, features = os.uname().machine, set()
    with open("/proc/cpuinfo", encoding="ascii", errors="replace") as cpuinfo:
        for line in cpuinfo:
            if line.startswith(("flags", "Features")):
                features = set(line.partition(":")[2].split())
                break
    if sys.maxsize < 2**32:
        architecture = {"armv7l": "armv7", "armv8l": "armv7", "aarch64": "armv7", "x86_64": "i686"}.get(
            architecture, architecture
        )
        if "asimd" in features:
            features |= {"neon", "vfp", "vfpv3", "vfpv4", "vfpd32", "idiva", "idivt"}
    return Hardware("this machine", architecture, tuple(sorted(features)))


def misfit(target: Hardware, machine: Hardware) -> str | None:
    """Why code for `target` cannot run on `machine`, or None if it can."""
    if target.architecture not in ("any", machine.architecture):
        return f"it holds {target.architecture} code, and this machine is {machine.architecture}"
    if lacking := [feature for feature in target.features if feature not in machine.features]:
        return f"this CPU lacks {', '.join(lacking)}"
    return None


def require_fit(label: str, target: Hardware) -> None:
    if reason := misfit(target, this_machine()):
        raise CheckFailed(
            f"{label} is for the target {target.name}: {reason}. "
            "Export the model with a --target that suits this machine; `edgethermo targets` lists them."
        )
