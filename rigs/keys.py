"""A new pair of signing keys, in files."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)


def new_keys(directory, name="key"):
    """The paths of the private and the public one."""
    key, private, public = (
        Ed25519PrivateKey.generate(),
        directory / f"{name}.pem",
        directory / f"{name}.pub",
    )
    private.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    public.write_bytes(
        key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    return private, public
