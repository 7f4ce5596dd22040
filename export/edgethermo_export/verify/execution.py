"""Runs a target's machine code on this machine: natively where the CPU can, and otherwise under qemu."""

import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, cast

from edgethermo_export.build.targets import Target
from edgethermo_runtime.bundle.machine import misfit, this_machine
from edgethermo_runtime.errors import CheckFailed

TIME_LIMIT_S, TICKS_IN_LIMIT = 300, 64

_USER_EMULATORS = {
    "x86_64": "qemu-x86_64",
    "aarch64": "qemu-aarch64",
    "armv7": "qemu-arm",
    "riscv64": "qemu-riscv64",
}

# Each with its Debian package.
_SYSTEM_EMULATORS = {
    "cortex-m": ("qemu-system-arm", "qemu-system-arm"),
    "riscv32": ("qemu-system-riscv32", "qemu-system-misc"),
}


class CannotRun(CheckFailed):
    """This machine has no way to run the code. That says nothing about the code."""


class Running(NamedTuple):
    stdin: IO[bytes]
    stdout: IO[bytes]


def launcher(target: Target) -> list[str]:
    """The command that runs one of the target's ELF files, without the file. Empty if none is needed."""
    if target.runs_here():
        return []
    if target.bare_metal:
        if target.emulated_board is None:
            raise CannotRun(f"the target {target.name} names no `emulated_board` to boot it on")
        quiet = ("-display", "none", "-monitor", "none", "-serial", "none")
        cpu = ("-cpu", target.emulated_cpu) if target.emulated_cpu else ()
        emulator = _installed(*_SYSTEM_EMULATORS[target.architecture])
        return [emulator, "-M", target.emulated_board, *cpu, *target.board.options, *quiet]
    if sys.platform != "linux":
        raise CannotRun("Linux code is emulated on Linux only")
    if target.emulated_cpu is None:
        raise CannotRun(
            f"{misfit(target.hardware, this_machine())}, and qemu has no CPU for the target {target.name}. "
            "Use a machine that can run it"
        )
    return [_installed(_USER_EMULATORS[target.architecture], "qemu-user"), "-cpu", target.emulated_cpu]


def manner(target: Target) -> str:
    """How `launcher` runs the code, in words."""
    command = launcher(target)
    return f"emulated by {Path(command[0]).name} as {command[2]}" if command else "natively"


@contextmanager
def running(
    program: bytes,
    target: Target,
    arguments: Sequence[str] = (),
    *,
    given: bytes | None = None,
    emulator_options: Sequence[str] = (),
    limit_s: float | None = None,
) -> Iterator[Running]:
    """Starts an ELF file. It reads `given`, or else a pipe. Raises CheckFailed unless it exits with 0."""
    with tempfile.TemporaryDirectory(prefix="edgethermo-") as scratch:
        path, source, errors = Path(scratch, "program"), Path(scratch, "input"), Path(scratch, "errors")
        path.write_bytes(program)
        path.chmod(0o700)
        source.write_bytes(given or b"")
        command = [*launcher(target), *emulator_options, *_naming(path, arguments, target)]
        with source.open("rb") as file, errors.open("wb") as stderr:
            # A board opens the file by name. On its console, the bytes would only be in the way.
            stdin = subprocess.PIPE if given is None else subprocess.DEVNULL if target.bare_metal else file
            try:
                process = subprocess.Popen(
                    command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, cwd=scratch
                )
            except OSError as error:
                raise CheckFailed(f"it does not start ({error.strerror})") from error
        limit_s = limit_s or TIME_LIMIT_S
        deadline = threading.Timer(limit_s, process.kill)
        deadline.start()
        try:
            # A program that dies breaks the pipe, and its exit status then says more.
            with suppress(BrokenPipeError), process:
                yield Running(cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout))
        finally:
            late = deadline.finished.is_set()
            deadline.cancel()
        if late:
            raise CheckFailed(f"it gave no answer in {limit_s:.0f} s")
        if process.returncode < 0:
            raise CheckFailed(f"it died ({signal.strsignal(-process.returncode)})")
        # A bare-metal image prints its verdict, which says more than the status does.
        said = errors.read_text(errors="replace").strip().partition("\n")[0].replace(f"{scratch}/", "")
        if process.returncode and (said or not target.bare_metal):
            raise CheckFailed(f"it stopped with status {process.returncode}" + f" ({said:.200})" * bool(said))


class Booted(NamedTuple):
    """What a self-test image reports."""

    outputs: bytes
    instructions_per_step: float
    verdict: str
    steps: tuple[float, ...]
    """Each step's instructions. Empty for an image that holds its own trace, as older bundles' do."""
    resolution: float
    """Instructions in a period of the board's clock."""
    stack: int
    """The most bytes that a step used."""


def boot(image: bytes, target: Target, rows: Sequence[bytes] = (), shift: int = 0) -> Booted:
    """Streams rows of inputs to an image. Raises CheckFailed unless it reaches the end of them.

    Each instruction takes `2**shift` ns on the board's clock, so its timer counts them.
    """
    counting = ["-icount", f"shift={shift},sleep=off"]
    # With no FPU a net takes seconds for a tick, so the time allowed grows with the trace.
    limit_s = TIME_LIMIT_S * (1 + len(rows) / TICKS_IN_LIMIT)
    given = b"".join(rows)
    with running(
        image, target, ["details"], given=given, emulator_options=counting, limit_s=limit_s
    ) as board:
        printed = board.stdout.read()
    *lines, verdict = printed.decode(errors="replace").splitlines() or [""]
    if not lines or not lines[-1].startswith("count "):
        raise CheckFailed(f"it stopped early, with {verdict!r:.100}")
    numbers = defaultdict(list)
    for kind, *words in map(str.split, lines):
        numbers[kind].append([int(word, 16) for word in words])
    steps, periods, yardstick, yardstick_periods = numbers["count"][-1]
    resolution = yardstick / max(yardstick_periods, 1)
    return Booted(
        b"".join(array("I", row).tobytes() for row in numbers["row"]),
        periods * resolution / max(steps, 1),
        verdict,
        tuple(own * resolution for own, _ in numbers["step"]),
        resolution,
        max((stack for _, stack in numbers["step"]), default=0),
    )


def _naming(path: Path, arguments: Sequence[str], target: Target) -> list[str]:
    if not target.bare_metal:
        return [str(path), *arguments]
    semihosting = ",".join(
        ["enable=on", "target=native", "chardev=console", *(f"arg={a}" for a in arguments)]
    )
    return ["-chardev", "stdio,id=console", "-semihosting-config", semihosting, "-kernel", str(path)]


def _installed(program: str, package: str) -> str:
    if path := shutil.which(program):
        return path
    raise CannotRun(f"{program} is not installed. Install the package {package} (apt install {package})")
