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

import ziglang

from edgethermo_export.targets import DATA, Target
from edgethermo_runtime.errors import BadInput

_ZIG = Path(ziglang.__file__).parent

_ARCHITECTURE_FLAGS = {
    "x86_64": ("--target=x86_64-linux-gnu", "-fPIC"),
    "aarch64": ("--target=aarch64-linux-gnu", "-fPIC"),
    "armv7": ("--target=armv7a-linux-gnueabihf", "-fPIC"),
    "riscv64": ("--target=riscv64-linux-gnu", "-fPIC"),
    "cortex-m": ("--target=thumbv7em-none-eabihf",),
}
_FLAGS = (
    "-O2",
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
    # These three let the linker drop what is unused, and `footprint` bound the stack.
    "-ffunction-sections",
    "-fdata-sections",
    "-fstack-size-section",
)
_LINK_FLAGS = ("--gc-sections", "-z", "noexecstack", "--build-id=none")


def source(name: str) -> str:
    """One of the hand-written C files and linker scripts."""
    return (DATA / "c" / name).read_text(encoding="utf-8")


def compile_object(files: Mapping[str, str], target: Target) -> bytes:
    """The object file of the one `.c` file in `files`. The others are its headers."""
    (main,) = (name for name in files if name.endswith(".c"))
    flags = (*_ARCHITECTURE_FLAGS[target.architecture], *target.flags, *_FLAGS)
    headers = ("-nostdinc", "-isystem", str(_ZIG / "lib" / "include"))
    contents = {name: text.encode() for name, text in files.items()}
    return _run(["clang", *flags, *headers, "-c", main, "-o", "output"], contents, target)


def shared_library(code: bytes, target: Target) -> bytes:
    """A library that `dlopen` loads under any C library, because it depends on none."""
    flags = ("-shared", "-z", "defs", "-Bsymbolic", "--hash-style=both", "--strip-all")
    return _link([code], target, flags)


def executable(objects: Sequence[bytes], target: Target, script: str | None = None) -> bytes:
    """A static ELF file that starts at `_start`, laid out by a linker `script` if there is one."""
    if script is None:
        return _link(objects, target, ("-static", "--strip-all"))
    return _link(objects, target, ("-static", "--nmagic", "-T", "script.ld"), {"script.ld": script.encode()})


def static_library(name: str, code: bytes, target: Target) -> bytes:
    """An archive that holds `code` as `name`."""
    return _run(["ar", "--format=gnu", "rcsD", "output", name], {name: code}, target)


def _link(
    objects: Sequence[bytes], target: Target, flags: Sequence[str], files: Mapping[str, bytes] | None = None
) -> bytes:
    named = {f"{number}.o": code for number, code in enumerate([*objects, _memory_functions(target)])}
    return _run(["ld.lld", *_LINK_FLAGS, *flags, *named, "-o", "output"], {**named, **(files or {})}, target)


@cache
def _memory_functions(target: Target) -> bytes:
    return compile_object({"memory.c": source("memory.c")}, target)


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
