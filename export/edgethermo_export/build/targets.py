"""Targets: the hardware that a bundle is built for. Each is one TOML file."""

import os
import platform
import sys
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ByteSize, ConfigDict, Field, ValidationError

import edgethermo_targets
from edgethermo_runtime.bundle.machine import misfit, this_machine
from edgethermo_runtime.bundle.manifest import BARE_METAL, Hardware
from edgethermo_runtime.errors import BadInput, unknown

DATA = Path(edgethermo_targets.__file__).parent
HOST = "host"

Architecture = Literal["x86_64", "aarch64", "armv7", "riscv64", "cortex-m", "riscv32"]

# Fastest first. Boards are left out: a host build must not depend on which board happens to match.
_HOST_LEVELS = ("x86-64-v4", "x86-64-v3", "x86-64-v2", "aarch64", "armv7", "riscv64")


class Board(NamedTuple):
    """Where one of qemu's boards has megabytes of memory."""

    flash_origin: int
    ram_origin: int
    vectors: int | None = None
    """Where it looks for the vector table, if not at the start of flash."""
    options: tuple[str, ...] = ()


_MPS2 = Board(0, 0x2000_0000)
_ENLARGED = ("-global", "nrf51-soc.flash-size=16777216", "-global", "nrf51-soc.sram-size=4194304")
BOARDS = {
    **dict.fromkeys(("mps2-an385", "mps2-an386", "mps2-an500"), _MPS2),
    "mps2-an505": Board(0x1000_0000, 0x3800_0000),
    "mps3-an547": Board(0x0100_0000, 0x2100_0000, vectors=0),
    "microbit": Board(0, 0x2000_0000, options=_ENLARGED),
    "virt": Board(0x8000_0000, 0x8400_0000, options=("-bios", "none")),
}


class Target(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(pattern=r"^[\w.+-]+$")
    description: str = ""
    architecture: Architecture
    flags: tuple[Annotated[str, Field(pattern=r"^-[mf][\w=+.,-]+$")], ...]
    """Clang's options that choose the CPU."""
    features: tuple[str, ...] = ()
    """What the code needs of the CPU, as /proc/cpuinfo spells it."""
    lanes: Literal[1, 4, 8, 16]
    """Float32 values in a vector register."""
    registers: int = Field(ge=8, le=64)
    slow_fma: bool = False
    """A fused multiply-add takes more cycles than its two parts, as on a Cortex-M4."""
    portable: bool = False
    """The C uses no extension of C99, so that any compiler takes it."""
    flash: ByteSize | None = None
    """The budget for code and weights, in bytes. None is no limit."""
    ram: ByteSize | None = None
    """The budget for state and stack, in bytes. None is no limit."""
    flash_origin: int = Field(default=0, ge=0, lt=2**32, multiple_of=128)
    ram_origin: int = Field(default=0x2000_0000, ge=0, lt=2**32, multiple_of=64)
    emulated_cpu: str | None = Field(default=None, pattern=r"^[\w.-]+$")
    """The CPU model under which qemu runs the code. Most boards have only one."""
    emulated_board: str | None = Field(default=None, pattern=r"^[\w.-]+$")
    """The machine on which qemu boots a bare-metal image."""

    @property
    def bare_metal(self) -> bool:
        return self.architecture in BARE_METAL

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.name, self.architecture, self.features)

    @property
    def board(self) -> Board:
        """A board that is not known here is taken to have the target's own addresses."""
        return BOARDS.get(self.emulated_board or "", Board(self.flash_origin, self.ram_origin))

    def as_emulated(self) -> "Target":
        """The same target, at the emulated board's addresses."""
        board = self.board
        return self.model_copy(update={"flash_origin": board.flash_origin, "ram_origin": board.ram_origin})

    def runs_here(self) -> bool:
        """Whether this machine can run the target's code without an emulator."""
        return sys.platform == "linux" and misfit(self.hardware, this_machine()) is None


def target_names() -> list[str]:
    return [HOST, *sorted(path.stem for path in (DATA / "boards").glob("*.toml"))]


def load_target(name_or_path: str | os.PathLike[str] | Target = HOST) -> Target:
    """A built-in target by name, or a TOML file. `host` is the best built-in level that this CPU runs."""
    if isinstance(name_or_path, Target):
        return name_or_path
    return _host() if name_or_path == HOST else _read(target_file(name_or_path))


def host_for_integers() -> Target:
    """`host`, with the instruction that multiplies and adds 16-bit numbers at once if this CPU has it."""
    host = _host()
    extras = {"flags": (*host.flags, "-mavx512vnni"), "features": (*host.features, "avx512_vnni")}
    return wider if (wider := host.model_copy(update=extras)).runs_here() else host


def target_file(name_or_path: str | os.PathLike[str]) -> Path:
    name, path = os.fspath(name_or_path), Path(name_or_path)
    if name in target_names():
        return DATA / "boards" / f"{_host().name if name == HOST else name}.toml"
    if path.is_file():
        return path
    if path.suffix == ".toml":
        raise BadInput(f"There is no target file {path}. The verb `targets` lists the built-in ones.")
    raise unknown("target", name, target_names())


def built_in_targets() -> dict[str, Target | None]:
    """`host` is None on a machine that no target matches."""
    targets: dict[str, Target | None] = dict.fromkeys(target_names())
    for name in targets:
        with suppress(BadInput):
            targets[name] = load_target(name)
    return targets


def describe_targets(targets: Mapping[str, Target | None]) -> str:
    rows = [("Target", "Architecture", "Flash", "RAM", "Description")]
    for name, target in targets.items():
        if target is None:
            rows.append((name, "", "", "", "This machine, which no target matches"))
            continue
        flash, ram = (
            "no limit" if size is None else format_bytes(size) for size in (target.flash, target.ram)
        )
        about = f"This machine: {target.name}" if name == HOST else target.description
        rows.append((name, target.architecture, flash, ram, about))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_bytes(size: int) -> str:
    if size < 1 << 10:
        return f"{size} B"
    amount, unit = (size / (1 << 10), "KiB") if size < 1 << 20 else (size / (1 << 20), "MiB")
    return f"{amount:.4g} {unit}"


@cache
def _host() -> Target:
    for name in _HOST_LEVELS:
        if (target := load_target(name)).runs_here():
            return target
    raise BadInput(
        f"No target matches this machine ({sys.platform}, {platform.machine()}). "
        "Name the device's with --target; the verb `targets` lists them."
    )


def _read(path: Path) -> Target:
    try:
        keys: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise BadInput(f"The target file {path} is not TOML: {error}.") from error
    inherited = {}
    if "extends" in keys:
        parent = str(keys.pop("extends"))
        if parent not in target_names():
            raise BadInput(f"{path}: extends: {unknown('target', parent, target_names())}")
        inherited = load_target(parent).model_dump(exclude={"name", "description"})
    for key in sorted(keys.keys() - Target.model_fields.keys()):
        raise BadInput(f"{path}: {unknown('key', key, [*Target.model_fields, 'extends'])}")
    try:
        return Target(**{"name": "-".join(path.stem.split()), **inherited, **keys})
    except ValidationError as error:
        fault = error.errors()[0]
        raise BadInput(
            f"{path}: {fault['loc'][0]}: {fault['msg']}. `targets NAME` prints an example."
        ) from error
