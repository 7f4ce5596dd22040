"""Each asset of a fleet on its gateway, with its site file filled in."""

import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from edgethermo.fleet.file import AssetConfig, Fleet, Placement
from edgethermo.fleet.gateways.gateway import Gateway
from edgethermo.fleet.gateways.ssh import Ssh, host_name, require_host
from edgethermo_runtime.agent.section import HOST_FIELD
from edgethermo_runtime.errors import BadInput, unknown


@dataclass(frozen=True)
class Device:
    asset: AssetConfig
    keys: Placement
    gateway: Gateway
    site: str | None
    """The site file, with its fields filled in."""
    site_keys: dict[str, Any]


def by_gateway(devices: Sequence[Device]) -> list[list[Device]]:
    shared: dict[Gateway, list[Device]] = {}
    for device in devices:
        shared.setdefault(device.gateway, []).append(device)
    return list(shared.values())


def devices_of(fleet: Fleet, only: Sequence[str] = ()) -> list[Device]:
    """The assets that have a host, or those of them in `only`. It checks the whole file, and no host."""
    fleet.check()
    if fleet.ssh_config and not fleet.ssh_config.is_file():
        raise BadInput(f"{fleet.path}: ssh_config: There is no file {fleet.ssh_config}.")
    ssh = Ssh(fleet.ssh_config, fleet.ssh_options)
    devices = [_device(fleet, asset, host, ssh) for asset in fleet.assets if (host := asset.placement.host)]
    if not devices:
        raise BadInput(f'{fleet.path}: No asset has a `host`. Give each one, as in host = "pi@sub-1".')
    first: dict[Gateway, Device] = {}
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


def _device(fleet: Fleet, asset: AssetConfig, host: str, ssh: Ssh) -> Device:
    keys = asset.placement
    try:
        require_host(host)
    except BadInput as error:
        raise fleet.error(asset, "host", str(error)) from None
    fields = {"asset": asset.identity, HOST_FIELD[1:-1]: host_name(host), **keys.fields}
    site, site_keys = _site(fleet, asset, keys.site, fields) if keys.site else (None, {})
    gateway = Gateway(host, keys.root, ssh, keys.sudo, keys.python, bool(site_keys.get("replay")))
    return Device(asset, keys, gateway, site, site_keys)


@lru_cache(maxsize=8)
def _tables(text: str) -> dict[str, Any]:
    """The assets of one gateway share a file, which may be long."""
    return tomllib.loads(text)


def _site(fleet: Fleet, asset: AssetConfig, name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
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
        return text, _tables(text)
    except OSError as error:
        raise fleet.error(asset, "site", f"Cannot read {path}: {error.strerror}.") from None
    except (BadInput, ValueError, RecursionError) as error:
        raise fleet.error(asset, "site", f"{path}: {error}.") from None
