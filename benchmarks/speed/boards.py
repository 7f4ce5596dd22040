"""Our step and its peers as firmware, counted under qemu once their answers are seen to be right.

The peers are built by arm-none-eabi-gcc at -O3, and run from the same loop as our code.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks.models import KEPT
from benchmarks.speed.cycles import modelled_cycles
from edgethermo_export.backends import native
from edgethermo_export.build import elf, toolchain
from edgethermo_export.build.image import image_of
from edgethermo_export.build.targets import Target
from edgethermo_export.verify.execution import boot

# Importing it makes numpy raise on every underflow.
with np.errstate():
    import emlearn

CMSIS_DSP = "1.10.3"
GCC_FLAGS = {"cortex-m4f": ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16"], "cortex-m55": ["-mcpu=cortex-m55"]}
STACK_BYTES = 256 << 10
OURS = """
#include "model.h"
static model_state state;
void engine_reset(void) { model_reset(&state); }
void engine_step(const float *in, float *out) { model_step(&state, 0, in, out); }
"""
FOR_LIBM = "const int __fdlib_version = -1; int *__errno(void) { static int number; return &number; }"
PEER = "\nvoid engine_reset(void) {{}}\nvoid engine_step(const float *in, float *out) {{ {} }}\n"


class Firmware(NamedTuple):
    """Object files that define `engine_reset` and `engine_step`."""

    objects: list[bytes]
    target: Target

    def measure(self, rows, expected):
        booted = boot(self._image(rows, expected[0].size), self.target)
        answers = np.frombuffer(booted.outputs, np.float32).reshape(np.shape(expected))
        np.testing.assert_allclose(answers, expected, rtol=0, atol=1e-3)
        code = toolchain.linked_alone(self.objects, ["engine_step", "engine_reset"], self.target)
        figures = {"instructions": round(booted.instructions_per_step), "flash": elf.sizes(code).stored}
        if self.target.name == "cortex-m4f":
            # The difference between two runs leaves out the start-up.
            steps = 16 if booted.instructions_per_step < 50_000 else 1
            images = (self._image(rows[-1 - n :], expected[0].size, silent=True) for n in (steps, 0))
            longer, shorter = (modelled_cycles(image, self.target) for image in images)
            figures["cycles"] = round((longer - shorter) / steps)
        return figures

    def _image(self, rows, outputs, silent=False):
        words = np.ascontiguousarray(rows, np.float32).reshape(len(rows), -1).view(np.uint32)
        listed = ",".join("{" + ",".join(map(hex, row)) + "}" for row in words)
        header = "#define SILENT\n" * silent + f"enum {{ ROWS = {len(rows)}, OUTPUTS = {outputs} }};\n"
        header += f"static const uint32_t rows[ROWS][{words.shape[1]}] = {{{listed}}};\n"
        files = {"board.c": Path(__file__).with_name("board.c").read_text(), "rows.h": header}
        return image_of(files, self.objects, STACK_BYTES, self.target)


def ours(program, target):
    files = native.generate(program, native.Options.for_target(target)).files
    return Firmware([toolchain.compile_object(f, target) for f in (files, {"ours.c": OURS} | files)], target)


def emx_onnx_cgen(net, target):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(net, Path(folder, "net.onnx"))
        options = [
            "--model-name",
            "net",
            "--large-temp-threshold",
            "1000000",
            "--large-weight-threshold",
            "0",
            "--fp32-accumulation-strategy",
            "simple",
        ]
        command = [sys.executable, "-m", "emx_onnx_cgen", "compile", "net.onnx", "net.c", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        source = Path(folder, "net.c").read_text()
    return _by_gcc(source + PEER.format("net((const void *)in, (void *)out);"), target)


def cmsis_dsp(matrix, target):
    """`matrix @ row`, in float32."""
    root = _cmsis_sources()
    source = '#include "Source/MatrixFunctions/arm_mat_vec_mult_f32.c"\n'
    source += f"static const float weights[] = {{{', '.join(f'{w:.9e}f' for w in matrix.ravel())}}};\n"
    source += "static const arm_matrix_instance_f32 matrix = "
    source += f"{{{len(matrix)}, {matrix.shape[1]}, (float *)weights}};"
    folders = [f"-I{root / folder}" for folder in ("", "Include", "PrivateInclude")]
    call = PEER.format("arm_mat_vec_mult_f32(&matrix, in, out);")
    return _by_gcc(source + call, target, "-D__GNUC_PYTHON__", "-DARM_MATH_LOOPUNROLL", *folders)


def emlearn_forest(forest, target):
    source = emlearn.convert(forest, method="inline", dtype="float").save(name="forest")
    call = PEER.format(f"*out = forest_predict(in, {forest.n_features_in_});")
    return _by_gcc(source + call, target, f"-I{emlearn.includedir}")


def _by_gcc(source, target, *flags):
    gcc = ["arm-none-eabi-gcc", *GCC_FLAGS[target.name], "-mfloat-abi=hard"]
    sections = ["-ffunction-sections", "-fdata-sections", "-flax-vector-conversions"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "peer.c").write_text(source)
        subprocess.run([*gcc, "-O3", *sections, *flags, "-c", "peer.c"], cwd=folder, check=True)
        code = Path(folder, "peer.o").read_bytes()
    libm = subprocess.check_output([*gcc, "-print-file-name=libm.a"], text=True).strip()
    return Firmware(
        [code, toolchain.compile_object({"libm.c": FOR_LIBM}, target), Path(libm).read_bytes()], target
    )


def _cmsis_sources():
    """Arm's C is in the source distribution of its Python package."""
    root = KEPT / f"cmsisdsp-{CMSIS_DSP}"
    if not root.is_dir():
        options = ["--no-deps", "--no-binary", "cmsisdsp", "--dest", KEPT]
        subprocess.run(
            [sys.executable, "-m", "pip", "download", f"cmsisdsp=={CMSIS_DSP}", *options], check=True
        )
        with tarfile.open(f"{root}.tar.gz") as archive:
            archive.extractall(KEPT, filter="data")
    return root
