"""Reads and writes bundles. An archive is untrusted: it is never unpacked, and every byte read is checked."""

import hashlib
import io
import json
import os
import re
import stat
import struct
import zipfile
import zlib
from array import array
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.manifest import (
    FORMAT_VERSION,
    GOLDEN_INPUTS,
    GOLDEN_OUTPUTS,
    MANIFEST,
    SIGNATURE,
    Digest,
    Manifest,
)

MAX_BYTES = 256 << 20
MAX_MANIFEST_BYTES = 1 << 20
MAX_MEMBERS = 256
MEMBER_NAME = re.compile(r"\w[\w.-]{0,63}(/\w[\w.-]{0,63}){0,2}", re.ASCII)

# What zipfile, zlib and json raise on bytes that are not what they claim to be.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ArithmeticError, ValueError)


class Bundle:
    """An open bundle, every member of which matches the manifest. Opening it runs none of its code.

    Raises BadInput for what is not a well-formed bundle, and CheckFailed for one that was altered.
    """

    def __init__(self, path: str | os.PathLike[str], label: str | None = None) -> None:
        self.path = os.fspath(path)
        self.label = label or self.path
        """What messages call it."""
        if not os.path.isfile(path):
            raise BadInput(f"{self.label} is not a bundle file. `edgethermo export` makes one.")
        with open(path, "rb") as file, self._refusing_damage():
            _check_directory_size(file)
            self._archive = zipfile.ZipFile(path)
            sizes = _member_sizes(self._archive)
            self.manifest_bytes = b"".join(self._chunks(MANIFEST))
            self.signature = b"".join(self._chunks(SIGNATURE)) if SIGNATURE in sizes else None
            self.manifest = self._parse_manifest()
        files = self.manifest.files
        for name in sorted((sizes.keys() - {MANIFEST, SIGNATURE}) | files.keys()):
            if name not in files or sizes.get(name) != files[name].size:
                raise self._altered(name)
        for name in files:
            for _ in self.stream(name):
                pass

    @property
    def identity(self) -> str:
        """The SHA-256 of the manifest, which covers everything but the signature."""
        return hashlib.sha256(self.manifest_bytes).hexdigest()

    def stream(self, name: str) -> Iterator[bytes]:
        """A member in small pieces. They can be trusted only once the last has come without an error."""
        if name not in self.manifest.files:
            raise BadInput(f"{self.label} holds no {name}. Export the model again for this machine.")
        digest = hashlib.sha256()
        try:
            for chunk in self._chunks(name):
                digest.update(chunk)
                yield chunk
        except _DAMAGE as error:
            raise self._altered(name) from error
        if digest.hexdigest() != self.manifest.files[name].sha256:
            raise self._altered(name)

    def read(self, name: str) -> bytes:
        return b"".join(self.stream(name))

    def golden(self) -> "tuple[array[float], array[float]]":
        """The golden trace's inputs and outputs, row after row."""
        return array("f", self.read(GOLDEN_INPUTS)), array("f", self.read(GOLDEN_OUTPUTS))

    def _chunks(self, name: str) -> Iterator[bytes]:
        with self._archive.open(name) as member:
            while chunk := member.read(1 << 16):
                yield chunk

    def _parse_manifest(self) -> Manifest:
        stored = json.loads(self.manifest_bytes)
        try:
            if stored["format_version"] != FORMAT_VERSION:
                raise BadInput(
                    f"{self.label} has bundle format {stored['format_version']!r:.20}, and this runtime "
                    f"reads format {FORMAT_VERSION}. Upgrade the runtime."
                )
            return Manifest.from_json(stored)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise ValueError(f"{MANIFEST} has a missing or wrong field: {error!s:.100}") from error

    @contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise BadInput(
                f"{self.label} is damaged or is not a bundle ({error!s:.200}). Copy or export it again."
            ) from error

    def _altered(self, name: str) -> CheckFailed:
        return CheckFailed(
            f"{self.label} was altered or damaged: {name!r:.100} does not match the sizes and SHA-256 hashes "
            "in its manifest. Copy or export it again."
        )


def _check_directory_size(file: io.BufferedReader) -> None:
    """zipfile loads an archive's whole directory, so the size of that is checked first."""
    size = file.seek(0, os.SEEK_END)
    if size > MAX_BYTES + 2 * MAX_MANIFEST_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
    file.seek(max(0, size - 42))
    zip64, end, directory_size = struct.unpack("<4s16x4s8xI6x", file.read(42).rjust(42))
    if end != b"PK\x05\x06":
        raise ValueError("it is truncated, or no zip archive")
    if zip64 == b"PK\x06\x07" or directory_size > 512 * MAX_MEMBERS:
        raise ValueError(f"it has over {MAX_MEMBERS} members")


def _member_sizes(archive: zipfile.ZipFile) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for member in archive.infolist():
        name = member.orig_filename
        if not MEMBER_NAME.fullmatch(name):
            raise ValueError(f"the member name {name!r} is not a plain relative path")
        if name in sizes:
            raise ValueError(f"{name} is a duplicate member")
        if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
            raise ValueError(f"{name} is a link or a special file")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} has an unknown compression")
        if name in (MANIFEST, SIGNATURE) and member.file_size > MAX_MANIFEST_BYTES:
            raise ValueError(f"{name} is over {MAX_MANIFEST_BYTES >> 20} MiB")
        sizes[name] = member.file_size
    if len(sizes) > MAX_MEMBERS:
        raise ValueError(f"it has over {MAX_MEMBERS} members")
    if sum(sizes.values()) > MAX_BYTES:
        raise ValueError(f"its members are over {MAX_BYTES >> 20} MiB")
    if MANIFEST not in sizes:
        raise ValueError(f"it has no {MANIFEST}")
    return sizes


def pack(manifest: Manifest, members: Mapping[str, bytes]) -> bytes:
    """The unsigned bundle with these members, which depends on nothing else. It fills in `manifest.files`."""
    if sum(map(len, members.values())) > MAX_BYTES - 2 * MAX_MANIFEST_BYTES:
        raise BadInput(f"The bundle would be over {MAX_BYTES >> 20} MiB. Train a smaller model.")
    files = {name: Digest(len(data), hashlib.sha256(data).hexdigest()) for name, data in members.items()}
    return _archive({**members, MANIFEST: manifest._replace(files=files).encode()})


def with_signature(bundle: bytes, signature: bytes) -> bytes:
    """The same bundle with this signature of its manifest, in place of any other."""
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        return _archive({name: archive.read(name) for name in archive.namelist()} | {SIGNATURE: signature})


def _archive(members: Mapping[str, bytes]) -> bytes:
    # Stored, because deflate's output varies with the zlib build, and inflating would slow every start.
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in sorted(members, key=lambda name: (name != MANIFEST, name)):
            member = zipfile.ZipInfo(name)
            member.create_system = 3
            mode = 0o755 if members[name].startswith(b"\x7fELF") else 0o644
            member.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(member, members[name])
    return packed.getvalue()
