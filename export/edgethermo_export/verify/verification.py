"""Runs every piece of machine code in a bundle on its golden trace."""

import os
from collections.abc import Callable
from ctypes.util import find_library
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError

from edgethermo_export.atomic import require_apart
from edgethermo_export.build import elf
from edgethermo_export.build.image import bootable_image
from edgethermo_export.build.packed_trace import PackedTrace
from edgethermo_export.build.targets import Target
from edgethermo_export.verify.execution import Booted, CannotRun, boot, launcher, manner, running
from edgethermo_export.verify.junit import Check, write_junit
from edgethermo_export.verify.probe import Net, Probe, as_object
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle import manifest as members
from edgethermo_runtime.bundle.parity import Parity
from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError
from edgethermo_runtime.runners import start
from edgethermo_runtime.runners.selftest import failure_in_child, golden_parity

# What reading or linking a file raises when it is not the code that it claims to be.
_BROKEN_CODE = (ELFError, LookupError, ValueError, StopIteration)


class _LeftToDevice(CannotRun):
    """Only the device can make this check, and the code that it depends on is checked here."""


@dataclass(frozen=True)
class Verification:
    bundle: str
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        return all(check.acceptable for check in self.checks)

    def require(self) -> None:
        """Raises CheckFailed unless the bundle passed."""
        for check in self.checks:
            if check.result == "failed":
                raise CheckFailed(
                    f"{self.bundle} fails its golden trace. Do not ship it; export the model again."
                )
        for check in self.checks:
            if not check.acceptable:
                raise CheckFailed(f"The check of {self.bundle} was not run: {check.detail}.")

    def to_json(self) -> dict[str, Any]:
        return {"bundle": self.bundle, "passed": self.passed, "checks": [c._asdict() for c in self.checks]}

    def __str__(self) -> str:
        return "\n".join(map(str, self.checks))


def verify(bundle: str | os.PathLike[str], junit: str | os.PathLike[str] | None = None) -> Verification:
    """Checks a bundle's hashes, then runs its code. The result says whether it passed; see `require`."""
    require_apart(junit, bundle)
    checks: tuple[Check, ...] = ()
    try:
        checks = check_code(Bundle(bundle))
    except EdgethermoError as error:
        checks = (Check("bundle", "failed", str(error)),)
        raise
    finally:
        if junit is not None and checks:
            write_junit(Path(junit), f"edgethermo verify {Path(bundle).name}", checks)
    return Verification(os.fspath(bundle), checks)


def check_code(bundle: Bundle) -> tuple[Check, ...]:
    code, manifest = BundledCode(bundle), bundle.manifest
    trials: dict[str, Callable[[], str]] = {}
    if manifest.backend == "onnx":
        trials["ONNX model"] = code.onnx_model
    if manifest.target.architecture in members.BARE_METAL:
        trials |= {"self-test image": code.self_test_image, "static library": code.firmware_library}
    elif manifest.backend != "onnx" or manifest.target.architecture != "any":
        trials["shared library"] = code.shared_library
        trials |= {"static library": code.static_library, "static program": code.static_program}
    if manifest.backend == "tensorrt":
        trials |= {"library around the nets": code.delegating_library, "TensorRT engines": code.engines}
    return tuple(_attempt(name, trial) for name, trial in trials.items())


def _attempt(name: str, trial: Callable[[], str]) -> Check:
    try:
        return Check(name, "passed", trial())
    except CannotRun as reason:
        return Check(name, "not run", str(reason), optional=isinstance(reason, _LeftToDevice))
    except EdgethermoError as failure:
        return Check(name, "failed", str(failure).rstrip("."))
    except _BROKEN_CODE as failure:
        return Check(name, "failed", f"it is not the code that it should be ({failure!s:.200})")


