import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sensegate_models.federation import fedem
from sensegate_models.federation.aggregation import MAX_UPDATE_NORM, Update, average
from sensegate_models.federation.columns import agree, summarise
from sensegate_models.federation.mixture import (
    Mixture,
    Shape,
    checked_shape,
    pack,
    random_mixture,
    unpack,
)
from sensegate_models.runtimes import open_runtime


def problem(activation="relu"):
    rng = np.random.default_rng(0)
    shape = Shape(3, 5, 4, activation)
    mixture = Mixture(shape, rng.normal(size=(3, shape.weights_each)).astype("f4"))
    features = rng.normal(size=(200, 5)).astype("f4")
    return mixture, fedem.Examples(features, (features[:, 0] > 0).astype("f4"))


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_the_em_gradient_is_autograds_gradient_of_the_mixture_likelihood(activation):
    mixture, examples = problem(activation)
    shares = np.array([0.2, 0.3, 0.5], "f4")
    weights = torch.tensor(mixture.weights, requires_grad=True)
    features, labels = map(torch.tensor, examples)
    losses = []
    for row in weights:
        first, first_bias, second, second_bias = row.split([20, 4, 4, 1])
        hidden = getattr(torch, activation)(features @ first.view(5, 4) + first_bias)
        losses.append(
            torch.nn.functional.binary_cross_entropy_with_logits(
                hidden @ second + second_bias, labels, reduction="none"
            )
        )
    (-(torch.tensor(shares).log() - torch.stack(losses, 1)).logsumexp(1).mean()).backward()

    row_weights = fedem.responsibilities(fedem.losses(mixture, examples), shares)
    ours = fedem.gradient(mixture, examples, row_weights)
    np.testing.assert_allclose(ours, weights.grad.numpy(), atol=1e-5)


@pytest.mark.parametrize("runtime", ["onnx", "numpy"])
def test_the_fused_network_gives_each_components_logit(runtime):
    mixture, (features, _) = problem()
    apart = np.hstack([network.logits(features) for network in mixture.networks()])
    fused = open_runtime(runtime).load(mixture.fused())(features)
    np.testing.assert_allclose(fused, apart, atol=1e-4)


def test_nodes_that_label_in_opposite_ways_each_get_their_own_component():
    rng = np.random.default_rng(0)
    _, examples = problem()
    nodes = [examples, examples._replace(labels=1 - examples.labels)]
    mixture = random_mixture(5, rng)
    shares = [fedem.even_shares(mixture)] * 2
    for _ in range(15):
        shares = [fedem.personalise(mixture, *each)[0] for each in zip(shares, nodes, strict=True)]
        pairs = list(zip(shares, nodes, strict=True))
        updates = [Update(fedem.local_update(mixture, *each, 1, rng), 1) for each in pairs]
        mixture = mixture.moved(average(updates))
    assert all(fedem.confusion(mixture, *each).accuracy > 0.95 for each in pairs)


def test_updates_are_clipped_and_weighted_by_rows():
    mean = average([Update(np.full((1, 1), 1e4, "f4"), 1), Update(np.zeros((1, 1), "f4"), 3)])
    assert mean.item() == pytest.approx(MAX_UPDATE_NORM / 4)


def test_tensors_are_checked():
    mixture, _ = problem()
    data = pack(mixture.weights)
    np.testing.assert_allclose(unpack(data, mixture.shape), mixture.weights, atol=2e-3)
    with pytest.raises(ValueError, match="bytes"):
        unpack(data[:-2], mixture.shape)
    with pytest.raises(ValueError, match="finite"):
        unpack(pack(mixture.weights * np.nan), mixture.shape)
    for shape in [(0, 1, 1, "relu"), (2, 10**6, 32, "relu"), (2, 3, 4, "tanh")]:
        with pytest.raises(ValueError, match="model"):
            checked_shape(*shape)


cells = st.none() | st.floats() | st.integers(-(2**63), 2**63) | st.booleans() | st.text(max_size=4)
tables = st.lists(st.dictionaries(st.sampled_from("abcd"), cells), max_size=12)


@given(tables, tables)
def test_summaries_give_the_encoding_of_the_pooled_rows(here, there):
    federated, pooled = agree(summarise(here) + summarise(there)), agree(summarise(here + there))
    assert federated.text == pooled.text
    for ours, theirs in zip(federated.numeric, pooled.numeric, strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)
    features = federated.encode(here)
    assert features.shape == (len(here), federated.width)
    assert np.isfinite(features).all()


def test_cells_mean_the_same_however_they_are_spelled():
    encoding = agree(summarise([{"n": 1, "t": "tcp"}, {"n": 1e18, "t": "udp"}]))
    rows = encoding.encode([{"n": 7, "t": "tcp"}, {"n": " 7.0", "t": "TCP "}, {"n": 7, "t": "new"}])
    assert (rows[0] == rows[1]).all()
    assert (rows[0] != rows[2]).any()
