"""Zip archives, read strictly and in bounded memory."""

import io
import os
import re
import stat
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Mapping

MAX_BYTES = 256 << 20
MAX_MEMBERS = 256
CHUNK = 1 << 16
NAME = re.compile(r"\w[\w.-]{0,63}(/\w[\w.-]{0,63}){0,2}", re.ASCII)

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, OSError)


class _BoundedFile(io.FileIO):
    """`zipfile` reads a directory of any size in one call. Every other read of ours is a chunk."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > 2 * CHUNK:
            raise ValueError(f"it has over {MAX_MEMBERS} members")
        return super().read(size)


class Archive:
    """An open archive whose members are regular files with plain, distinct names. Damage is a ValueError."""

    def __init__(self, path: str) -> None:
        file = _BoundedFile(path)
        weakref.finalize(self, file.close)
        try:
            self._zip = zipfile.ZipFile(file)
        except _DAMAGE as error:
            raise ValueError("it is truncated, or no zip archive") from error
        listed = self._zip.infolist()
        if len(listed) > MAX_MEMBERS:
            raise ValueError(f"it has over {MAX_MEMBERS} members")
        if max(os.path.getsize(path), sum(max(m.file_size, m.compress_size) for m in listed)) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
        self.members: dict[str, int] = {}
        """The size of each."""
        for member in listed:
            name = member.orig_filename
            if not NAME.fullmatch(name):
                raise ValueError(f"the member name {name!r:.100} is not a plain relative path")
            if name in self.members:
                raise ValueError(f"{name} is a duplicate member")
            if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
                raise ValueError(f"{name} is a link or a special file")
            if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{name} is encrypted or has an unknown compression")
            self.members[name] = member.file_size

    def chunks(self, name: str) -> Iterator[bytes]:
        """A member in small pieces, and never more of it than it declares."""
        try:
            with self._zip.open(name) as member:
                yield from iter(lambda: member.read(CHUNK), b"")
        except _DAMAGE as error:
            raise ValueError(f"{name} fails its checksum") from error


def write_archive(members: Mapping[str, bytes]) -> bytes:
    """An archive that depends on nothing but these members and their order."""
    packed = io.BytesIO()
    # Stored, because deflate's output varies with the zlib build, and inflating would slow every start.
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.create_system = 3
            mode = 0o755 if content.startswith(b"\x7fELF") else 0o644
            member.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(member, content)
    return packed.getvalue()
