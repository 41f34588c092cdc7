"""FedEM's gradients, Adam and the privacy accounting, checked against torch where they can be."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sensegate_models.federation import differential_privacy, fedem
from sensegate_models.federation.adam import AdamConfig, minimise
from sensegate_models.federation.mixture import Mixture, MixtureShape
from sensegate_models.runtimes import open_runtime

PERSONAL = fedem.Personalisation(np.array([0.2, 0.3, 0.5], "f4"), 0.7)


def problem(activation="relu"):
    rng = np.random.default_rng(0)
    shape = MixtureShape(3, 5, 4, activation)
    mixture = Mixture(shape, rng.normal(0, 0.6, shape.size).astype("f4"))
    features = rng.normal(size=(200, 5)).astype("f4")
    return mixture, fedem.Examples(features, (features[:, 0] > 0).astype("f4"))


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_the_em_gradient_is_autograds_gradient_of_the_mixture_likelihood(activation):
    mixture, examples = problem(activation)
    weights = torch.tensor(mixture.weights, requires_grad=True)
    features, labels = map(torch.tensor, examples)
    losses = []
    for row in weights:
        first, first_bias, second, second_bias = row.split([20, 4, 4, 1])
        hidden = getattr(torch, activation)(features @ first.view(5, 4) + first_bias)
        logits = hidden @ second + second_bias + PERSONAL.logit_offset
        losses.append(
            torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        )
    (
        -(torch.tensor(PERSONAL.mixture_weights).log() - torch.stack(losses, 1)).logsumexp(1).sum()
    ).backward()
    ours = fedem.gradient(mixture, PERSONAL, examples)
    np.testing.assert_allclose(ours, weights.grad.numpy(), atol=1e-3)


def test_mixture_weights_find_the_component_that_made_the_labels():
    mixture, (features, _) = problem()
    labels = (mixture.logits(features)[1] > 0).astype("f4")
    personal, _ = fedem.personalise(mixture, fedem.Examples(features, labels), None)
    assert (
        personal.mixture_weights.argmax() == 1
        and personal.mixture_weights.sum() == pytest.approx(1)
    )


def test_rows_of_one_label_favour_no_component():
    """Or a site that has seen no attack would pick the component that reports fewest."""
    mixture, (features, labels) = problem()
    start = np.array([0.98, 0.01, 0.01], "f4")
    personal, _ = fedem.personalise(mixture, fedem.Examples(features, 0 * labels), 0.4, start)
    assert personal.mixture_weights == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize("runtime", ["onnx", "numpy"])
def test_the_fused_network_gives_each_components_logits(runtime):
    mixture, (features, _) = problem()
    forward = open_runtime(runtime).load(mixture.fused())
    np.testing.assert_allclose(forward(features).T, mixture.logits(features), atol=1e-5)


def test_a_rows_part_in_a_private_gradient_is_bounded():
    mixture, (features, labels) = problem()
    for at in range(50):
        row = fedem.Examples(features[at : at + 1] * 20, labels[at : at + 1])
        whole = np.linalg.norm(fedem.gradient(mixture, PERSONAL, row))
        bounded = np.linalg.norm(fedem.gradient(mixture, PERSONAL, row, max_grad_norm=1))
        assert bounded == pytest.approx(min(whole, 1), rel=1e-3, abs=1e-6)


@given(st.floats(0.01, 100), st.integers(1, 1000))
def test_a_budgets_updates_add_up_to_its_epsilon(epsilon, updates):
    spent = differential_privacy.PrivacyBudget(epsilon, updates).rho_per_update * updates
    assert differential_privacy.epsilon_from_rho(spent) == pytest.approx(epsilon)


def test_adam_matches_torch():
    mixture, examples = problem()
    config = AdamConfig(learning_rate=0.01, beta1=0.8, beta2=0.95, eps=1e-8)
    weights = torch.tensor(mixture.weights, requires_grad=True)
    optimiser = torch.optim.Adam([weights], 0.01, betas=(0.8, 0.95), eps=1e-8)
    for _ in range(10):
        trained = Mixture(mixture.shape, weights.detach().numpy())
        weights.grad = torch.tensor(fedem.gradient(trained, PERSONAL, examples))
        optimiser.step()
    delta = minimise(mixture, lambda at: fedem.gradient(at, PERSONAL, examples), config, 10, 1)
    np.testing.assert_allclose(mixture.weights + delta, weights.detach().numpy(), atol=1e-4)
