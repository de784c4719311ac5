"""A certificate authority for one run. Its key exists only in this process's memory."""

import secrets
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Longer than any run, and within the 398 days that some clients allow.
LIFETIME = timedelta(days=365)
CLOCK_SKEW = timedelta(days=1)

EVERY_ADDRESS = [x509.IPAddress(ip_network("0.0.0.0/0")), x509.IPAddress(ip_network("::/0"))]


class Authority:
    """An authority whose certificates are valid only for `names` and their subdomains."""

    def __init__(self, names: Sequence[str], scratch: Path) -> None:
        self._scratch = scratch
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"llmguard-proxy run {secrets.token_hex(4)}")
        self.pem = self._sign(
            self._name,
            self._key.public_key(),
            x509.BasicConstraints(ca=True, path_length=0),
            _key_usage(signs_certificates=True),
            _constraints(names),
        )

    def server_context(self, host: str) -> ssl.SSLContext:
        """Make a TLS context that presents a new certificate for `host`."""
        key, password = ec.generate_private_key(ec.SECP256R1()), secrets.token_hex(32).encode()
        certificate = self._sign(
            _name("llmguard-proxy interception"),
            key.public_key(),
            x509.BasicConstraints(ca=False, path_length=None),
            _key_usage(signs_certificates=False),
            x509.SubjectAlternativeName([_subject(host)]),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # `ssl` loads a key only from a file, so the host's key is encrypted for that moment.
        sealed = key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password)
        )
        file = self._scratch / "host.pem"
        try:
            file.write_bytes(certificate + sealed)
            context.load_cert_chain(file, password=password)
        finally:
            file.unlink(missing_ok=True)
        return context

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePublicKey, *critical: x509.ExtensionType
    ) -> bytes:
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - CLOCK_SKEW)
            .not_valid_after(now + LIFETIME)
        )
        for extension in (
            *critical,
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.SubjectKeyIdentifier.from_public_key(key),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=extension in critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _constraints(names: Sequence[str]) -> x509.NameConstraints:
    """Permit only these names. With no word on IP addresses, every one would be permitted."""
    permitted = [
        x509.IPAddress(ip_network(name.value)) if isinstance(name, x509.IPAddress) else name
        for name in map(_subject, names)
    ]
    has_address = any(isinstance(name, x509.IPAddress) for name in permitted)
    return x509.NameConstraints(permitted, None if has_address else EVERY_ADDRESS)


def _subject(host: str) -> x509.IPAddress | x509.DNSName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
