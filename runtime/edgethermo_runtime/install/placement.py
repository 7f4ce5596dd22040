"""Where an installer's releases go in a root, and which installed assets move to make way for its site."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edgethermo_runtime.agent.intake import require_fed
from edgethermo_runtime.agent.protocols import parse_site
from edgethermo_runtime.agent.section import read_toml
from edgethermo_runtime.agent.site import Site
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.errors import BadInput, CheckFailed, EdgethermoError, unknown
from edgethermo_runtime.install.contents import SITE, Offer
from edgethermo_runtime.root import OTHER_ASSET, Root, change


class AssetPlace(NamedTuple):
    root: Root
    earlier: Root
    """Where the asset's releases are now."""
    offer: Offer | None
    """None for an asset that only moves."""


def checked_site(source: Path, folder: Path) -> Site | None:
    """The new site, or else the installed one."""
    # It is read as if it were in place, since it names certificates by paths from there.
    for path in (path for path in (source / SITE, folder / SITE) if path.exists()):
        site, protocols = parse_site(read_toml(path, folder / SITE))
        for protocol in protocols:
            protocol.require_libraries()
        return site
    return None


def key_of(offer: Offer, bundle: Bundle, site: Site | None, has_many: bool) -> str:
    """The asset's name in a root of many, and "" in a root of one. The site has to feed its model."""
    if "" in site.assets if site else not has_many:
        key = ""
    elif not (key := offer.asset or bundle.manifest.asset or ""):
        raise BadInput(
            "The gateway has many assets, and the bundle names none. Export or deploy it with --asset."
        )
    if site and key not in site.assets:
        raise BadInput(f"{SITE}: {unknown('asset', key, site.assets)}")
    if site:
        require_fed(site.assets[key], bundle.manifest.interface)
    return key


def places(
    root: Root, offers: dict[str, Offer], source: Path, site: Site | None, allow_other: bool
) -> list[AssetPlace]:
    """Every other asset of the site must be able to go on with the release that it has."""
    if "" in offers:
        _require_one(root)
        return [AssetPlace(root, root, offers[""])]
    installed, found = dict(_installed(root, offers, source, site)), []
    for key, offer in offers.items():
        own = Root(root.folder, key)
        earlier = next((installed.pop(name) for name in (key, *offer.formerly) if name in installed), own)
        found.append(AssetPlace(own, earlier, offer))
    is_new = [place.root.asset for place in found if not place.earlier.slots().current]
    for key, each in installed.items():
        if site and key in site.assets:
            # A damaged bundle stops no other asset.
            with suppress(_Damaged):
                require_fed(site.assets[key], _opened(each).manifest.interface)
            found += [AssetPlace(Root(root.folder, key), each, None)] * (not each.asset)
        elif site and is_new and not allow_other and _is_served(root, each):
            raise CheckFailed(f"{is_new[0]!r} would take the place of {key!r}. {OTHER_ASSET}")
    return found


class _Damaged(Exception):
    pass


def _opened(root: Root) -> Bundle:
    try:
        return root.open_current()
    except EdgethermoError as error:
        raise _Damaged from error


def _installed(
    root: Root, offers: dict[str, Offer], source: Path, site: Site | None
) -> Iterator[tuple[str, Root]]:
    """Each asset that has a release, by the name that it has in a root of many."""
    if root.has_many:
        yield from ((each.asset, each) for each in root.assets())
    elif current := root.slots().current:
        same = [
            key
            for key, offer in offers.items()
            if Bundle(source / offer.bundle).identity[:16] in current.file
        ]
        only = [*site.assets] if site and len(site.assets) == 1 else []
        if not (name := current.asset or next(iter(same + only), None)):
            raise BadInput(
                f"The asset of {root.folder} has no name, so {SITE} cannot say which it is. "
                "First deploy its own bundle with this site file and --asset NAME."
            )
        yield name, root


def _installed_keys(root: Root) -> set[str]:
    """Of the assets in the installed site."""
    with suppress(EdgethermoError, OSError):
        return {*read_toml(root.folder / SITE).tables("assets")} or {""}
    return set()


def _is_served(root: Root, asset: Root) -> bool:
    return not asset.asset or asset.asset in _installed_keys(root)


def _require_one(root: Root) -> None:
    if root.has_many and _installed_keys(root) == {""} and root.slots().current:
        # Version 0.2 left it behind when it rolled back a site of many.
        shutil.rmtree(root.folder / change.MANY)
    if root.has_many:
        raise BadInput(
            f"{root.folder} holds many assets, and {SITE} has no [assets.NAME] table. "
            "Give it one for each asset that stays, even if that is only one."
        )
