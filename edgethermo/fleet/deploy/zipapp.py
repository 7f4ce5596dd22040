"""The runtime and its pure-Python libraries as one file, for a gateway with no pip and no internet."""

import email
import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata, resources
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from edgethermo_runtime.agent.protocols import every_protocol
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.errors import BadInput
from edgethermo_runtime.install.contents import UNIT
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
    members = {
        "__main__.py": _MAIN.encode(),
        UNIT: resources.files("edgethermo_targets").joinpath(UNIT).read_bytes(),
    }
    for package in ("edgethermo_runtime", *LIBRARIES.values()):
        members.update(_package_files(package))
    for library in LIBRARIES:
        for file in metadata.files(library) or ():
            if file.parts[0].endswith(".dist-info") and _is_notice(file):
                members[f"licenses/{library}/{file.name}"] = file.read_binary()
    return zipped(members)


def libraries_for(site: Section | None, wheels: Path | None) -> dict[str, bytes]:
    return _wheel_libraries(wheels) if wheels else _site_libraries(site) if site else {}


@cache
def oldest_python(library: bytes) -> tuple[int, int] | None:
    """None if it runs on every Python that the runtime does."""
    with (
        suppress(zipfile.BadZipFile, ValueError, StopIteration),
        zipfile.ZipFile(io.BytesIO(library)) as archive,
    ):
        name = next(name for name in archive.namelist() if name.partition("/")[2] == "METADATA")
        allowed = SpecifierSet(email.message_from_bytes(archive.read(name)).get("Requires-Python", ""))
        minor = next(minor for minor in range(10, 100) if f"3.{minor}.99" in allowed)
        return (3, minor) if minor > 10 else None
    return None


def _site_libraries(site: Section) -> dict[str, bytes]:
    """The packages that a site needs beyond the zipapp's, each whole and as it is installed here.

    One that is not installed here is left out. The gateway may have it, and says so if it has not.
    """
    found = dict[str, bytes]()
    used = [kind for kind in every_protocol() if any(t in site for t in kind.tables)]
    wanted = [name for kind in used for name in kind.libraries_for(site).values()]
    while wanted:
        name = canonicalize_name(wanted.pop())
        if name not in LIBRARIES and _library(name) not in found:
            with suppress(metadata.PackageNotFoundError):
                _require_supported(name, Version(metadata.version(name)), "installed here")
                found[_library(name)] = _installed(name)
                needs = map(Requirement, metadata.requires(name) or ())
                wanted += [need.name for need in needs if not need.marker or _on_some_gateway(need.marker)]
    return found


def _wheel_libraries(folder: Path) -> dict[str, bytes]:
    """From `pip download`, for a gateway with another CPU or Python than this machine's."""
    if not (wheels := sorted(folder.glob("*.whl"))):
        raise BadInput(f"{folder} has no wheels. Fill it with `pip download -d {folder}`.")
    found = {}
    for wheel in wheels:
        try:
            name, version, _, _ = parse_wheel_filename(wheel.name)
        except InvalidWheelFilename:
            raise BadInput(f"{wheel} is not named as a wheel is. Keep the name that pip gave it.") from None
        if _library(name) in found:
            raise BadInput(f"{folder} has several wheels of {name}. Keep the one for the gateway.")
        _require_supported(name, version, f"in {folder}")
        found[_library(name)] = wheel.read_bytes()
    return found


def _require_supported(name: str, version: Version, place: str) -> None:
    is_protocol = name in {
        canonicalize_name(own) for kind in every_protocol() for own in kind.libraries.values()
    }
    for need in map(Requirement, metadata.requires("edgethermo") or ()):
        if (
            canonicalize_name(need.name) == name
            and is_protocol
            and not need.specifier.contains(version, True)
        ):
            raise BadInput(
                f"The {name} {place} is {version}, and the runtime needs '{name}{need.specifier}'. "
                "Ask pip for that. It takes an older one when it is given too few --platform tags."
            )


def _library(name: str) -> str:
    return PATTERN.replace("*", name)


def _on_some_gateway(marker: Marker) -> bool:
    return any(marker.evaluate({"extra": "", "python_version": version}) for version in ("3.10", "3.14"))


@cache
def _installed(name: str) -> bytes:
    files = [file for file in metadata.files(name) or () if file.parts[0] != ".." and file.suffix != ".pyc"]
    return zipped({file.as_posix(): file.read_binary() for file in files})


def zipped(members: Mapping[str, bytes], level: int | None = None) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in sorted(members.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, level)
    return packed.getvalue()


def _package_files(package: str) -> Iterator[tuple[str, bytes]]:
    folder = Path(str(resources.files(package)))
    for path in folder.rglob("*"):
        if path.is_file() and path.suffix not in _NOT_PORTABLE:
            yield path.relative_to(folder.parent).as_posix(), path.read_bytes()


def _is_notice(file: metadata.PackagePath) -> bool:
    return "licenses" in file.parts or file.name.startswith(("LICENSE", "METADATA"))
