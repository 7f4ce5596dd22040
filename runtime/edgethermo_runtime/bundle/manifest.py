"""What a bundle says about itself, and the names of its members."""

import json
import math
from typing import Any, NamedTuple

from edgethermo_runtime.bundle.parity import Tolerance
from edgethermo_runtime.interface import Interface, StateLayout

FORMAT_VERSION = 3

MANIFEST = "manifest.json"
SIGNATURE = "manifest.json.sig"
BILL_OF_MATERIALS = "sbom.cdx.json"
GOLDEN_INPUTS = "golden/inputs.f32"
GOLDEN_OUTPUTS = "golden/outputs.f32"
SHARED_LIBRARY = "native/libmodel.so"
STATIC_LIBRARY = "native/libmodel.a"
STATIC_PROGRAM = "native/model"
SELF_TEST = "native/selftest.elf"
SELF_TEST_SOURCE = "native/selftest.c"
SELF_TEST_IMAGE = "native/selftest.bin"
SELF_TEST_HEX = "native/selftest.hex"
SOURCES = "source/"
HEADER = "source/model.h"
ONNX_MODEL = "onnx/model.onnx"
ONNX_STATE = "onnx/initial-state.f32"
TENSORRT_LIBRARY = "tensorrt/libmodel.so"
TENSORRT_NET = "tensorrt/net-{}.onnx"

BARE_METAL = ("cortex-m", "riscv32")
BACKENDS = ("native", "onnx", "tensorrt")
FLOAT32_MAX = 3.4028235e38
MAX_STATE_BYTES = 256 << 20
MAX_MEMORY_TICKS = 1_000_000


class Hardware(NamedTuple):
    """What a bundle's machine code needs."""

    name: str
    architecture: str
    """`x86_64`, `aarch64`, `armv7`, `riscv64` or one of `BARE_METAL`; `any` when there is no machine code."""
    features: tuple[str, ...] = ()
    """CPU features as /proc/cpuinfo spells them."""


class Digest(NamedTuple):
    size: int
    sha256: str


class Manifest(NamedTuple):
    target: Hardware
    backend: str
    release: int
    interface: Interface
    state: StateLayout
    provenance: dict[str, Any]
    check: dict[str, Any]
    """The export's run of the golden trace. `result` is "passed" or "not run"."""
    tolerance: Tolerance = Tolerance()
    build: dict[str, Any] = {}  # noqa: RUF012
    """The exporter's own notes, such as the footprint. A device ignores them."""
    files: dict[str, Digest] = {}  # noqa: RUF012
    accelerated_state: StateLayout | None = None
    """The layout of the onnx or tensorrt back end, when `state` is that of a native fallback."""
    asset: str | None = None
    """What the model is for. A device that holds another asset refuses it."""

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "target": self.target._asdict(),
            "backend": self.backend,
            "release": self.release,
            "asset": self.asset,
            **self.interface.to_json(),
            "state": self.state.to_json(),
            "accelerated_state": self.accelerated_state and self.accelerated_state.to_json(),
            "tolerance": self.tolerance._asdict(),
            "check": self.check,
            "provenance": self.provenance,
            "build": self.build,
            "files": {name: digest._asdict() for name, digest in self.files.items()},
        }

    def encode(self) -> bytes:
        return json.dumps(self.to_json(), indent=1, sort_keys=True).encode()

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Manifest":
        """Raises ValueError, TypeError, LookupError or AttributeError unless every field makes sense."""
        target, accelerated = stored["target"], stored["accelerated_state"]
        manifest = Manifest(
            Hardware(target["name"], target["architecture"], tuple(target["features"])),
            stored["backend"],
            stored["release"],
            Interface.from_json(stored),
            _layout(stored["state"]),
            dict(stored["provenance"]),
            dict(stored["check"]),
            Tolerance(**stored["tolerance"]),
            dict(stored["build"]),
            {name: Digest(digest["size"], digest["sha256"]) for name, digest in stored["files"].items()},
            None if accelerated is None else _layout(accelerated),
            stored.get("asset"),
        )
        for field, sound in _soundness(manifest).items():
            if not sound:
                raise ValueError(f"its {field!r} is not valid")
        return manifest


def is_asset_name(name: str) -> bool:
    return _texts(name) and name.isprintable() and name == name.strip() and 0 < len(name.encode()) <= 64


def _layout(stored: dict[str, Any]) -> StateLayout:
    size, saved, durable = layout = StateLayout.from_json(stored)
    inside = all(_counts(*place) and 4 * sum(place) <= saved for place in durable.values())
    if not (inside and _counts(size, saved) and saved <= size <= MAX_STATE_BYTES):
        raise ValueError("its 'state' is not valid")
    return layout


def _soundness(manifest: Manifest) -> dict[str, bool]:
    target, files = manifest.target, manifest.files
    channels, outputs, settings, timing, memory = manifest.interface
    ticks, rest = divmod(files[GOLDEN_INPUTS].size, 4 * (1 + len(channels)))
    return {
        "target": _texts(target.name, target.architecture, *target.features),
        "backend": manifest.backend in BACKENDS,
        "release": _counts(manifest.release),
        "asset": manifest.asset is None or is_asset_name(manifest.asset),
        "channels": all(
            _texts(c.name, c.unit or "", c.role, c.quantity or "", c.column or "")
            and _numbers(c.horizon_s, *c.rules[:-2], *c.rules.codes, *c.rules.doubtful)
            and c.average in ("mean", "rms")
            and (c.standing is None or (_numbers(*c.standing) and min(c.standing[:2]) > 0))
            for c in channels
        ),
        "outputs": 0 < len(outputs) == len({output.name for output in outputs})
        and all(
            _texts(o.name, o.unit or "", o.role or "", o.column or "", o.alarm or "", *o.labels)
            and o.kind in ("value", "alarm", "status", "label")
            and _numbers(o.horizon_s)
            for o in outputs
        ),
        "settings": all(_texts(s.name) and _numbers(s.default) for s in settings),
        "timing": timing is None
        or (1e-4 <= timing.period_s < 1e10 and abs(timing.phase_s) < 1e12 and _texts(timing.zone or "")),
        "memory": _counts(memory) and memory <= MAX_MEMORY_TICKS,
        "tolerance": all(0 <= bound < math.inf for bound in manifest.tolerance),
        "files": all(_counts(digest.size) and _texts(digest.sha256) for digest in files.values())
        and ticks > 0
        and rest == 0
        and files[GOLDEN_OUTPUTS].size == 4 * ticks * len(outputs),
    }


def _texts(*values: object) -> bool:
    """JSON can spell half of a surrogate pair, which cannot be printed."""
    return all(
        isinstance(value, str) and value.encode(errors="replace").decode() == value for value in values
    )


def _numbers(*values: float) -> bool:
    return all(abs(value) <= FLOAT32_MAX for value in values)


def _counts(*values: object) -> bool:
    return all(type(value) is int and 0 <= value < 2**63 for value in values)