class BundledCode:
    """A method named for an artefact runs it, and describes the pass or raises CheckFailed."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.manifest = bundle, bundle.manifest
        trace = bundle.read(members.GOLDEN_INPUTS), bundle.read(members.GOLDEN_OUTPUTS)
        self.golden = PackedTrace(self.manifest.interface, *trace, self.manifest.tolerance)
        # The image that the static library links into is normally the bundle's own, byte for byte.
        self.boot = cache(lambda image: boot(image, self.target, self.golden.rows))

    @cached_property
    def target(self) -> Target:
        """The one recorded at export, so that a user's own target file is not needed again."""
        try:
            return Target(**self.manifest.build["target"] | self.manifest.target._asdict())
        except (LookupError, TypeError, ValueError) as error:
            raise BadInput(f"{self.bundle.label} does not say how it was built. Export it again.") from error

    def onnx_model(self) -> str:
        return f"{self._on_runtime('onnx')} (on this machine's ONNX Runtime)"

    def shared_library(self) -> str:
        if not launcher(self.target):
            return f"{self._on_runtime('native')} (natively, through the runtime)"
        return self.judge(self.probe_shared_library().replay().outputs)

    def static_library(self) -> str:
        library = self.bundle.read(members.STATIC_LIBRARY)
        return self.judge(Probe(library, self.golden, self.manifest.state.size, self.target).replay().outputs)

    def static_program(self) -> str:
        program = self.bundle.read(members.STATIC_PROGRAM)
        with running(program, self.target, ["--raw"], given=self.golden.inputs) as process:
            outputs = process.stdout.read(len(self.golden.outputs) + 1)
        return self.judge(outputs)

    def self_test_image(self) -> str:
        image = self.bundle.read(members.SELF_TEST)
        for name, convert in (
            (members.SELF_TEST_IMAGE, elf.flash_image),
            (members.SELF_TEST_HEX, elf.intel_hex),
        ):
            if name in self.manifest.files and convert(image) != self.bundle.read(name):
                raise CheckFailed(f"{name} is not the image in {members.SELF_TEST}")
        if self.target != self.target.as_emulated():
            raise _LeftToDevice(
                f"the self-test image is linked for addresses that {self.target.emulated_board} lacks. "
                "Boot it on the board; the static library holds the same code"
            )
        return self.judge_boot(self.boot(image))

    def firmware_library(self) -> str:
        source = members.SELF_TEST_SOURCE
        selftest = self.bundle.read(source).decode() if source in self.manifest.files else None
        return self.judge_boot(self.boot(self.linked_image(selftest)))

    def linked_image(self, selftest: str | None = None) -> bytes:
        """The static library in an image for the emulated board."""
        library, header = self.bundle.read(members.STATIC_LIBRARY), self.bundle.read(members.HEADER).decode()
        stack = int(self.manifest.build["stack_bytes"])
        return bootable_image(library, header, selftest, stack, self.target.as_emulated())

    def delegating_library(self) -> str:
        names = takewhile(self.manifest.files.__contains__, map(members.TENSORRT_NET.format, count()))
        nets = [Net(self.bundle.read(name)) for name in names]
        library = as_object(self.bundle.read(members.TENSORRT_LIBRARY), self.target)
        state = self.manifest.accelerated_state or self.manifest.state
        outputs = Probe(library, self.golden, state.size, self.target, nets).replay().outputs
        return f"{self.judge(outputs)}, with ONNX Runtime computing the nets"

    def engines(self) -> str:
        if not (self.target.runs_here() and find_spec("tensorrt") and find_library("cuda")):
            raise _LeftToDevice(
                "it needs the target's CPU, a GPU and TensorRT. "
                "The device runs this check before use, and falls back to the native code if it fails"
            )
        return f"{self._on_runtime('tensorrt')} (on this machine's GPU)"

    def probe_shared_library(self) -> Probe:
        library = as_object(self.bundle.read(members.SHARED_LIBRARY), self.target)
        return Probe(library, self.golden, self.manifest.state.size, self.target)

    def judge(self, outputs: bytes) -> str:
        if len(outputs) != len(self.golden.outputs):
            raise CheckFailed(f"it gave {len(outputs)} bytes of outputs, and not {len(self.golden.outputs)}")
        return f"{_required(self.golden.parity(outputs))} ({manner(self.target)})"

    def judge_boot(self, booted: Booted) -> str:
        detail = self.judge(booted.outputs)
        if booted.verdict != "self-test passed":
            raise CheckFailed(f"its outputs are right, but it says {booted.verdict!r:.100}")
        if booted.stack > (bound := self.manifest.build["stack_bytes"]):
            raise CheckFailed(f"a step took {booted.stack} bytes of stack, and its bound is {bound}")
        return detail

    def _on_runtime(self, backend: str) -> Parity:
        # Wrong code can crash or hang, so a child tries it first.
        if failure := failure_in_child(self.bundle, backend):
            raise CheckFailed(failure)
        return _required(golden_parity(self.bundle, start(self.bundle, backend)))


def _required(parity: Parity) -> Parity:
    if not parity.passed:
        raise CheckFailed(str(parity))
    return parity
