"""A private certificate authority, and the PEM files that it signs."""

from dataclasses import dataclass
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization


@dataclass(frozen=True)
class Identity:
    cert: Path
    key: Path
    both: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        self._folder, self._ca = folder, trustme.CA()
        self.ca = folder / "ca.crt"
        self.ca.write_bytes(self._ca.cert_pem.bytes())
        # The address alone, so that `localhost` serves as a wrong host name.
        self.server = self.issue("127.0.0.1")

    def issue(self, name: str) -> Identity:
        leaf = self._ca.issue_cert(name, common_name=name)
        # Kafka reads PKCS #8 only.
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        cert = leaf.cert_chain_pems[0].bytes()
        files = Identity(*(self._folder / f"{name}.{suffix}" for suffix in ("crt", "key", "pem")))
        files.cert.write_bytes(cert)
        files.key.write_bytes(key)
        files.both.write_bytes(key + cert)
        return files
