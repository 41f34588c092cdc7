"""Weights as few bytes: small whole numbers, with one scale for each block of them."""

import numpy as np

from sensegate_models.network import Floats

MODEL_BITS = 8
UPDATE_BITS = 4  # its rounding is unbiased, so it averages out over nodes and rounds
_BLOCK = 64
_SCALE = np.dtype("<f2")


def pack(weights: Floats, bits: int, rng: np.random.Generator | None = None) -> bytes:
    """With `rng`, each number is rounded up or down by chance, and so is right on average."""
    padding = np.zeros(-weights.size % _BLOCK, weights.dtype)
    blocks = np.concatenate([weights.ravel(), padding]).reshape(-1, _BLOCK)
    top = 2 ** (bits - 1) - 1
    scales = np.abs(blocks).max(axis=1, keepdims=True).astype(_SCALE)
    steps = blocks * (top / np.maximum(scales.astype(np.float32), 1e-12))
    steps += 0.5 if rng is None else rng.random(blocks.shape, np.float32)
    codes = (np.floor(steps).clip(-top, top) + top).astype(np.uint8).ravel()
    if bits == UPDATE_BITS:
        codes = codes[::2] << 4 | codes[1::2]
    return b"".join((scales.tobytes(), codes.tobytes()))


def unpack(data: bytes, bits: int, size: tuple[int, int]) -> Floats:
    """Raises ValueError unless the tensor is of this size, and finite."""
    count = size[0] * size[1]
    blocks = -(-count // _BLOCK)
    expected = blocks * (_SCALE.itemsize + _BLOCK * bits // 8)
    if len(data) != expected:
        raise ValueError(f"the tensor has {len(data)} bytes where its shape needs {expected}")
    scales = np.frombuffer(data, _SCALE, blocks).astype(np.float32)
    if not np.isfinite(scales).all():
        raise ValueError("the tensor holds numbers that are not finite")
    codes = np.frombuffer(data, np.uint8, offset=blocks * _SCALE.itemsize)
    if bits == UPDATE_BITS:
        codes = np.column_stack([codes >> 4, codes & 15])
    top = 2 ** (bits - 1) - 1
    weights = (codes.reshape(blocks, _BLOCK).astype(np.float32) - top) * (scales[:, None] / top)
    return np.asarray(weights.ravel()[:count].reshape(size), np.float32)
