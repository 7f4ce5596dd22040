"""Compiles and links for any target, with the Clang and LLD inside the `ziglang` wheel.

They are called directly and not through `zig cc`, so nothing is cached or built behind the scenes: the first
build is as quick as any other. Nothing links a C library. Builds run on relative paths in a scratch folder,
which makes them repeatable byte for byte.
"""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

import ziglang

from edgethermo_export.build.targets import DATA, Target
from edgethermo_runtime.errors import BadInput

Level = Literal["-O0", "-O1", "-O2", "-Os"]

_ZIG = Path(ziglang.__file__).parent

_ARCHITECTURE_FLAGS = {
    "x86_64": ("--target=x86_64-linux-gnu", "-fPIC"),
    "aarch64": ("--target=aarch64-linux-gnu", "-fPIC"),
    "armv7": ("--target=armv7a-linux-gnueabihf", "-fPIC"),
    "riscv64": ("--target=riscv64-linux-gnu", "-fPIC"),
    # Short enums are the default of arm-none-eabi-gcc, whose linker warns of objects that differ.
    # Loops that advance a pointer for each array take fewer instructions there than those with one index.
    "cortex-m": (
        *("--target=thumbv7em-none-eabihf", "-fshort-enums"),
        *("-mllvm", "-lsr-preferred-addressing-mode=postindexed"),
    ),
    "riscv32": ("--target=riscv32-unknown-elf", "-mno-relax", "-msmall-data-limit=0"),
}
_FLAGS = (
    # A fused multiply-add rounds differently, and one bit can send a tree down another branch.
    "-ffp-contract=off",
    "-fno-math-errno",
    "-ffreestanding",
    "-fno-stack-protector",
    "-fno-unwind-tables",
    "-fno-asynchronous-unwind-tables",
    "-fno-semantic-interposition",
    "-fomit-frame-pointer",
    "-fno-ident",
    # These three let the linker drop what is unused, and `elf.stack_bound` follow the calls.
    "-ffunction-sections",
    "-fdata-sections",
    "-fstack-size-section",
)
_LINK_FLAGS = ("--gc-sections", "-z", "noexecstack", "--build-id=none")


def sources(*names: str) -> dict[str, str]:
    """Hand-written C files and linker scripts, by name."""
    return {name: (DATA / "c" / name).read_text(encoding="utf-8") for name in names}


def compile_object(files: Mapping[str, str | bytes], target: Target, level: Level = "-O2") -> bytes:
    """The object file of the first `.c` file in `files`. The others are there for it to include."""
    main = next(name for name in files if name.endswith(".c"))
    flags = (*_ARCHITECTURE_FLAGS[target.architecture], *target.flags, level, *_FLAGS)
    headers = ("-nostdinc", "-isystem", str(_ZIG / "lib" / "include"))
    contents = {name: text.encode() if isinstance(text, str) else text for name, text in files.items()}
    return _run(["clang", *flags, *headers, "-c", main, "-o", "output"], contents, target)


def shared_library(code: bytes, target: Target) -> bytes:
    """A library that `dlopen` loads under any C library, because it depends on none."""
    flags = ("-shared", "-z", "defs", "-Bsymbolic", "--hash-style=both", "--strip-all")
    return _link([code], target, flags)


def library_for_this_process(code: bytes, target: Target) -> bytes:
    """A library that finds `memcpy` and its kin in the process that loads it, which spares a compile."""
    return _run(
        ["ld.lld", *_LINK_FLAGS, "-shared", "-Bsymbolic", "0.o", "-o", "output"], {"0.o": code}, target
    )


def executable(objects: Sequence[bytes], target: Target, script: str | None = None) -> bytes:
    """A static ELF file that starts at `_start`, laid out by a linker `script` if there is one."""
    if script is None:
        return _link(objects, target, ("-static", "--strip-all"))
    return _link(objects, target, ("-static", "--nmagic", "-T", "script.ld"), {"script.ld": script.encode()})


def linked_alone(objects: Sequence[bytes], functions: Sequence[str], target: Target) -> bytes:
    """An ELF file with just these functions and what they need, for measuring."""
    return _link(objects, target, ("-static", "-e", functions[0], *(f"--undefined={f}" for f in functions)))


def static_library(objects: Mapping[str, bytes], target: Target) -> bytes:
    if target.bare_metal:
        # Clang cannot leave this note out, and GNU ld warns when it meets objects with and without it.
        objects = {n: code.replace(b".note.GNU-stack\0", b".note.bare-none\0") for n, code in objects.items()}
    return _run(["ar", "--format=gnu", "rcsD", "output", *objects], objects, target)


@cache
def support_functions(target: Target) -> bytes:
    """The object file that every link gets: `memcpy` and its kin, and arithmetic that the CPU lacks."""
    files = sources("support.c", "memory.h", "soft_float.h")
    if target.bare_metal:
        # The back end loads onnx, which would double the time that `verify` takes for Linux.
        from edgethermo_export.backends import native

        options = native.Options(lanes=1, soft_float=True)
        files["arithmetic.h"] = native.kernels_for(files["soft_float.h"], options)
    return compile_object(files, target)


def _link(
    objects: Sequence[bytes], target: Target, flags: Sequence[str], files: Mapping[str, bytes] | None = None
) -> bytes:
    named = {f"{number}.o": code for number, code in enumerate([*objects, support_functions(target)])}
    return _run(["ld.lld", *_LINK_FLAGS, *flags, *named, "-o", "output"], {**named, **(files or {})}, target)


def _run(arguments: Sequence[str], files: Mapping[str, bytes], target: Target) -> bytes:
    """Runs a tool in a scratch folder that holds `files`, and returns what it wrote to `output`."""
    with tempfile.TemporaryDirectory(prefix="edgethermo-") as scratch:
        for name, content in files.items():
            Path(scratch, name).write_bytes(content)
        # An empty environment keeps CPATH and the like out of the build.
        result = subprocess.run(
            [_ZIG / "zig", *arguments], cwd=scratch, env={}, capture_output=True, text=True, errors="replace"
        )
        if result.returncode:
            said = "\n".join(result.stderr.splitlines()[:20])
            raise BadInput(f"The build for {target.name} failed. Check the target's `flags`.\n{said}")
        return Path(scratch, "output").read_bytes()
