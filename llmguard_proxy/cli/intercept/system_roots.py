"""The roots that macOS and Windows keep in stores of their own, where OpenSSL does not look.

A program that is given SSL_CERT_FILE stops asking the system, so they have to be in that file.
"""

import re
import ssl
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

SECURITY = "/usr/bin/security"
CERTIFICATE = re.compile(
    rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----[A-Za-z0-9+/=\s]+-----END \1-----"
)


def system_roots() -> list[bytes]:
    """Give the roots in Windows' stores, or those that were added to macOS' keychains, in PEM."""
    if sys.platform == "win32":
        stored = ssl.create_default_context().get_ca_certs(binary_form=True)
        return [ssl.DER_cert_to_PEM_cert(each).strip().encode() for each in stored]
    if sys.platform == "darwin":
        listed = subprocess.run([SECURITY, "find-certificate", "-a", "-p"], capture_output=True)
        return [found[0] for found in CERTIFICATE.finditer(listed.stdout) if _is_trusted(found[0])]
    return []


def _is_trusted(certificate: bytes) -> bool:
    """Ask macOS, with no network, since a keychain also holds certificates that it distrusts."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "root.pem")
        file.write_bytes(certificate)
        check = [SECURITY, "verify-cert", "-p", "ssl", "-l", "-L", "-c", str(file)]
        return subprocess.run(check, capture_output=True).returncode == 0
