"""The runtime and its pure-Python libraries as one file, for a gateway with no pip and no internet."""

import io
import zipfile
from collections.abc import Iterator
from importlib import metadata, resources
from pathlib import Path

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


def build_zipapp() -> bytes:
    """`python3 FILE` is `edgethermo-device`. The same installed versions give the same bytes."""
    members = {"__main__.py": _MAIN.encode()}
    for package in ("edgethermo_runtime", *LIBRARIES.values()):
        members.update(_package_files(package))
    for library in LIBRARIES:
        for file in metadata.files(library) or ():
            if file.parts[0].endswith(".dist-info") and _is_notice(file):
                members[f"licenses/{library}/{file.name}"] = file.read_binary()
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
