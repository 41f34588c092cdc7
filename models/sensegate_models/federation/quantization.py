"""Block-wise quantization, which makes models and updates small enough to send often.

Weights are cut into blocks of 64. The bytes are a float16 scale for each block (its largest
magnitude), and then an unsigned integer of 8 or 4 bits for each weight. Gateways and clouds of
different versions exchange and store this format, so it must not change.
"""

import math

import numpy as np

from sensegate_models.network import Floats

MODEL_BITS = 8
UPDATE_BITS = 4  # with stochastic rounding, whose error averages out over nodes and rounds
_BLOCK_SIZE = 64
_SCALE_TYPE = np.dtype("<f2")
_FIXED_POINT_ONE = 256  # levels have 8 fractional bits until they are rounded
# Levels run from minus this to plus this, and are stored with it added.
_MAX_LEVEL = {bits: 2 ** (bits - 1) - 1 for bits in (MODEL_BITS, UPDATE_BITS)}
# The two 4-bit levels that each value of a byte stands for.
_LEVELS_OF_BYTE = np.column_stack(np.divmod(np.arange(256), 16)).astype(np.float32)
_LEVELS_OF_BYTE -= _MAX_LEVEL[UPDATE_BITS]


def quantize(weights: Floats, bits: int, rng: np.random.Generator | None = None) -> bytes:
    """Encode weights in `MODEL_BITS` or `UPDATE_BITS` each.

    Args:
        rng: If given, rounding is stochastic, and so unbiased. Otherwise it is to the nearest.
    """
    max_level = _MAX_LEVEL[bits]
    blocks = np.zeros((math.ceil(weights.size / _BLOCK_SIZE), _BLOCK_SIZE), np.float32)
    blocks.ravel()[: weights.size] = weights.ravel()
    largest = np.maximum.reduceat(np.abs(blocks).ravel(), np.arange(0, blocks.size, _BLOCK_SIZE))
    # The margin keeps a scale above its block's largest weight after rounding to float16.
    scales = (largest * 1.001 + 1e-7).astype(_SCALE_TYPE)
    blocks *= (max_level * _FIXED_POINT_ONE / scales.astype(np.float32))[:, None]
    blocks += max_level * _FIXED_POINT_ONE + 0.5
    fixed_point = blocks.ravel().astype(np.uint16)
    if rng is None:
        fixed_point += _FIXED_POINT_ONE // 2
    else:
        fixed_point += rng.bit_generator.random_raw(fixed_point.size // 8).view(np.uint8)
    codes = (fixed_point >> 8).astype(np.uint8)
    if bits == UPDATE_BITS:
        codes = codes[::2] * 16 + codes[1::2]
    return b"".join((scales.tobytes(), codes.tobytes()))


def dequantize(data: bytes, bits: int, size: tuple[int, int]) -> Floats:
    """Decode an array of the shape `size`. Raises ValueError unless it fits and is finite."""
    count = size[0] * size[1]
    blocks = math.ceil(count / _BLOCK_SIZE)
    expected = blocks * (_SCALE_TYPE.itemsize + _BLOCK_SIZE * bits // 8)
    if len(data) != expected:
        raise ValueError(f"the tensor has {len(data)} bytes where its shape needs {expected}")
    scales = np.frombuffer(data, _SCALE_TYPE, blocks).astype(np.float32)
    if not math.isfinite(np.add.reduce(scales)):
        raise ValueError("the tensor holds numbers that are not finite")
    codes = np.frombuffer(data, np.uint8, offset=blocks * _SCALE_TYPE.itemsize)
    if bits == UPDATE_BITS:
        levels = _LEVELS_OF_BYTE.take(codes, axis=0).reshape(blocks, _BLOCK_SIZE)
    else:
        levels = codes.reshape(blocks, _BLOCK_SIZE).astype(np.float32)
        levels -= _MAX_LEVEL[bits]
    levels *= (scales / _MAX_LEVEL[bits])[:, None]
    return np.asarray(levels.ravel()[:count].reshape(size), np.float32)
