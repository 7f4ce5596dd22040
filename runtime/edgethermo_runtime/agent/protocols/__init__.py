"""Each folder here is one protocol, found by its name. Its `__init__` has one subclass of `Protocol`.

That module reads the protocol's keys in the site file. It imports the protocol's library only to connect.
"""

import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import ClassVar, NamedTuple

from edgethermo_runtime.agent.asset import Asset
from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.section import DAY_S, Section, read_toml
from edgethermo_runtime.agent.site import AssetSite, Retention, Site, Source
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.bundle.manifest import is_asset_name
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.interface import Interface
from edgethermo_runtime.stepping.clock import find_zone


class Probed(NamedTuple):
    source: Source
    lines: list[str]
    """Where it was looked for, and then what was found."""
    value: float | None = None
    """None if nothing that the agent would take has come."""
    is_retained: bool = False
    """A broker has kept it, so it counts only for a channel whose value stands."""


class Protocol:
    """A source of readings, a sink for results, or both. It is made if the site has one of its tables."""

    tables: ClassVar[tuple[str, ...]]
    channel_key: ClassVar[str | None] = None
    """The key in a channel's table that says that this protocol is its source."""
    asset_keys: ClassVar[tuple[str, ...]] = ()
    """Its keys in an `[assets.NAME]` table."""
    host_keys: ClassVar[tuple[str, ...]] = ()
    """The keys in its first table that no two gateways may have the same."""
    libraries: dict[str, str]
    """The distribution that each module needs. Naming its own, as ".server", finds a wrong version too."""

    @classmethod
    def libraries_for(cls, site: Section) -> dict[str, str]:
        """A protocol whose needs depend on the site says so here."""
        return cls.libraries

    def __init__(self, site: Section) -> None:
        """Reads its tables."""

    def source(self, name: str, keys: Section) -> Source:
        """Reads a channel's table."""
        raise NotImplementedError

    def asset(self, name: str, keys: Section | None) -> None:
        """Reads an asset's table. The one asset of a site without such tables has none."""

    def outlets(self) -> list[str]:
        """The places that it sends results to, such as a broker's topic."""
        return []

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
        for module, distribution in self.libraries.items():
            try:
                import_module(module, type(self).__module__)
            # Another version of a library can fail in any way.
            except Exception as error:
                raise BadInput(
                    f"This site needs {distribution}, which does not load on Python {sys.version.split()[0]} "
                    f"for {os.uname().machine}: {error}. Install a version that fits there with pip, or give "
                    "`edgethermo deploy` its wheels with --libraries."
                ) from None


def every_protocol() -> list[type[Protocol]]:
    for folder in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{folder.name}")
    return sorted(Protocol.__subclasses__(), key=lambda kind: kind.__module__)


def read_site(path: Path) -> tuple[Site, list[Protocol]]:
    return parse_site(read_toml(path))


def parse_site(top: Section) -> tuple[Site, list[Protocol]]:
    """An error names the key and never repeats its value, which may be a secret in the wrong place."""
    kinds = every_protocol()
    tables = (table for kind in kinds for table in kind.tables)
    top.allow("zone replay late_s checkpoint_s record plan_file settings channels assets", *tables)
    protocols = {kind: kind(top) for kind in kinds if any(table in top for table in kind.tables)}
    shared, own = _sources(top, top, protocols), top.tables("assets")
    sources = {name: shared | _sources(top, keys, protocols) for name, keys in own.items()} or {"": shared}
    replay = top.flag("replay", False)
    stamped = [s.stamped for each in sources.values() for s in each.values()]
    if replay and not all(stamped):
        raise top.error("replay", "needs every channel to have a topic and a time_field")
    try:
        zone = top.text("zone") if "zone" in top else None
        find_zone(zone or "UTC")
    except BadInput as error:
        raise BadInput(f"{top.path}: zone: {error}") from None
    # One for all assets, so that their ticks share a commit.
    late_s = top.number("late_s", 2 if any(stamped) else 0, 0, DAY_S)

    assets = {}
    for name, keys in (own or {"": top}).items():
        if own and not is_asset_name(name):
            raise top.error("assets", "has a name that is empty, unprintable or over 64 bytes")
        if own:
            keys.allow("settings channels plan_file", *(key for kind in protocols for key in kind.asset_keys))
        if not sources[name]:
            raise keys.error("channels", "is missing. Add a table such as [channels.OT] for each channel")
        for protocol in protocols.values():
            protocol.asset(name, own.get(name))
        settings = {
            key: levels.number(key, None, -3e38, 3e38)
            for levels in (top.table("settings"), keys.table("settings"))
            for key in levels.keys
        }
        plan = next((top.path.parent / t.text("plan_file") for t in (keys, top) if "plan_file" in t), None)
        common = frozenset(key for key in shared if own and sources[name][key] is shared[key])
        assets[name] = AssetSite(
            top.path, name, zone, replay, late_s, settings, sources[name], common, plan, keys.prefix
        )
    record, usual = top.table("record").allow("days megabytes"), Retention.usual(len(assets))
    megabytes = record.number("megabytes", usual.bytes >> 20, 0.1, 1e7)
    retention = Retention(record.number("days", usual.days, 0.01, 40_000), int(megabytes * (1 << 20)))
    outlets = tuple(outlet for protocol in protocols.values() for outlet in protocol.outlets())
    checkpoint_s = top.number("checkpoint_s", 3600, 0.1, DAY_S)
    return Site(retention, replay, checkpoint_s, assets, outlets), list(protocols.values())


def _sources(top: Section, owner: Section, protocols: dict[type[Protocol], Protocol]) -> dict[str, Source]:
    offered = {kind.channel_key: kind for kind in Protocol.__subclasses__() if kind.channel_key}
    sources = {}
    for name, keys in owner.tables("channels").items():
        if (kind := next((offered[key] for key in keys.keys if key in offered), None)) is None:
            raise owner.table("channels").error(
                name, f"needs {' or '.join(sorted(offered))}, to say where its readings come from"
            )
        if kind not in protocols:
            raise top.error(kind.tables[0], f"is missing, and a channel with {kind.channel_key} needs it")
        sources[name] = protocols[kind].source(name, keys)
    return sources
