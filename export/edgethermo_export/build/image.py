"""Bootable images for a microcontroller."""

from string import Template

from edgethermo_export.build import elf, toolchain
from edgethermo_export.build.targets import Target

# The frames of the image's own functions, apart from the self-test's.
_HARNESS_STACK_BYTES = 192
_BOOT_SECTION = ".boot {} : {{ LONG(stack_top) LONG(_start) LONG(fault) LONG(fault) }}"
_NO_SELFTEST = "__SIZE_TYPE__ model_selftest(void *state) { return 0; }"


def bootable_image(library: bytes, header: str, selftest: str | None, stack: int, target: Target) -> bytes:
    """An ELF file that runs the C file `selftest`, and that can take a trace of any length from its host.

    It has little more stack than the model's bound, `stack`.
    """
    test = toolchain.compile_object(
        {"selftest.c": selftest or _NO_SELFTEST, "model.h": header}, target, "-Os"
    )
    files = toolchain.sources("boot.c") | {"model.h": header}
    return image_of(files, [test, library], stack + elf.total_frames(test), target, "-Os")


def image_of(
    files: dict[str, str], libraries: list[bytes], stack: int, target: Target, level: toolchain.Level = "-O2"
) -> bytes:
    """A bootable ELF file from C that includes board.h."""
    files = files | toolchain.sources("board.h", "cortex_m.h", "riscv32.h", "board.ld")
    vectors = target.board.vectors if target == target.as_emulated() else None
    script = Template(files["board.ld"]).substitute(
        flash_origin=target.flash_origin,
        ram_origin=target.ram_origin,
        stack_bytes=stack + _HARNESS_STACK_BYTES,
        boot_section="" if vectors is None else _BOOT_SECTION.format(vectors),
    )
    return toolchain.executable([toolchain.compile_object(files, target, level), *libraries], target, script)
