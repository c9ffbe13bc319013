"""A private certificate authority, and the PEM files that it signs."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization


@dataclass(frozen=True)
class Identity:
    """The files of one certificate. `both` holds the key and then the certificate."""

    cert: Path
    key: Path
    both: Path


class Authority:
    """Signs the certificates of servers and clients."""

    def __init__(self, folder: Path) -> None:
        signer = trustme.CA()
        self._folder = folder
        self._key = signer.private_key_pem.bytes()
        self.ca = folder / "ca.crt"
        self.ca.write_bytes(signer.cert_pem.bytes())
        # The address alone, so that `localhost` serves as a wrong host name.
        self.server = self.issue("127.0.0.1")

    def issue(self, name: str) -> Identity:
        signer = trustme.CA.from_pem(self.ca.read_bytes(), self._key)
        leaf = signer.issue_cert(name, common_name=name)
        # Kafka reads PKCS #8 only.
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        cert = leaf.cert_chain_pems[0].bytes()
        # A folder of its own, because several test runs may ask for one name at once.
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        files = Identity(folder / f"{name}.crt", folder / f"{name}.key", folder / f"{name}.pem")
        files.cert.write_bytes(cert)
        files.key.write_bytes(key)
        files.both.write_bytes(key + cert)
        return files
