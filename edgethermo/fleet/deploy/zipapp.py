"""The runtime and its pure-Python libraries as one file, for a gateway with no pip and no internet."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata, resources
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from edgethermo_runtime.agent.protocols import every_protocol
from edgethermo_runtime.agent.section import read_toml
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.root.libraries import PATTERN

LIBRARIES = {
    "paho-mqtt": "paho",
    "prometheus-client": "prometheus_client",
    "pymodbus": "pymodbus",
    "pyserial": "serial",
    "tomli": "tomli",
    "tzdata": "tzdata",
}
"""Distribution -> package."""

_NOT_PORTABLE = {".pyc", ".so", ".pyd"}
_MAIN = """\
import sys

if sys.version_info < (3, 10):
    sys.exit("Error: edgethermo needs Python 3.10 or later, and this is %d.%d." % sys.version_info[:2])

from edgethermo_runtime.cli import main

main()
"""


@cache
def build_zipapp() -> bytes:
    """`python3 FILE` is `edgethermo-device`. The same installed versions give the same bytes."""
    members = {"__main__.py": _MAIN.encode()}
    for package in ("edgethermo_runtime", *LIBRARIES.values()):
        members.update(_package_files(package))
    for library in LIBRARIES:
        for file in metadata.files(library) or ():
            if file.parts[0].endswith(".dist-info") and _is_notice(file):
                members[f"licenses/{library}/{file.name}"] = file.read_binary()
    return _zipped(members)


def site_libraries(site: Path) -> dict[str, bytes]:
    """The packages that a site needs beyond the zipapp's, each whole and as it is installed here.

    One that is not installed here is left out. The gateway may have it, and says so if it has not.
    """
    keys, found = read_toml(site), dict[str, bytes]()
    used = [kind for kind in every_protocol() if any(table in keys for table in kind.tables)]
    wanted = [name for kind in used for name in kind.libraries_for(keys).values()]
    while wanted:
        name = canonicalize_name(wanted.pop())
        if name not in LIBRARIES and _library(name) not in found:
            with suppress(metadata.PackageNotFoundError):
                found[_library(name)] = _installed(name)
                needs = map(Requirement, metadata.requires(name) or ())
                wanted += [need.name for need in needs if not need.marker or _on_some_gateway(need.marker)]
    return found


def wheel_libraries(folder: Path) -> dict[str, bytes]:
    """From `pip download`, for a gateway with another CPU or Python than this machine's."""
    if not (wheels := sorted(folder.glob("*.whl"))):
        raise BadInput(f"{folder} has no wheels. Fill it with `pip download -d {folder}`.")
    return {_library(canonicalize_name(wheel.name.partition("-")[0])): wheel.read_bytes() for wheel in wheels}


def _library(name: str) -> str:
    return PATTERN.replace("*", name)


def _on_some_gateway(marker: Marker) -> bool:
    return any(marker.evaluate({"extra": "", "python_version": version}) for version in ("3.10", "3.14"))


@cache
def _installed(name: str) -> bytes:
    files = [file for file in metadata.files(name) or () if file.parts[0] != ".." and file.suffix != ".pyc"]
    return _zipped({file.as_posix(): file.read_binary() for file in files})


def _zipped(members: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in sorted(members.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _package_files(package: str) -> Iterator[tuple[str, bytes]]:
    folder = Path(str(resources.files(package)))
    for path in folder.rglob("*"):
        if path.is_file() and path.suffix not in _NOT_PORTABLE:
            yield path.relative_to(folder.parent).as_posix(), path.read_bytes()


def _is_notice(file: metadata.PackagePath) -> bool:
    return "licenses" in file.parts or file.name.startswith(("LICENSE", "METADATA"))
