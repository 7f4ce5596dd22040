"""The golden trace as C, and the bootable image that replays it on a microcontroller."""

import textwrap
from array import array
from string import Template

from edgethermo_export.build import toolchain
from edgethermo_export.build.packed_trace import PackedTrace
from edgethermo_export.build.targets import Target

# The frames of the image's own functions, apart from the row of inputs that one of them holds.
_HARNESS_STACK_BYTES = 256
_BOOT_SECTION = ".boot {} : {{ LONG(stack_top) LONG(_start) LONG(fault) LONG(fault) }}"


def selftest_sources(golden: PackedTrace) -> dict[str, str]:
    """selftest.c, and the header with its trace."""
    exact = ", ".join(str(int(output.kind != "value")) for output in golden.interface.outputs)
    ticks = len(golden.rows)
    header = f"""\
#define GOLDEN_TICKS {ticks}
#define GOLDEN_ABSOLUTE_TOLERANCE {float(golden.tolerance.absolute)!r}f
#define GOLDEN_RELATIVE_TOLERANCE {float(golden.tolerance.relative)!r}f

/* Alarms and the status have no tolerance. */
static const unsigned char golden_is_exact[MODEL_OUTPUTS] = {{{exact}}};

static const uint32_t golden_inputs[GOLDEN_TICKS][MODEL_INPUTS] = {_bits(golden.inputs, ticks)};

static const uint32_t golden_outputs[GOLDEN_TICKS][MODEL_OUTPUTS] = {_bits(golden.outputs, ticks)};
"""
    return toolchain.sources("selftest.c") | {"golden.h": header}


def bootable_image(library: bytes, header: str, golden: PackedTrace, stack: int, target: Target) -> bytes:
    """An ELF file with no more stack than the model's bound allows, so that booting it tests the bound."""
    files = selftest_sources(golden) | {"model.h": header}
    return image_of(toolchain.sources("boot.c") | files, [library], stack + golden.row_bytes, target)


def image_of(files: dict[str, str], libraries: list[bytes], stack: int, target: Target) -> bytes:
    """A bootable ELF file from C that includes board.h."""
    files = files | toolchain.sources("board.h", "cortex_m.h", "riscv32.h", "board.ld")
    vectors = target.board.vectors if target == target.as_emulated() else None
    script = Template(files["board.ld"]).substitute(
        flash_origin=target.flash_origin,
        ram_origin=target.ram_origin,
        stack_bytes=stack + _HARNESS_STACK_BYTES,
        boot_section="" if vectors is None else _BOOT_SECTION.format(vectors),
    )
    return toolchain.executable([toolchain.compile_object(files, target), *libraries], target, script)


def _bits(values: bytes, ticks: int) -> str:
    words = [f"{word:#010x}" for word in array("I", values)]
    width = len(words) // ticks
    rows = ("{" + ", ".join(words[at : at + width]) + "}," for at in range(0, len(words), width))
    lines = (textwrap.fill(row, 110, initial_indent=" " * 4, subsequent_indent=" " * 5) for row in rows)
    return "{\n" + "\n".join(lines) + "\n}"
