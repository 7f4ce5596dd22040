"""Reads and writes bundles. An archive is untrusted: it is never unpacked, and every byte used is checked."""

import json
import os
from array import array
from collections.abc import Iterator, Mapping
from hashlib import sha256

from edgethermo_runtime.bundle.archive import MAX_BYTES, Archive, write_archive
from edgethermo_runtime.bundle.manifest import (
    FORMAT_VERSION,
    GOLDEN_INPUTS,
    GOLDEN_OUTPUTS,
    MANIFEST,
    SIGNATURE,
    Digest,
    Manifest,
)
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.migrations.models import upgrade_manifest

MAX_MANIFEST_BYTES = 1 << 20


class Bundle:
    """An open bundle, every member of which matches the manifest. Opening it runs none of its code.

    `label` is what messages call the bundle.

    Raises BadInput for what is not a well-formed bundle, and CheckFailed for one that was altered.
    """

    def __init__(self, path: str | os.PathLike[str], label: str | None = None) -> None:
        self.path = os.fspath(path)
        self.label = label or self.path
        if not os.path.isfile(path):
            raise BadInput(f"There is no bundle file {self.label}. `edgethermo export` makes one.")
        try:
            self._archive = Archive(self.path)
            self.manifest_bytes = self._read_small(MANIFEST)
            self.signature = self._read_small(SIGNATURE) if SIGNATURE in self._archive.members else None
            self.manifest = self._parse_manifest()
        except (ValueError, RecursionError) as error:
            raise BadInput(
                f"{self.label} is damaged or is not a bundle: {error!s:.200}. Copy or export it again."
            ) from error
        self.identity = sha256(self.manifest_bytes).hexdigest()
        """The manifest covers everything but the signature."""
        members, files = self._archive.members, self.manifest.files
        for name in sorted((members.keys() - {MANIFEST, SIGNATURE}) | files.keys()):
            if name not in files or name not in members or members[name] != files[name].size:
                raise self._altered(name)
        for name in files:
            for _ in self.stream(name):
                pass

    def stream(self, name: str) -> Iterator[bytes]:
        """A member in small pieces. They can be trusted only once the last has come without an error."""
        if name not in self.manifest.files:
            raise BadInput(f"{self.label} holds no {name}. Export the model again for this machine.")
        digest = sha256()
        try:
            for chunk in self._archive.chunks(name):
                digest.update(chunk)
                yield chunk
        except ValueError as error:
            raise self._altered(name) from error
        if digest.hexdigest() != self.manifest.files[name].sha256:
            raise self._altered(name)

    def read(self, name: str) -> bytes:
        return b"".join(self.stream(name))

    def golden(self) -> "tuple[array[float], array[float]]":
        """The golden trace's inputs and outputs, row after row."""
        return array("f", self.read(GOLDEN_INPUTS)), array("f", self.read(GOLDEN_OUTPUTS))

    def _read_small(self, name: str) -> bytes:
        if name not in self._archive.members:
            raise ValueError(f"it has no {name}")
        if self._archive.members[name] > MAX_MANIFEST_BYTES:
            raise ValueError(f"{name} is over {MAX_MANIFEST_BYTES >> 20} MiB")
        return b"".join(self._archive.chunks(name))

    def _parse_manifest(self) -> Manifest:
        try:
            stored = json.loads(self.manifest_bytes)
            if stored["format_version"] in (1, 2):
                stored = upgrade_manifest(stored)
            elif stored["format_version"] != FORMAT_VERSION:
                raise BadInput(
                    f"{self.label} has bundle format {stored['format_version']!r:.20}, and this runtime "
                    f"reads format {FORMAT_VERSION}. Upgrade the runtime."
                )
            return Manifest.from_json(stored)
        except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
            raise ValueError(f"{MANIFEST} has a missing or wrong field ({error!s:.100})") from error

    def _altered(self, name: str) -> CheckFailed:
        return CheckFailed(
            f"{self.label} was altered or damaged: {name!r:.100} does not match the sizes and SHA-256 hashes "
            "in its manifest. Copy or export it again."
        )


def pack(manifest: Manifest, members: Mapping[str, bytes]) -> bytes:
    """The unsigned bundle with these members, which depends on nothing else. It fills in `manifest.files`."""
    if sum(map(len, members.values())) > MAX_BYTES - 3 * MAX_MANIFEST_BYTES:
        raise BadInput(f"The bundle would be over {MAX_BYTES >> 20} MiB. Train a smaller model.")
    files = {name: Digest(len(content), sha256(content).hexdigest()) for name, content in members.items()}
    return write_archive({MANIFEST: manifest._replace(files=files).encode(), **dict(sorted(members.items()))})
