"""Each folder here is one protocol, found by its name. Its `__init__` has one subclass of `Protocol`.

That module reads the protocol's keys in the site file. It imports the protocol's library only to connect.
"""

import pkgutil
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar, NamedTuple

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.section import DAY_S, Section, read_toml
from edgethermo_runtime.agent.site import AssetSite, Site, Source
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Interface
from edgethermo_runtime.stepping.clock import find_zone


class Probed(NamedTuple):
    source: Source
    lines: list[str]
    """Where it was looked for, and then what was found."""
    value: float | None = None
    """None if nothing that the agent would take has come."""


class Protocol:
    """A source of readings, a sink for results, or both. It is made if the site has one of its tables."""

    tables: ClassVar[tuple[str, ...]]
    channel_key: ClassVar[str | None] = None
    """The key in a channel's table that says that this protocol is its source."""
    libraries: ClassVar[dict[str, str]]
    """The distribution that brings each module that it imports."""

    def __init__(self, site: Section) -> None:
        """Reads its tables."""

    def source(self, name: str, keys: Section) -> Source:
        """Reads a channel's table."""
        raise NotImplementedError

    def admit(self, hub: Hub, asset: Asset, interface: Interface) -> None:
        """Prepares for the release that an asset is about to run. Raises BadInput if it cannot serve it."""

    def connect(self, hub: Hub, connections: ExitStack) -> None:
        """Starts its threads, which stop when `connections` closes."""

    def publish(self, ticked: list[Asset], now: Now) -> None:
        """Called by the hub's thread after each commit, and whenever it wakes. It must not block."""

    def probe(self) -> Iterator[Probed]:
        """Reads each of its sources once."""
        return iter(())

    def require_libraries(self) -> None:
        if lacking := [name for module, name in self.libraries.items() if not find_spec(module)]:
            raise BadInput(f"This site needs {' and '.join(lacking)}. Run `pip install {' '.join(lacking)}`.")


def every_protocol() -> list[type[Protocol]]:
    for folder in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{folder.name}")
    return sorted(Protocol.__subclasses__(), key=lambda kind: kind.__module__)


def read_site(path: Path) -> tuple[Site, list[Protocol]]:
    """An error names the key and never repeats its value, which may be a secret in the wrong place."""
    top, kinds = read_toml(path), every_protocol()
    top.allow(
        "zone replay late_s checkpoint_s settings channels", *(t for kind in kinds for t in kind.tables)
    )
    protocols = {kind: kind(top) for kind in kinds if any(table in top for table in kind.tables)}

    def source(name: str, keys: Section) -> Source:
        offered = {kind.channel_key: kind for kind in kinds if kind.channel_key}
        if (kind := next((offered[key] for key in keys.keys if key in offered), None)) is None:
            raise keys.error(" or ".join(offered), "is missing. It says where the readings come from")
        if kind not in protocols:
            raise top.error(kind.tables[0], f"is missing, and a channel with {kind.channel_key} needs it")
        return protocols[kind].source(name, keys)

    sources = {name: source(name, keys) for name, keys in top.tables("channels").items()}
    replay, stamped = top.flag("replay", False), [source.stamped for source in sources.values()]
    if not sources:
        raise top.error("channels", "is missing. Add a table such as [channels.OT] for each channel")
    if replay and not all(stamped):
        raise top.error("replay", "needs every channel to have a topic and a time_field")
    try:
        zone = top.text("zone") if "zone" in top else None
        find_zone(zone or "UTC")
    except BadInput as error:
        raise BadInput(f"{path}: zone: {error}") from None
    levels, late_s = top.table("settings"), top.number("late_s", 2 if any(stamped) else 0, 0, DAY_S)
    settings = {name: levels.number(name, None, -3e38, 3e38) for name in levels.keys}
    assets = {"": AssetSite(path, "", zone, replay, late_s, settings, sources)}
    return Site(replay, top.number("checkpoint_s", 3600, 0.1, DAY_S), assets), list(protocols.values())
