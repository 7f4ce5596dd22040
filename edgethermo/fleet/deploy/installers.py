"""Makes the folder that sets a gateway up. It goes over ssh, or on a USB stick."""

import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from edgethermo.fleet.deploy.zipapp import build_zipapp, oldest_python, zipped
from edgethermo.fleet.gateways.gateway import Gateway
from edgethermo.fleet.gateways.ssh import message_of
from edgethermo_export.atomic import atomic_folder
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.manifest import BARE_METAL, Manifest
from edgethermo_runtime.bundle.signing import NAMESPACE, require_trusted, signature_of
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.install import contents
from edgethermo_runtime.install.contents import Offer, PackingList
from edgethermo_runtime.install.installer import InstallOptions
from edgethermo_runtime.root import LAUNCHER, libraries
from edgethermo_runtime.stepping.clock import Clock
from edgethermo_runtime.stepping.rows import number_cells, text_cell
from edgethermo_runtime.version import __version__

if TYPE_CHECKING:
    from edgethermo.data import Data, ReadOptions

SCRIPT = "install.sh"
# Beyond the model's memory, for its intervals to adapt to.
EXTRA_PRIMING_TICKS = 1000

_PUBLIC_KEY = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]+ [A-Za-z0-9+/=]+)(?: (.*))?")


@dataclass(frozen=True)
class Shipment:
    """A bundle that a gateway can take, and what goes with it."""

    path: Path
    identity: str
    number: int
    asset: str | None
    formerly: Sequence[str] = ()
    history: str | None = None
    life_used: float | None = None

    @staticmethod
    def checked(path: Path, signers: bytes) -> "Shipment":
        bundle = Bundle(path)
        if bundle.signature is None:
            raise CheckFailed(
                f"{path} has no signature, so no device would take it. Export it with --sign KEY."
            )
        if bundle.manifest.target.architecture in BARE_METAL:
            raise BadInput(f"{path} is for a microcontroller. Build it into firmware with `export --sdk`.")
        if signers:
            with tempfile.NamedTemporaryFile(buffering=0) as file:
                file.write(signers)
                require_trusted(bundle, Path(file.name), described="the keys given with --trust")
        return Shipment(path, bundle.identity, bundle.manifest.release, bundle.manifest.asset)


@dataclass(frozen=True)
class Installer:
    releases: Sequence[Shipment]
    signers: bytes = b""
    site: bytes | None = None
    libraries: Mapping[str, bytes] = field(default_factory=dict)
    service: bool = False
    choices: InstallOptions = field(default_factory=InstallOptions)

    def send(self, gateway: Gateway, timeout_s: float) -> str:
        """Sets the gateway up on trial, and gives what it said. ssh vouches for the new runtime."""
        python, options = shlex.quote(gateway.python), self.choices._replace(on_trial=True).options
        steps = (
            "here=$(mktemp -d)",
            "trap 'rm -rf \"$here\"' EXIT",
            'cat > "$here/installer.zip"',
            f'{python} -I -m zipfile -e "$here/installer.zip" "$here"',
            'rm "$here/installer.zip"',
            "umask 022",
            _set_up(_own_runtime(gateway.python), gateway.root, options),
        )
        said = gateway.ask(" && ".join(steps), zipped(self._files(), level=1), timeout_s)
        return message_of(gateway.host, 0, said)

    def write(self, folder: Path, root: str, python: str, key: Path | None) -> None:
        files, launcher = self._files(), shlex.quote(f"{root}/{LAUNCHER}")
        # Whoever runs the stick's script as root trusts the stick, and so its site file too.
        options = self.choices._replace(allow_unsigned_site=True).options
        if key:
            files[contents.SIGNATURE] = signature_of(files[contents.CONTENTS], key)
        files[SCRIPT] = (
            "#!/bin/sh\n"
            "# Installs the files beside this script. A runtime that is installed checks them first.\n"
            'here=$(dirname "$0")\n'
            "umask 022\n"
            f'set -- {shlex.join(options)} "$@"\n'
            f'{launcher} survey --help >/dev/null 2>&1 && exec {_set_up(launcher, root, ())} "$@"\n'
            f'exec {_set_up(_own_runtime(python), root, ())} "$@"\n'
        ).encode()
        with atomic_folder(folder, contents.RUNTIME) as draft:
            for name, content in files.items():
                (draft / name).write_bytes(content)
        # An earlier installer's would pass for an alteration of this one.
        for name in (
            contents.SIGNERS,
            contents.HISTORY,
            contents.SITE,
            contents.UNIT,
            contents.SIGNATURE,
            libraries.PATTERN,
        ):
            for path in folder.glob(name):
                if path.name not in files:
                    path.unlink()

    def _files(self) -> dict[str, bytes]:
        files, offers = {contents.RUNTIME: build_zipapp(), **self.libraries}, []
        for number, release in enumerate(self.releases):
            bundle, history = (
                f"{number}-" * bool(number) + name for name in (contents.BUNDLE, contents.HISTORY)
            )
            files[bundle] = release.path.read_bytes()
            files |= {history: release.history.encode()} if release.history else {}
            offers.append(
                Offer(bundle, release.asset, release.formerly, release.history and history, release.life_used)
            )
        files |= {contents.SIGNERS: self.signers} if self.signers else {}
        files |= {} if self.site is None else {contents.SITE: self.site}
        oldest = {
            name: version for name, wheel in self.libraries.items() if (version := oldest_python(wheel))
        }
        return files | {
            contents.CONTENTS: PackingList(__version__, offers, self.service, oldest).encode(files)
        }


def _own_runtime(python: str) -> str:
    return f'{shlex.quote(python)} -I "$here/{contents.RUNTIME}"'


def _set_up(device: str, root: str, options: Sequence[str]) -> str:
    return f'{device} {shlex.quote(f"--root={root}")} set-up "$here" {shlex.join(options)}'.rstrip()


def signers_of(keys: Sequence[str | Path]) -> bytes:
    return "".join(_signer_lines(Path(key)) for key in keys).encode()


def _signer_lines(path: Path) -> str:
    """A file of public keys as lines of allowed_signers. Nothing else gets through, such as a secret."""
    lines = path.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    keys = [key for line in lines if (key := _PUBLIC_KEY.fullmatch(line.strip()))]
    if not keys or len(keys) < len(lines):
        raise BadInput(f"{path} is not an OpenSSH public key. Give the .pub file of the signing key.")
    principals = [re.sub(r"[^\w@.-]+", "-", key[2] or "releases", flags=re.ASCII) for key in keys]
    return "".join(
        f'{principal} namespaces="{NAMESPACE}" {key[1]}\n'
        for principal, key in zip(principals, keys, strict=True)
    )


def priming_rows(manifest: Manifest, data: "Data", reading: "ReadOptions | None") -> str:
    from edgethermo.data import ReadOptions, read_history

    interface, options = manifest.interface, (reading or ReadOptions()).for_model(manifest.provenance)
    if interface.timing is None:
        raise BadInput("A model of operating points has no state to prime. Leave out --history.")
    history = read_history(data, options, like=interface)
    recent = history[-(interface.memory + EXTRA_PRIMING_TICKS) :]
    stamps = map(Clock(interface.timing).stamp, recent.times.tolist())
    columns = map(number_cells, recent.inputs(interface.channels)[:, 1:].T.tolist())
    header = ["time", *(text_cell(channel.name) for channel in interface.channels)]
    return "".join(",".join(cells) + "\n" for cells in (header, *zip(stamps, *columns, strict=True)))
