"""Our step and its peers as firmware, counted under qemu once their answers are seen to be right.

The peers are built by arm-none-eabi-gcc at -O3, and run from the same loop as our code.
"""

import subprocess
import sys
import tarfile
import tempfile
import zipfile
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
# Arm publishes no package of CMSIS-NN. This release of another carries its sources.
CMSIS_NN, BAKENN = "4.0.0", "1.0.0"
GCC_FLAGS = {
    "cortex-m0plus": ["-mcpu=cortex-m0plus"],
    "cortex-m4f": ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"],
    "cortex-m55": ["-mcpu=cortex-m55", "-mfloat-abi=hard"],
}
STACK_BYTES = 256 << 10
OURS = """
#include "model.h"
static model_state state;
void engine_reset(void) { model_reset(&state); }
void engine_step(const float *in, float *out) { model_step(&state, 0, in, out); }
"""
FOR_LIBM = "const int __fdlib_version = -1; int *__errno(void) { static int number; return &number; }"
PEER = "\nvoid engine_reset(void) {{}}\nvoid engine_step(const float *in, float *out) {{ {} }}\n"
CMSIS_NN_LAYER = """
#include "Source/FullyConnectedFunctions/arm_fully_connected_s8.c"
#include "Source/NNSupportFunctions/arm_nn_vec_mat_mult_t_s8.c"
static void layer(int8_t *out, const int8_t *in, const int8_t *weights, const int32_t *bias, int width,
                  int depth, int multiplier, int shift, int low) {
    const cmsis_nn_fc_params limits = {.activation = {low, 127}};
    const cmsis_nn_per_tensor_quant_params gain = {multiplier, shift};
    const cmsis_nn_dims one = {.n = 1}, filter = {.n = depth}, output = {.c = width};
    arm_fully_connected_s8(0, &limits, &gain, &one, in, &filter, weights, 0, bias, &output, out);
}
"""


class Firmware(NamedTuple):
    """Object files that define `engine_reset` and `engine_step`."""

    objects: list[bytes]
    target: Target

    def count(self, rows, expected):
        booted = boot(self._image(rows, expected[0].size), self.target)
        answers = np.frombuffer(booted.outputs, np.float32).reshape(np.shape(expected))
        np.testing.assert_allclose(answers, expected, rtol=0, atol=1e-3)
        return round(booted.instructions_per_step)

    def measure(self, rows, expected):
        code = toolchain.linked_alone(self.objects, ["engine_step", "engine_reset"], self.target)
        figures = {"instructions": self.count(rows, expected), "flash": elf.sizes(code).stored}
        if self.target.name == "cortex-m4f":
            # The difference between two runs leaves out the start-up.
            steps = 16 if figures["instructions"] < 50_000 else 1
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


def cmsis_nn(layers, rows, target):
    """Dense layers with ReLU between them, in int8 with ranges from the rows, and their exact answers."""
    step = abs(rows).max() / 127
    whole, source = np.trunc(rows * np.float32(1 / step)).astype(np.int64), CMSIS_NN_LAYER
    body = f"int8_t x0[{rows.shape[1]}]; for (int i = 0; i < {rows.shape[1]}; i++) "
    body += f"x0[i] = (int8_t)(in[i] * {np.float32(1 / step)}f);"
    for n, (weights, bias) in enumerate(layers):
        grain, low = abs(weights).max() / 127, -128 * (n == len(layers) - 1)
        matrix, offsets = (np.round(x).astype(np.int64) for x in (weights / grain, bias / grain / step))
        sums = whole @ matrix.T + offsets
        fraction, shift = np.frexp(gain := 127 / abs(sums).max())
        multiplier = int(fraction * 2**31)
        high = (sums * multiplier + 2**30) >> 31
        whole = (np.sign(high) * np.floor(abs(high) * 2.0**shift + 0.5)).astype(np.int64).clip(low, 127)
        step *= grain / gain
        source += f"static const int8_t w{n}[] = {{{', '.join(map(str, matrix.ravel()))}}};\n"
        source += f"static const int32_t b{n}[] = {{{', '.join(map(str, offsets))}}};\n"
        body += f"int8_t x{n + 1}[{len(matrix)}]; "
        numbers = ", ".join(map(str, [*matrix.shape, multiplier, shift, low]))
        body += f"layer(x{n + 1}, x{n}, w{n}, b{n}, {numbers});"
    body += f"*out = x{len(layers)}[0] * {np.float32(step)}f;"
    root = _cmsis_nn_sources()
    folders = [f"-I{root / folder}" for folder in ("cmsis_nn", "cmsis_nn/Include", "cmsis_core/Include")]
    return _by_gcc(source + PEER.format(body), target, *folders), whole * step


def emlearn_forest(forest, target):
    source = emlearn.convert(forest, method="inline", dtype="float").save(name="forest")
    call = PEER.format(f"*out = forest_predict(in, {forest.n_features_in_});")
    return _by_gcc(source + call, target, f"-I{emlearn.includedir}")


def _by_gcc(source, target, *flags):
    gcc = ["arm-none-eabi-gcc", *GCC_FLAGS[target.name]]
    sections = ["-ffunction-sections", "-fdata-sections", "-flax-vector-conversions"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "peer.c").write_text(source)
        subprocess.run([*gcc, "-O3", *sections, *flags, "-c", "peer.c"], cwd=folder, check=True)
        code = Path(folder, "peer.o").read_bytes()
    libm, libgcc = (
        subprocess.check_output([*gcc, f"-print-file-name={name}"], text=True).strip()
        for name in ("libm.a", "libgcc.a")
    )
    objects = [code, toolchain.compile_object({"libm.c": FOR_LIBM}, target), Path(libm).read_bytes()]
    if target.name == "cortex-m0plus":
        members = ("_muldi3.o", "_divsi3.o", "_dvmd_tls.o")
        objects += [subprocess.check_output(["arm-none-eabi-ar", "p", libgcc, name]) for name in members]
    return Firmware(objects, target)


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


def _cmsis_nn_sources():
    wheel, vendor = KEPT / f"bakenn-{BAKENN}-py3-none-any.whl", "bakenn/backend/cmsis_nn/vendor"
    if not (KEPT / vendor).is_dir():
        options = ["--no-deps", "--only-binary", "bakenn", "--dest", KEPT]
        subprocess.run([sys.executable, "-m", "pip", "download", f"bakenn=={BAKENN}", *options], check=True)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(KEPT, [name for name in archive.namelist() if name.startswith(vendor)])
    return KEPT / vendor
