"""An asset's gateway: what can be asked of it over ssh, and its answers, checked before they are used."""

import io
import json
import re
import shlex
import subprocess
import tempfile
import threading
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, ValidationError

from edgethermo.fleet.file import Asset, Fleet, Placement
from edgethermo.fleet.gateways.ssh import (
    UNREACHABLE,
    host_name,
    message_of,
    printable,
    require_host,
    ssh_command,
)
from edgethermo_runtime.agent.section import HOST_FIELD
from edgethermo_runtime.errors import BadInput, CheckFailed, unknown
from edgethermo_runtime.install.installer import LAUNCHER, SITE

MAX_ANSWER_BYTES = 8 << 20
QUESTION_S = 120
"""The time allowed for anything but a transfer."""

Text = Annotated[str, AfterValidator(printable)]
Count = Annotated[int, Field(ge=0, lt=2**63)]


class Unreachable(CheckFailed):
    """The host did not answer, or the connection was cut."""


class ActiveAlarm(BaseModel):
    alarm: Text
    since: Text | None = None
    cause: Text | None = None
    value: FiniteFloat | None = None
    level: FiniteFloat | None = None


class DeviceStatus(BaseModel):
    """The part of `edgethermo-device status --json` that a fleet uses."""

    asset: Text | None = None
    release: Count | None = None
    identity: Text | None = None
    previous_release: Count | None = None
    runtime: Text | None = None
    healthy: bool = False
    running: bool | None = False
    last_tick: Text | None = None
    alarms: list[ActiveAlarm] = Field(default=[], max_length=1000)
    life_used: FiniteFloat | None = None
    origin: Text | None = None
    problems: list[Text] = Field(default=[], max_length=100)

    @property
    def trouble(self) -> str:
        return " ".join(self.problems) or "The agent has not taken up the installed release."


@dataclass(frozen=True)
class Device:
    asset: Asset
    keys: Placement
    host: str
    ssh: Sequence[str]
    site: str | None
    """The site file, with its fields filled in."""
    site_keys: dict[str, Any]

    @property
    def gateway(self) -> tuple[str, str]:
        return self.host, self.keys.root

    @contextmanager
    def stream(self, script: str, timeout_s: float, given: bytes = b"") -> Iterator[IO[bytes]]:
        """A shell script's output. If the script fails, that is raised once the output has been read."""
        remote = shlex.join([*(["sudo", "-n"] if self.keys.sudo else []), "sh", "-c", script])
        with tempfile.TemporaryFile() as errors, tempfile.TemporaryFile() as source:
            source.write(given)
            source.seek(0)
            command = [*self.ssh, self.host, remote]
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

    def script(self, verb: str, *options: str) -> str:
        """Runs `edgethermo-device` for this asset: the launcher in the root, or else the one from pip."""
        replay = ["--replay"] if self.site_keys.get("replay") and verb != "rollback" else []
        words = [f"--root={self.keys.root}", verb, f"--asset={self.asset.identity}", *replay, *options]
        launcher = shlex.quote(f"{self.keys.root}/{LAUNCHER}")
        return f'device={launcher}; [ -x "$device" ] || device={LAUNCHER}; "$device" {shlex.join(words)}'

    def status(self) -> DeviceStatus:
        # A login script may have printed something first.
        answer = self.ask(self.script("status", "--json")).strip().rpartition(b"\n")[2]
        try:
            return DeviceStatus.model_validate_json(answer)
        except ValidationError:
            raise CheckFailed(
                "Its status cannot be read. Check it with `edgethermo-device status`."
            ) from None

    def installed_site(self) -> str | None:
        path, mark = shlex.quote(f"{self.keys.root}/{SITE}"), "site file:"
        answer = self.ask(f"if [ -f {path} ]; then printf '{mark}'; cat {path}; fi").decode(errors="replace")
        return answer.partition(mark)[2] if mark in answer else None

    def restore_site(self, text: str) -> None:
        path, draft = (shlex.quote(f"{self.keys.root}/{name}") for name in (SITE, f".{SITE}"))
        restart = " && systemctl restart edgethermo.service" * self.keys.service
        self.ask(
            f"cp -p {path} {draft} && cat > {draft} && sync && mv {draft} {path}{restart}", text.encode()
        )


def devices_of(fleet: Fleet, only: Sequence[str] = ()) -> list[Device]:
    """The assets that have a host, or those of them in `only`. It checks the whole file, and no host."""
    fleet.check()
    if fleet.ssh_config and not fleet.ssh_config.is_file():
        raise BadInput(f"{fleet.path}: ssh_config: There is no file {fleet.ssh_config}.")
    devices = [_device(fleet, asset, host) for asset in fleet.assets if (host := asset.placement.host)]
    if not devices:
        raise BadInput(f'{fleet.path}: No asset has a `host`. Give each one, as in host = "pi@sub-1".')
    first: dict[tuple[str, str], Device] = {}
    for device in devices:
        if (other := first.setdefault(device.gateway, device)).site != device.site:
            raise fleet.error(
                device.asset,
                "site",
                f"It shares a `host` and a `root` with {other.asset.name}, and so needs the same site file.",
            )
        many = device.site_keys.get("assets", {} if other is not device and device.site else None)
        if isinstance(many, dict) and device.asset.identity not in many:
            raise fleet.error(
                device.asset,
                "site",
                f"A gateway of many assets needs [assets.{device.asset.identity}] in it.",
            )
    names = {device.asset.name for device in devices}
    for name in set(only) - names:
        raise unknown("asset with a host", name, sorted(names))
    return [device for device in devices if not only or device.asset.name in only]


def _device(fleet: Fleet, asset: Asset, host: str) -> Device:
    keys, ssh = asset.placement, ssh_command(fleet.ssh_config, fleet.ssh_options)
    try:
        require_host(host)
    except BadInput as error:
        raise fleet.error(asset, "host", str(error)) from None
    if not keys.site:
        return Device(asset, keys, host, ssh, None, {})
    fields = {"asset": asset.identity, HOST_FIELD[1:-1]: host_name(host), **keys.fields}
    return Device(asset, keys, host, ssh, *_site(fleet, asset, keys.site, fields))


def _site(fleet: Fleet, asset: Asset, name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The template with its fields filled in, as text and as tables."""

    def filled(field: re.Match[str]) -> str:
        if not field[1]:
            return field[0]
        if field[1] not in fields:
            raise BadInput(f"{{{field[1]}}} has no value. Give the asset `fields.{field[1]}`")
        # Escaped as in a string, so that a value cannot add keys.
        value = fields[field[1]]
        return json.dumps(value, ensure_ascii=False)[1:-1] if isinstance(value, str) else json.dumps(value)

    path = fleet.folder / Path(name).expanduser()
    try:
        text = re.sub(r"(?m)^\s*#.*|\{(\w+)\}", filled, path.read_text("utf-8-sig"))
        return text, tomllib.loads(text)
    except OSError as error:
        raise fleet.error(asset, "site", f"Cannot read {path}: {error.strerror}.") from None
    except (BadInput, ValueError, RecursionError) as error:
        raise fleet.error(asset, "site", f"{path}: {error}.") from None
