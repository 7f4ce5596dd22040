"""The libraries of the protocols that the runtime does not hold, as `deploy` leaves them in a root."""

import hashlib
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from edgethermo_runtime import disk
from edgethermo_runtime.errors import BadInput

FOLDER = "libraries"
PATTERN = "library-*.zip"
"""In an installer: wheels, or installed packages in the same layout."""


def use(root: Path) -> None:
    """Last on the path, so that the gateway's own build of a package comes first."""
    for path in map(str, installed(root)):
        if path not in sys.path:
            sys.path.append(path)
        # Not importlib.invalidate_caches(): after that, Python 3.13's pkgutil cannot list a zipapp's modules.
        sys.path_importer_cache.pop(path, None)


def installed(root: Path) -> list[Path]:
    return sorted((root / FOLDER).glob("*/*"))


def unknown(source: Path, root: Path) -> dict[Path, str]:
    """The digest of each of an installer's libraries that the root does not have."""
    known = {path.parent.name: path.name for path in installed(root)}
    digests = {
        path: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in sorted(source.glob(PATTERN))
    }
    return {path: digest for path, digest in digests.items() if known.get(_name(path)) != digest}


@contextmanager
def offered(source: Path, root: Path, oldest_python: Mapping[str, Sequence[int]]) -> Iterator[list[str]]:
    """Lets the block import an installer's libraries, and puts them in the root if it ends well.

    It gives the names of those that are new there. One that needs a later Python is left out.
    """
    too_new = [name for name, oldest in oldest_python.items() if sys.version_info[:2] < tuple(oldest)]
    new = {path: digest for path, digest in unknown(source, root).items() if path.name not in too_new}
    # Beside their place, since a temporary folder may not allow code to run.
    nearby = next(folder for folder in (root, *root.parents) if folder.is_dir())
    with tempfile.TemporaryDirectory(prefix=disk.DRAFT_PREFIX, dir=nearby if new else None) as draft:
        before = list(sys.path)
        for path, digest in new.items():
            with zipfile.ZipFile(path) as archive:
                archive.extractall(place := Path(draft, _name(path), digest))
            sys.path.append(str(place))
        use(root)
        try:
            yield list(map(_name, new))
        except BadInput as error:
            for name in (name for name in too_new if _name(Path(name)) in str(error)):
                needed, own = (
                    ".".join(map(str, each[:2])) for each in (oldest_python[name], sys.version_info)
                )
                raise BadInput(
                    f"{error} The one that was sent needs Python {needed}; "
                    f"`pip download --python-version {own}` finds any that fits."
                ) from None
            raise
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
