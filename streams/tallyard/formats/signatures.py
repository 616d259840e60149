"""Ed25519 signatures of a record's hash, which seals every round of its pool before it."""

from base64 import b64decode, b64encode
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec.structs import force_setattr

from tallyard.errors import TallyardError
from tallyard.formats.text import read_text
from tallyard.model.record import Record

_UNUSABLE = (ValueError, TypeError, UnsupportedAlgorithm)


class PublicKey:
    def __init__(self, key: Ed25519PublicKey) -> None:
        self._key, self.name = key, key.public_bytes_raw()[:8].hex()

    def has_signed(self, record: Record) -> bool:
        try:
            self._key.verify(b64decode(record.signature or "", validate=True), _message(record))
        except (InvalidSignature, ValueError):
            return False
        return True


class SigningKey:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key, self.public = key, PublicKey(key.public_key())

    def sign(self, record: Record) -> None:
        force_setattr(record, "signed_by", self.public.name)
        force_setattr(record, "signature", b64encode(self._key.sign(_message(record))).decode())


def _message(record: Record) -> bytes:
    return f"tallyard head {record.hash}".encode()


def read_signing_key(path: Path) -> SigningKey:
    try:
        key = serialization.load_pem_private_key(read_text(path).encode(), None)
    except _UNUSABLE:
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise TallyardError(
            f"{path} is not an unencrypted Ed25519 private key in PEM; "
            "make one with `openssl genpkey -algorithm ed25519`"
        )
    return SigningKey(key)


def read_public_key(path: Path) -> PublicKey:
    try:
        key = serialization.load_pem_public_key(read_text(path).encode())
    except _UNUSABLE:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise TallyardError(
            f"{path} is not an Ed25519 public key in PEM; "
            "`openssl pkey -pubout` prints that of a private key"
        )
    return PublicKey(key)
