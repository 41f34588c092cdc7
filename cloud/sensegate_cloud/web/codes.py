"""Codes that an operator signs with their own key, and that the web port takes in its place."""

import secrets
import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Literal, NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from sensegate_cloud.server.callers import fingerprint_of
from sensegate_proto.keys import CURVE

Purpose = Literal["login", "metrics"]

LOGIN_SECONDS = 600
_CLAIM = struct.Struct(">33sQ8s")  # the public key, the time, and a serial number
_ECDSA = ec.ECDSA(hashes.SHA256())


class Code(NamedTuple):
    fingerprint: str
    made: int
    serial: str


def make_code(key: ec.EllipticCurvePrivateKey, purpose: Purpose, now: float) -> str:
    point = key.public_key().public_bytes(Encoding.X962, PublicFormat.CompressedPoint)
    claim = _CLAIM.pack(point, int(now), secrets.token_bytes(8))
    signature = key.sign(_to_sign(purpose, claim), _ECDSA)
    return urlsafe_b64encode(claim + signature).decode().rstrip("=")


def read_code(text: str, purpose: Purpose) -> Code | None:
    """None unless its own key has signed it for this purpose. Whose key that is, is not checked."""
    try:
        raw = urlsafe_b64decode(text + "==")
        point, made, serial = _CLAIM.unpack_from(raw)
        key = ec.EllipticCurvePublicKey.from_encoded_point(CURVE, point)
        key.verify(raw[_CLAIM.size :], _to_sign(purpose, raw[: _CLAIM.size]), _ECDSA)
    except (ValueError, struct.error, InvalidSignature):
        return None
    return Code(fingerprint_of(key), made, serial.hex())


def _to_sign(purpose: Purpose, claim: bytes) -> bytes:
    return f"SenseGate web {purpose}\0".encode() + claim
