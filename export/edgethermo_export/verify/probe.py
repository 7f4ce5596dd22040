"""Steps a Linux target's library inside a small static program, which needs no system files to run."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgethermo_export.build import elf, toolchain
from edgethermo_export.build.packed_trace import PackedTrace
from edgethermo_export.build.targets import Target
from edgethermo_export.verify.execution import running

_OUTPUTS_FOLLOW = -1


class Trace(NamedTuple):
    outputs: bytes
    state: bytes


class Net:
    """A net that a library delegates, computed by onnxruntime."""

    def __init__(self, model: bytes) -> None:
        import onnx

        from edgethermo_export.program.reference import plain_session

        self._session = plain_session(onnx.load_from_string(model))
        (self._input,), (output,) = self._session.get_inputs(), self._session.get_outputs()
        self.inputs, self.outputs = math.prod(self._input.shape), math.prod(output.shape)

    def __call__(self, given: bytes) -> bytes:
        feed = {self._input.name: np.frombuffer(given, np.float32).reshape(self._input.shape)}
        return bytes(self._session.run(None, feed)[0].tobytes())


class Probe:
    """`library` is an object file or an archive that defines the model's functions."""

    def __init__(
        self, library: bytes, golden: PackedTrace, state_bytes: int, target: Target, nets: Sequence[Net] = ()
    ) -> None:
        self._golden, self._target, self._nets = golden, target, nets
        sizes = f"""\
enum {{ INPUTS = {golden.row_bytes // 4}, OUTPUTS = {len(golden.interface.outputs)} }};
enum {{ STATE_BYTES = {state_bytes} }};
static const size_t NET_INPUTS[] = {{{"".join(f"{net.inputs}, " for net in nets)}0}};
static const size_t NET_OUTPUTS[] = {{{"".join(f"{net.outputs}, " for net in nets)}0}};
"""
        files = toolchain.sources("probe.c", "linux.h") | {"sizes.h": sizes}
        self.program = toolchain.executable([toolchain.compile_object(files, target), library], target)

    def replay(self) -> Trace:
        """The golden trace, from a fresh state."""
        outputs, state = [], b""
        with running(self.program, self._target) as (questions, answers):
            for row in self._golden.rows:
                questions.write(row)
                questions.flush()
                while len(tag := answers.read(4)) == 4:
                    (index,) = struct.unpack("<i", tag)
                    if index == _OUTPUTS_FOLLOW:
                        outputs.append(answers.read(4 * len(self._golden.interface.outputs)))
                        break
                    questions.write(self._nets[index](answers.read(4 * self._nets[index].inputs)))
                    questions.flush()
            questions.close()
            state = answers.read()
        return Trace(b"".join(outputs), state)


def as_object(shared_library: bytes, target: Target) -> bytes:
    """The library's own loaded bytes as an object file, in a section named .library.

    This is how a foreign library runs without the dynamic loader of its architecture.
    """
    image, pointers, functions = elf.load_library(shared_library)
    width = 4 if target.architecture == "armv7" else 8
    lines, done = ['.section .library,"ax"', ".balign 4096", "library:"], 0
    for at, addend in sorted(pointers.items()):
        lines += [f'.incbin "image", {done}, {at - done}', f".{width}byte library + {addend}"]
        done = at + width
    lines.append(f'.incbin "image", {done}')
    for name in ("model_reset", "model_step", "model_replay"):
        lines += [f".globl {name}", f".type {name}, %function", f".set {name}, library + {functions[name]}"]
    files = {"library.c": '__asm__(".include \\"library.s\\"");', "library.s": "\n".join([*lines, ""])}
    return toolchain.compile_object({**files, "image": image}, target)
