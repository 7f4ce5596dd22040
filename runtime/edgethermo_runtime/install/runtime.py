"""The runtime in a root, and the launcher that starts it."""

import hashlib
import importlib.util
import io
import marshal
import shlex
import sys
import zipfile
from pathlib import Path

from edgethermo_runtime.disk import make_folder, update_durably, write_durably
from edgethermo_runtime.root import LAUNCHER


def path_for(zipapp: bytes, folder: Path) -> Path:
    """Each runtime has a name of its own, because a running agent goes on importing from the one before."""
    return folder / "runtime" / f"{hashlib.sha256(zipapp + importlib.util.MAGIC_NUMBER).hexdigest()[:16]}.pyz"


def place(zipapp: bytes, folder: Path) -> bool:
    """Says whether it is another than before."""
    path, launcher = path_for(zipapp, folder), folder / LAUNCHER
    make_folder(path.parent)
    if not path.exists():
        write_durably(path, _compiled(zipapp))
    earlier = launcher.read_text(encoding="utf-8") if launcher.exists() else ""
    command = shlex.join([sys.executable, "-I", str(path), "--root", str(folder)])
    if not update_durably(launcher, f'#!/bin/sh\nexec {command} "$@"\n'.encode(), 0o755):
        return False
    for other in path.parent.glob("*.pyz"):
        if other != path and other.name not in earlier:
            other.unlink()
    return True


def _compiled(zipapp: bytes) -> bytes:
    """With this Python's bytecode beside each source. It cannot cache that in a zip file by itself."""
    # A .pyc starts with the magic number, flags (1: hash-based, unchecked) and the hash of the source.
    header = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little")
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(zipapp)) as plain, zipfile.ZipFile(packed, "w") as compiled:
        for member in plain.infolist():
            name, content = member.filename, plain.read(member)
            compiled.writestr(member, content)
            if name.endswith(".py"):
                code = marshal.dumps(compile(content, name, "exec", dont_inherit=True))
                compiled.writestr(
                    zipfile.ZipInfo(name + "c"), header + importlib.util.source_hash(content) + code
                )
    return packed.getvalue()
