"""`edgethermo-device probe`: what the equipment sends, and what the site file makes of it."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgethermo_runtime.agent.protocols import read_site
from edgethermo_runtime.agent.site import AssetSite, Source
from edgethermo_runtime.errors import CheckFailed, EdgethermoError
from edgethermo_runtime.root import Root


def probe(
    site_file: Path, found: Callable[[dict[str, Any]], None] = lambda _: None, folder: Path | None = None
) -> None:
    """Reads every channel once and prints it. Raises CheckFailed if one has no usable reading.

    It needs no release in the root `folder`, and writes nothing to the equipment, the broker or the disk.
    """
    (site, protocols), silent = read_site(site_file), []
    names = {
        source: name if name in asset.shared else f"{asset.name} {name}".strip()
        for asset in site.assets.values()
        for name, source in asset.sources.items()
    }
    standing = {source for asset in site.assets.values() for source in _standing(asset, folder)}
    for protocol in protocols:
        protocol.require_libraries()
        for source, lines, value, is_retained in protocol.probe():
            value = None if is_retained and source not in standing else value
            found({"channel": names.get(source, source.name), "reading": value, "details": list(lines)})
            if value is None or math.isnan(value):
                silent.append(names.get(source, source.name))
            if value is not None:
                missing = 'missing: a "no sensor" code, bad quality, or outside min and max'
                lines.append(missing if math.isnan(value) else f"reading {value:.6g}")
            print(f"{names.get(source, source.name)}: " + "\n  ".join(lines), end="\n\n")
    if silent:
        raise CheckFailed(
            f"No usable reading came for {', '.join(silent)}. Check their tables in {site_file}."
        )


def _standing(asset: AssetSite, folder: Path | None) -> list[Source]:
    """The sources whose value stands until the next, by the site file or else by the installed release."""
    by_model: set[str] = set()
    with suppress(EdgethermoError, OSError):
        channels = Root(folder, asset.name).open_current().manifest.interface.channels if folder else ()
        by_model = {channel.name for channel in channels if channel.standing}
    return [
        source
        for name, source in asset.sources.items()
        if (name in by_model if source.scaling.stands_s is None else source.scaling.stands_s)
    ]
