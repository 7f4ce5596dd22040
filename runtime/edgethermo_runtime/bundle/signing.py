"""Signs and verifies a manifest with OpenSSH, as git does a commit."""

import io
import signal
import subprocess
import tempfile
import zipfile
from pathlib import Path

from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.archive import write_archive
from edgethermo_runtime.bundle.manifest import MANIFEST, SIGNATURE
from edgethermo_runtime.errors import BadInput, CheckFailed

NAMESPACE = "edgethermo"


def sign(bundle: bytes, key: Path) -> bytes:
    """The bundle with the signature of its manifest."""
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return write_archive(members | {SIGNATURE: signature_of(members[MANIFEST], key)})


def signature_of(message: bytes, key: Path) -> bytes:
    """By an OpenSSH private key, or by the public half of one that ssh-agent holds."""
    if not key.is_file():
        raise BadInput(f"There is no key file {key}. `ssh-keygen -t ed25519 -f {key}` makes one.")
    signed = _ssh_keygen("sign", "-n", NAMESPACE, "-f", key, message=message)
    if signed.returncode:
        raise BadInput(f"Cannot sign with {key} ({_complaint(signed)}). Give an OpenSSH private key.")
    return signed.stdout


def require_trusted(bundle: Bundle, allowed_signers: Path, described: str | None = None) -> str:
    """The principal in `allowed_signers` who signed the bundle. Raises CheckFailed if there is none."""
    if bundle.signature is None:
        raise CheckFailed(f"{bundle.label} has no signature. Export it with --sign KEY.")
    return signer_of(bundle.manifest_bytes, bundle.signature, allowed_signers, bundle.label, described)


def signer_of(
    message: bytes, signed: bytes, allowed_signers: Path, label: str, described: str | None = None
) -> str:
    with tempfile.NamedTemporaryFile() as signature:
        signature.write(signed)
        signature.flush()
        files = ("-f", allowed_signers, "-s", signature.name)
        search = _ssh_keygen("find-principals", *files)
        principals = search.stdout.decode(errors="replace").splitlines()
        if search.returncode < 0 or b"usage:" in search.stderr:
            fault = (
                f"crashed ({signal.strsignal(-search.returncode)})" if search.returncode < 0 else "is too old"
            )
            raise BadInput(
                f"Cannot check the signature of {label}: this machine's ssh-keygen {fault}. "
                "Install OpenSSH 8.2 or later, but not 8.7, whose find-principals crashes."
            )
        if not principals:
            raise CheckFailed(
                f"The signature of {label} is by an unknown key, which is not in "
                f"{described or allowed_signers}. Sign it with a trusted key, or add the signer's there."
            )
        for principal in principals:
            verdict = _ssh_keygen("verify", "-n", NAMESPACE, "-I", principal, *files, message=message)
            if verdict.returncode == 0:
                return principal
    raise CheckFailed(
        f"The signature of {label} is not valid ({_complaint(verdict)}). "
        "It may have been altered: make and sign it again."
    )


def _ssh_keygen(*arguments: str | Path, message: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
    try:
        return subprocess.run(["ssh-keygen", "-Y", *arguments], input=message, capture_output=True)
    except FileNotFoundError:
        raise BadInput("Signatures need ssh-keygen. Install the OpenSSH client, 8.2 or later.") from None


def _complaint(result: "subprocess.CompletedProcess[bytes]") -> str:
    return result.stderr.decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
