"""Weights as few bytes: small whole numbers, with one scale for each block of them."""

import math

import numpy as np

from sensegate_models.network import Floats

MODEL_BITS = 8
UPDATE_BITS = 4  # its rounding is unbiased, so it averages out over nodes and rounds
_BLOCK = 64
_SCALE = np.dtype("<f2")
_PARTS = 256  # of a step, for rounding by chance
_TOP = {bits: 2 ** (bits - 1) - 1 for bits in (MODEL_BITS, UPDATE_BITS)}
_CODE_PAIRS = np.column_stack(np.divmod(np.arange(256), 16)).astype(np.float32) - _TOP[UPDATE_BITS]


def pack(weights: Floats, bits: int, rng: np.random.Generator | None = None) -> bytes:
    """With `rng`, each number is rounded up or down by chance, and so is right on average."""
    top, blocks = _TOP[bits], np.zeros((-(-weights.size // _BLOCK), _BLOCK), np.float32)
    blocks.ravel()[: weights.size] = weights.ravel()
    largest = np.maximum.reduceat(np.abs(blocks).ravel(), np.arange(0, blocks.size, _BLOCK))
    # Rounded upwards, so that no number is more than `top` steps from zero.
    scales = (largest * 1.001 + 1e-7).astype(_SCALE)
    blocks *= (top * _PARTS / scales.astype(np.float32))[:, None]
    blocks += top * _PARTS + 0.5
    parts = blocks.ravel().astype(np.uint16)
    if rng is None:
        parts += _PARTS // 2
    else:
        parts += rng.bit_generator.random_raw(parts.size // 8).view(np.uint8)
    codes = (parts >> 8).astype(np.uint8)
    if bits == UPDATE_BITS:
        codes = codes[::2] * 16 + codes[1::2]
    return b"".join((scales.tobytes(), codes.tobytes()))


def unpack(data: bytes, bits: int, size: tuple[int, int]) -> Floats:
    """Raises ValueError unless the tensor is of this size, and finite."""
    count = size[0] * size[1]
    blocks = -(-count // _BLOCK)
    expected = blocks * (_SCALE.itemsize + _BLOCK * bits // 8)
    if len(data) != expected:
        raise ValueError(f"the tensor has {len(data)} bytes where its shape needs {expected}")
    scales = np.frombuffer(data, _SCALE, blocks).astype(np.float32)
    if not math.isfinite(np.add.reduce(scales)):
        raise ValueError("the tensor holds numbers that are not finite")
    codes = np.frombuffer(data, np.uint8, offset=blocks * _SCALE.itemsize)
    if bits == UPDATE_BITS:
        steps = _CODE_PAIRS.take(codes, axis=0).reshape(blocks, _BLOCK)
    else:
        steps = codes.reshape(blocks, _BLOCK).astype(np.float32)
        steps -= _TOP[bits]
    steps *= (scales / _TOP[bits])[:, None]
    return np.asarray(steps.ravel()[:count].reshape(size), np.float32)
