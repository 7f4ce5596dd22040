"""The libraries of the protocols that the runtime does not hold, as `deploy` leaves them in a root."""

import hashlib
import importlib
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgethermo_runtime import disk

FOLDER = "libraries"
PATTERN = "library-*.zip"
"""In an installer: wheels, or installed packages in the same layout."""


def use(root: Path) -> None:
    """Last on the path, so that the gateway's own build of a package comes first."""
    sys.path.extend(map(str, sorted((root / FOLDER).glob("*/*"))))


@contextmanager
def offered(source: Path, root: Path) -> Iterator[list[str]]:
    """Lets the block import an installer's libraries, and puts them in the root if it ends well.

    It gives the names of those that are new there.
    """
    known = {path.parent.name: path.name for path in (root / FOLDER).glob("*/*")}
    digests = {
        path: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in sorted(source.glob(PATTERN))
    }
    new = {path: digest for path, digest in digests.items() if known.get(_name(path)) != digest}
    # Beside their place, since a temporary folder may not allow code to run.
    nearby = next(folder for folder in (root, *root.parents) if folder.is_dir())
    with tempfile.TemporaryDirectory(prefix=disk.DRAFT_PREFIX, dir=nearby if new else None) as draft:
        before = list(sys.path)
        for path, digest in new.items():
            with zipfile.ZipFile(path) as archive:
                archive.extractall(place := Path(draft, _name(path), digest))
            sys.path.append(str(place))
        use(root)
        importlib.invalidate_caches()
        try:
            yield list(map(_name, new))
        finally:
            sys.path[:] = before
        for name in map(_name, new):
            disk.make_folder(root / FOLDER)
            shutil.rmtree(root / FOLDER / name, ignore_errors=True)
            Path(draft, name).rename(root / FOLDER / name)
        if new:
            os.sync()


def _name(path: Path) -> str:
    return path.stem.partition("-")[2]
