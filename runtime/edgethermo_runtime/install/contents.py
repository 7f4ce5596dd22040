"""The folder that `edgethermo deploy` makes, and the list of what is in it, which may be signed.

It holds the bundles, the runtime, and any site file and libraries. `contents.json` lists the SHA-256 of each,
and `--sign` adds `contents.json.sig`.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from edgethermo_runtime.bundle.signing import signer_of
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.root.libraries import PATTERN

FORMAT_VERSION = 3
CONTENTS, SIGNATURE = "contents.json", "contents.json.sig"
BUNDLE, HISTORY = "bundle.etb", "prime.csv"
RUNTIME, SIGNERS, SITE = "edgethermo-device.pyz", "allowed_signers", "site.toml"
UNIT = "edgethermo.service"
"""A member of the runtime."""


class Offer(NamedTuple):
    """A release for one asset."""

    bundle: str = BUNDLE
    asset: str | None = None
    """In place of the bundle's."""
    formerly: Sequence[str] = ()
    history: str | None = None
    life_used: float | None = None
    """What the fleet's records say that the asset has used, if the gateway has less."""


class PackingList(NamedTuple):
    runtime: str
    """Its version."""
    offers: Sequence[Offer]
    service: bool = False
    oldest_python: Mapping[str, Sequence[int]] = {}
    """For each library's file that needs more than the runtime does."""
    files: Mapping[str, str] = {}
    """The SHA-256 of each."""

    def encode(self, files: Mapping[str, bytes]) -> bytes:
        stored = self._asdict() | {"offers": [offer._asdict() for offer in self.offers]}
        stored["files"] = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        return json.dumps({"format_version": FORMAT_VERSION, **stored}, indent=1).encode()


def copy_checked(source: Path, copy: Path, allowed_signers: Path | None) -> tuple[PackingList, bool]:
    """Copies an installer's files, so that none can change after its check. `copy` may be `source`.

    Also says whether a key in `allowed_signers` has signed them. A signature that is wrong is refused.
    """
    if not (source / CONTENTS).is_file():
        raise BadInput(
            f"{source} has no {CONTENTS}. Make it with this version's `edgethermo deploy --folder`."
        )
    _keep(listed := (source / CONTENTS).read_bytes(), copy / CONTENTS)
    if is_signed := bool(allowed_signers and (source / SIGNATURE).exists()):
        assert allowed_signers
        signer_of(listed, (source / SIGNATURE).read_bytes(), allowed_signers, "the installer")
    contents = _parse(listed, source / CONTENTS)
    found = {path.name for name in (RUNTIME, SIGNERS, SITE, PATTERN) for path in source.glob(name)}
    for name in sorted(found | contents.files.keys()):
        content = (source / name).read_bytes() if (source / name).is_file() else None
        if content is None or hashlib.sha256(content).hexdigest() != contents.files.get(name):
            raise CheckFailed(f"{source / name} was altered or damaged. Make the folder again with `deploy`.")
        _keep(content, copy / name)
    return contents, is_signed


def _keep(content: bytes, path: Path) -> None:
    if not path.exists():
        path.write_bytes(content)


def _parse(listed: bytes, path: Path) -> PackingList:
    try:
        stored = json.loads(listed)
        # A later runtime may add keys. It does the install, and this one only checks its files.
        known: dict[str, Any] = {key: stored[key] for key in PackingList._fields}
        offers = [Offer(*(offer[key] for key in Offer._fields)) for offer in stored["offers"]]
        contents = PackingList(**known)._replace(offers=offers)
        named = {RUNTIME, *(name for offer in offers for name in (offer.bundle, offer.history) if name)}
        if not named <= contents.files.keys() or any(Path(name).name != name for name in contents.files):
            raise ValueError
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckFailed(f"{path} was altered or damaged. Make the folder again with `deploy`.") from error
    return contents
