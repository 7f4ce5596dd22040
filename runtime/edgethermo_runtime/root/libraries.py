"""The libraries of the protocols that the runtime does not hold, as `deploy` leaves them in a root."""

import hashlib
import os
import platform
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from edgethermo_runtime import disk
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.version import numbers

FOLDER = "libraries"
PATTERN = "library-*.zip"
"""In an installer: wheels, or installed packages in the same layout."""


def use(root: Path) -> None:
    _put_on_path(installed(root))


def _put_on_path(places: Sequence[Path]) -> None:
    """Each goes ahead of an older one of the gateway's own, as a distribution's often is.

    They may be another machine's builds, though. Then all go last, since they were chosen to work together.
    """
    if not (new := [place for place in places if str(place) not in sys.path]):
        return
    # Imported here, since it is slow and most sites need no library.
    from importlib.metadata import distributions

    sent = {place: next(iter(distributions(path=[str(place)])), None) for place in places}
    is_usable = all(each and _fits(each.read_text("WHEEL") or "") for each in sent.values())
    for place in new:
        own, offer = next(iter(distributions(name=place.parent.name)), None), sent[place]
        is_ahead = is_usable and own and offer and numbers(own.version) < numbers(offer.version)
        sys.path.insert(1 if is_ahead else len(sys.path), str(place))
        # Not importlib.invalidate_caches(): after that, Python 3.13's pkgutil cannot list a zipapp's modules.
        sys.path_importer_cache.pop(str(place), None)


def _fits(wheel: str) -> bool:
    """Whether a WHEEL file has a tag for this Python and CPU, and for no later C library."""
    own_glibc = numbers(platform.libc_ver()[1])
    for abi, system in re.findall(r"^Tag: \w+-(\w+)-(\w+)", wheel, re.MULTILINE):
        glibc = numbers("".join(re.findall(r"^manylinux(_\d+_\d+)", system)))
        is_ours = system == "any" or (system.endswith(os.uname().machine) and glibc <= own_glibc)
        if is_ours and abi in ("none", "abi3", "cp{}{}".format(*sys.version_info)):
            return True
    return False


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
        before, places = list(sys.path), {place.parent.name: place for place in installed(root)}
        for path, digest in new.items():
            with zipfile.ZipFile(path) as archive:
                archive.extractall(place := Path(draft, _name(path), digest))
            places[_name(path)] = place
        _put_on_path([*places.values()])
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
