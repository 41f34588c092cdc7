import numpy as np
import pytest
import torch

from sensegate_models.errors import UserError
from sensegate_models.network import Network
from sensegate_models.runtimes import RUNTIMES, open_runtime


@pytest.mark.parametrize("name", RUNTIMES)
@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
@pytest.mark.parametrize("batch", [1, 100])
def test_every_runtime_agrees_with_torch(name, activation, batch):
    chance = np.random.default_rng(0)
    shapes = [(batch, 7), (7, 5), (5,), (5, 3), (3,)]
    rows, *weights = arrays = [chance.normal(size=shape).astype(np.float32) for shape in shapes]
    x, w0, b0, w1, b1 = map(torch.from_numpy, arrays)
    expected = getattr(torch, activation)(x @ w0 + b0) @ w1 + b1
    forward = open_runtime(name).load(Network(*weights, activation))
    np.testing.assert_allclose(forward(rows), expected.numpy(), atol=1e-4)


def test_onnx_is_the_default():
    assert open_runtime() is open_runtime("onnx")


def test_an_unknown_runtime_lists_the_choices():
    with pytest.raises(UserError, match="onnx"):
        open_runtime("cuda")
