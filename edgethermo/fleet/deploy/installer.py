"""Takes a signed bundle to gateways, over ssh or on a USB stick. Both carry the same installer."""

import re
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from edgethermo.fleet.deploy.zipapp import build_zipapp, site_libraries, wheel_libraries
from edgethermo.fleet.gateways.ssh import host_name, message_of, require_host, ssh_command
from edgethermo.progress import track
from edgethermo_export.atomic import atomic_folder
from edgethermo_runtime import DEFAULT_ROOT
from edgethermo_runtime.agent.protocols import every_protocol
from edgethermo_runtime.agent.section import HOST_FIELD, read_toml
from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.archive import write_archive
from edgethermo_runtime.bundle.manifest import Manifest
from edgethermo_runtime.bundle.signing import NAMESPACE, require_trusted
from edgethermo_runtime.errors import BadInput, CheckFailed
from edgethermo_runtime.install import installer
from edgethermo_runtime.root.libraries import PATTERN
from edgethermo_runtime.stepping.clock import Clock
from edgethermo_runtime.stepping.rows import number_cells, text_cell

if TYPE_CHECKING:
    from edgethermo.data import Data, ReadOptions

SCRIPT = "install.sh"
# Beyond the model's memory, for its intervals to adapt to.
EXTRA_PRIMING_TICKS = 1000

_PUBLIC_KEY = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]+ [A-Za-z0-9+/=]+)(?: (.*))?")


@dataclass(frozen=True)
class HostOutcome:
    """What happened at one host, or in the folder for a USB stick."""

    host: str
    succeeded: bool
    message: str


def deploy(
    bundle: str | Path,
    hosts: Sequence[str] = (),
    *,
    folder: str | Path | None = None,
    root: str = DEFAULT_ROOT,
    trust: Sequence[str | Path] = (),
    site: str | Path | None = None,
    libraries: str | Path | None = None,
    service: bool = False,
    history: "Data | None" = None,
    reading: "ReadOptions | None" = None,
    asset: str | None = None,
    allow_downgrade: bool = False,
    allow_other_asset: bool = False,
    sudo: bool = False,
    python: str = "python3",
    ssh_config: str | Path | None = None,
    ssh_options: Sequence[str] = (),
    jobs: int = 8,
    timeout_s: float = 1800,
) -> list[HostOutcome]:
    """Installs a bundle and the runtime under `root` on each host. `folder` gets the installer too.

    `trust` names public keys for a device that trusts none yet. `history` primes the model. In `site`,
    `{host}` becomes each host's name. `asset` places a bundle that names none in a root of many assets.
    `libraries` is a folder of wheels for the site's protocols, in place of the packages installed here.
    A host that fails stops no other and raises nothing: look at each outcome.
    """
    _check_request(hosts, folder, root, service, jobs)
    files = _files(Path(bundle), [Path(key) for key in trust], history, reading)
    if site is not None:
        files[installer.SITE] = Path(site).read_bytes()
        if len(set(hosts)) > 1:
            _require_distinct(Path(site))
    if libraries or site:
        files |= wheel_libraries(Path(libraries)) if libraries else site_libraries(Path(site or ""))
    if service:
        files[installer.UNIT] = resources.files("edgethermo_targets").joinpath(installer.UNIT).read_bytes()
    options = ["--allow-downgrade"] * allow_downgrade + ["--allow-other-asset"] * allow_other_asset
    files[SCRIPT] = _script(python, root, options + [f"--asset={asset}"] * bool(asset)).encode()

    outcomes = [] if folder is None else [_write_folder(files, Path(folder))]
    ssh = ssh_command(ssh_config, ssh_options)
    receiver = _receiver(python, sudo)
    with ThreadPoolExecutor(jobs) as pool:
        unique = list(dict.fromkeys(hosts))
        sent = pool.map(
            lambda host: _send(host, [*ssh, host, receiver], _packed(files, host), timeout_s), unique
        )
        return [*outcomes, *(track(sent, "Deploying", len(unique)) if len(unique) > 1 else sent)]


def _check_request(
    hosts: Sequence[str], folder: str | Path | None, root: str, service: bool, jobs: int
) -> None:
    if isinstance(hosts, str) or (not hosts and folder is None):
        raise BadInput("Name one or more hosts, or a folder for a USB stick with --folder.")
    for host in hosts:
        require_host(host)
    if service and not re.fullmatch(r"(?!/home/|/root/|/tmp/|/var/tmp/)(/[\w.-]+)+", root, re.ASCII):
        raise BadInput(f"The service cannot use --root {root!r}. Give a plain path such as {DEFAULT_ROOT}.")
    if jobs < 1:
        raise BadInput("--jobs must be at least 1.")


