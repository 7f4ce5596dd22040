"""A device's root, and what can be asked of it over ssh."""

import io
import json
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

from edgethermo.fleet.gateways.ssh import UNREACHABLE, Ssh, message_of
from edgethermo.fleet.gateways.survey import Survey
from edgethermo_runtime.errors import CheckFailed
from edgethermo_runtime.root import LAUNCHER

MAX_ANSWER_BYTES = 64 << 20
QUESTION_S = 120
"""The time allowed for anything but a transfer."""


class Unreachable(CheckFailed):
    """The host did not answer, or the connection was cut."""


@dataclass(frozen=True)
class Gateway:
    host: str
    root: str
    ssh: Ssh = field(compare=False)
    sudo: bool = field(default=False, compare=False)
    python: str = field(default="python3", compare=False)
    is_replay: bool = field(default=False, compare=False)

    @contextmanager
    def stream(self, script: str, timeout_s: float, given: bytes = b"") -> Iterator[IO[bytes]]:
        """A shell script's output. If the script fails, that is raised once the output has been read."""
        remote = shlex.join([*(["sudo", "-n"] if self.sudo else []), "sh", "-c", script])
        with tempfile.TemporaryFile() as errors, tempfile.TemporaryFile() as source:
            source.write(given)
            source.seek(0)
            command = [*self.ssh.command(self.host), remote]
            with subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE, stderr=errors) as process:
                assert process.stdout is not None
                timer = threading.Timer(timeout_s, process.kill)
                timer.daemon = True
                timer.start()
                try:
                    yield process.stdout
                    if process.stdout.read(1):
                        raise CheckFailed("Its answer is too long.")
                    status = process.wait()
                finally:
                    timer.cancel()
                    process.kill()
            if status < 0:
                raise Unreachable(f"The connection was cut, or took over {timeout_s:g} s.")
            if status:
                errors.seek(max(0, errors.seek(0, io.SEEK_END) - 4000))
                kind = Unreachable if status == UNREACHABLE else CheckFailed
                raise kind(message_of(self.host, status, errors.read()))

    def ask(self, script: str, given: bytes = b"", timeout_s: float = QUESTION_S) -> bytes:
        with self.stream(script, timeout_s, given) as output:
            return output.read(MAX_ANSWER_BYTES)

    def script(self, *words: str) -> str:
        """Runs `edgethermo-device`: the launcher in the root, or else the one from pip."""
        launcher = shlex.quote(f"{self.root}/{LAUNCHER}")
        arguments = shlex.join([f"--root={self.root}", *words])
        return f'device={launcher}; [ -x "$device" ] || device={LAUNCHER}; "$device" {arguments}'

    @property
    def replay(self) -> list[str]:
        return ["--replay"] * self.is_replay

    def survey(self) -> Survey:
        """It is empty only for a root that has no release and no runtime. Any other trouble is raised."""
        root = shlex.quote(self.root)
        is_used = f"[ -e {root}/{LAUNCHER} ] || [ -d {root}/releases ] || [ -d {root}/assets ]"
        try:
            try:
                script = f"if {is_used}; then {self.script('survey', *self.replay)}; else echo {{}}; fi"
                return Survey.model_validate_json(self._last_line(script))
            except CheckFailed as error:
                if "invalid choice" not in str(error):
                    raise
            # Version 0.1 has no --replay.
            script = " || ".join(f"({self.script('status', '--json', *more)})" for more in (self.replay, ()))
            return Survey.from_status(json.loads(self._last_line(script)), self.is_replay)
        except (ValueError, AttributeError, RecursionError):
            raise CheckFailed(
                "Its status cannot be read. Check it with `edgethermo-device status`."
            ) from None

    def _last_line(self, script: str) -> bytes:
        """A login script may have printed something first."""
        return self.ask(script).strip().rpartition(b"\n")[2]
