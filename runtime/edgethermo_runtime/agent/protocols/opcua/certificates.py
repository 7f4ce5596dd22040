"""Certificates and keys, in PEM or DER."""

from pathlib import Path

from asyncua.crypto.uacrypto import CertProperties, der_from_x509, load_certificate, load_private_key
from cryptography import x509

from edgethermo_runtime.agent.protocols.opcua.settings import Endpoint
from edgethermo_runtime.errors import BadInput


def content(path: Path) -> CertProperties:
    stored = path.read_bytes()
    return CertProperties(stored, "pem" if b"-----BEGIN" in stored else "der")


async def application_uri(endpoint: Endpoint) -> str:
    """Peers hold an application to its certificate's URI. Raises BadInput unless that and the key will do."""
    assert endpoint.cert_file and endpoint.key_file  # noqa: PT018
    certificate, key = content(endpoint.cert_file), content(endpoint.key_file)
    try:
        loaded = await load_certificate(certificate.path_or_content, certificate.extension)
        private = await load_private_key(key.path_or_content, None, key.extension)
        if private.public_key() != loaded.public_key():
            raise ValueError
        names = loaded.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return str(names.get_values_for_type(x509.UniformResourceIdentifier)[0])
    except (ValueError, TypeError, IndexError, x509.ExtensionNotFound):
        raise BadInput(
            f"{endpoint.table}.cert_file and key_file must hold an RSA certificate with a URI among its "
            "alternative names, and its unencrypted key."
        ) from None


async def trusted_clients(endpoint: Endpoint) -> set[bytes]:
    """Their certificates in DER, as a channel gives them."""
    trusted = set()
    for file in endpoint.trusted_clients:
        try:
            stored = content(file)
            trusted.add(der_from_x509(await load_certificate(stored.path_or_content, stored.extension)))
        except ValueError:
            raise BadInput(f"{endpoint.table}.trusted_clients: {file} is not a certificate.") from None
    return trusted
