"""Pairwise masks, which hide each gateway's numbers and cancel in the sum of its cohort.

A cohort is a fixed group of gateways. Each pair of them agrees a secret by X25519, derives a key
for each message by HKDF-SHA256, and expands it with ChaCha20. One of the pair adds that stream to
its numbers, and the other subtracts it. This is the secure aggregation of Bonawitz et al.,
"Practical Secure Aggregation for Privacy-Preserving Machine Learning", CCS 2017, without its secret
shares: if a member is missing, there is no sum.

The same secrets give a private set intersection, for names, which cannot be summed.
"""

import hashlib
import hmac
import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sensegate_models.federation.cohort_sums import Summand

MAX_ITEM_BYTES = 255
_SHARE_BYTES = 16
_TAG_BYTES = 8
_MIN_SET_SIZE = 32  # a set is padded to a power of two, which hides its exact size


class SealedSet(NamedTuple):
    """One member's part of a set intersection.

    Attributes:
        boxes: From the first member: each item, encrypted under a share from every other.
        shares: From each other member: its share of the key of each item that it holds.
    """

    boxes: Sequence[bytes] = ()
    shares: Sequence[bytes] = ()


class KeyPair:
    """A gateway's X25519 key for one purpose, which is derived from its stored secret."""

    def __init__(self, secret: bytes, purpose: str) -> None:
        self._key = X25519PrivateKey.from_private_bytes(_derive(secret, purpose.encode()))
        self.public = self._key.public_key().public_bytes_raw()

    def agree(self, other: bytes) -> bytes:
        """The secret shared with the holder of a public key. Raises ValueError if it is invalid."""
        return self._key.exchange(X25519PublicKey.from_public_bytes(other))


class PairwiseMasks:
    """One member's masks, for as long as no member of its cohort restarts.

    Args:
        nonces: Each member's fresh random bytes, by public key. They enter every key, so that no
            mask is repeated after a crash, and nothing need be stored.
    """

    def __init__(self, own: KeyPair, nonces: Mapping[bytes, bytes]) -> None:
        self.members = len(nonces)
        self._own, self._first = own.public, min(nonces)
        cohort = b"".join(key + hashlib.sha256(nonces[key]).digest() for key in sorted(nonces))
        self._secrets = {
            key: _derive(own.agree(key), cohort) for key in sorted(nonces) if key != own.public
        }
        self._last_sequence = 0

    def mask(self, summand: Summand, sequence: int, context: bytes) -> bytes:
        """The bytes to send. Raises ValueError unless `sequence` is above every earlier one.

        Args:
            context: Names the run, the round, the model and the step.
        """
        if sequence <= self._last_sequence:
            raise ValueError("the cloud asked for a mask that has been used")
        self._last_sequence = sequence
        figures, levels = summand.figures.copy(), summand.levels.copy()
        for key, secret in self._secrets.items():
            stream_key = _derive(secret, b"mask %d " % sequence + context)
            stream = _encrypt(stream_key, bytes(figures.nbytes + levels.nbytes))
            masks = Summand.from_bytes(stream, len(figures), len(levels))
            combine = np.add if self._own < key else np.subtract  # integers wrap around
            combine(figures, masks.figures, out=figures)
            combine(levels, masks.levels, out=levels)
        return Summand(figures, levels).to_bytes()

    def seal(self, items: Collection[bytes]) -> SealedSet:
        """Offer a set, of which `intersection` can read only the items that all members offer."""
        items = [item for item in items if len(item) <= MAX_ITEM_BYTES]
        size = max(_MIN_SET_SIZE, 1 << (len(items) - 1).bit_length())
        items += [secrets.token_bytes(_SHARE_BYTES) for _ in range(size - len(items))]
        if self._own != self._first:
            return SealedSet(shares=sorted(self._share(self._first, item) for item in items))
        width = -(-max(map(len, items)) // 32) * 32  # the same for all, to hide their lengths
        boxes = []
        for item in items:
            shares = [self._share(key, item) for key in self._secrets]
            padded = bytes([len(item)]) + item.ljust(width, b"\0")
            boxes.append(b"".join(map(_tag, shares)) + _encrypt(_box_key(shares), padded))
        return SealedSet(boxes=sorted(boxes))

    def _share(self, other: bytes, item: bytes) -> bytes:
        return hmac.digest(self._secrets[other], b"item " + item, "sha256")[:_SHARE_BYTES]


def intersection(parts: Sequence[SealedSet]) -> set[bytes]:
    """The items that every member of a cohort has offered."""
    by_tag = {_tag(share): share for part in parts for share in part.shares}
    start, items = _TAG_BYTES * (len(parts) - 1), set()
    for box in (box for part in parts for box in part.boxes if len(box) > start):
        tags = [box[at : at + _TAG_BYTES] for at in range(0, start, _TAG_BYTES)]
        if all(tag in by_tag for tag in tags):
            padded = _encrypt(_box_key([by_tag[tag] for tag in tags]), box[start:])
            items.add(padded[1 : 1 + padded[0]])
    return items


def _derive(secret: bytes, info: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt=b"sensegate masking", info=info).derive(secret)


def _encrypt(key: bytes, data: bytes) -> bytes:
    """Also decrypts. Each key is used for one message, so ChaCha20's nonce can be zero."""
    return Cipher(ChaCha20(key, bytes(16)), mode=None).encryptor().update(data)


def _tag(share: bytes) -> bytes:
    return hashlib.sha256(b"tag " + share).digest()[:_TAG_BYTES]


def _box_key(shares: Sequence[bytes]) -> bytes:
    return _derive(b"".join(shares), b"box")