def _require_distinct(site: Path) -> None:
    """Gateways with one topic would overwrite each other's alarms."""
    one, other = (read_toml(site, host=host) for host in ("one", "other"))
    for kind in every_protocol():
        keys = one.table(kind.tables[0])
        for key in kind.host_keys:
            if key in keys and keys.text(key) == other.table(kind.tables[0]).text(key):
                raise keys.error(
                    key, f"would be the same on every host. Put {HOST_FIELD} in it, for the host's name"
                )


def _packed(files: Mapping[str, bytes], host: str) -> bytes:
    name = host_name(host)
    site = {
        key: files[key].replace(HOST_FIELD.encode(), name.encode()) for key in files.keys() & {installer.SITE}
    }
    return write_archive({**files, **site})


def _files(
    path: Path, trust: Sequence[Path], history: "Data | None", reading: "ReadOptions | None"
) -> dict[str, bytes]:
    bundle = Bundle(path)
    if bundle.signature is None:
        raise CheckFailed(f"{path} has no signature, so no device would take it. Export it with --sign KEY.")
    if bundle.manifest.target.architecture == "cortex-m":
        raise BadInput(f"{path} is for a microcontroller. Build it into firmware with `export --sdk`.")
    files = {installer.BUNDLE: path.read_bytes(), installer.RUNTIME: build_zipapp()}
    if trust:
        files[installer.SIGNERS] = "".join(map(_signer_lines, trust)).encode()
        with tempfile.NamedTemporaryFile(buffering=0) as signers:
            signers.write(files[installer.SIGNERS])
            require_trusted(bundle, Path(signers.name), described="the keys given with --trust")
    if history is not None:
        files[installer.HISTORY] = _priming_rows(bundle.manifest, history, reading).encode()
    return files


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


def _priming_rows(manifest: Manifest, data: "Data", reading: "ReadOptions | None") -> str:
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


def _script(python: str, root: str, options: Sequence[str]) -> str:
    return (
        "#!/bin/sh\n"
        "# Checks and installs the bundle beside this script.\n"
        'here=$(dirname "$0")\n'
        "umask 022\n"
        f'exec {shlex.quote(python)} -I "$here/{installer.RUNTIME}" {shlex.quote(f"--root={root}")} '
        f'set-up "$here" {shlex.join(options)} "$@"\n'
    )


def _receiver(python: str, sudo: bool) -> str:
    """The remote command, which takes the installer on its standard input."""
    steps = (
        "here=$(mktemp -d)",
        "trap 'rm -rf \"$here\"' EXIT",
        'cat > "$here/installer.zip"',
        f'{shlex.quote(python)} -I -m zipfile -e "$here/installer.zip" "$here"',
        f'sh "$here/{SCRIPT}"',
    )
    return shlex.join([*(["sudo", "-n"] if sudo else []), "sh", "-c", " && ".join(steps)])


def _send(host: str, command: list[str], packed: bytes, timeout_s: float) -> HostOutcome:
    try:
        result = subprocess.run(command, input=packed, capture_output=True, timeout=timeout_s)
    except FileNotFoundError:
        raise BadInput("Deploying needs ssh. Install the OpenSSH client.") from None
    except subprocess.TimeoutExpired:
        return HostOutcome(
            host, False, f"No answer in {timeout_s:g} s. Check its status, or raise --timeout."
        )
    message = message_of(host, result.returncode, result.stderr if result.returncode else result.stdout)
    return HostOutcome(host, result.returncode == 0, message)


def _write_folder(files: Mapping[str, bytes], folder: Path) -> HostOutcome:
    with atomic_folder(folder, installer.RUNTIME) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
    # An earlier installer's keys, site or history would be installed along with this one.
    for name in {
        installer.SIGNERS,
        installer.HISTORY,
        installer.SITE,
        installer.UNIT,
        *(path.name for path in folder.glob(PATTERN)),
    } - files.keys():
        (folder / name).unlink(missing_ok=True)
    return HostOutcome(str(folder), True, f"Copy it to the gateway, and run `sudo sh {SCRIPT}` in it.")
