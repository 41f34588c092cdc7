"""Runs the sensor-fault networks for one site, and fine-tunes them on that site's own examples.

The pretrained networks each give the log-odds (logit) that a two-hour window of a sensor's readings
is faulty. The *recurrent network* gives the main score, and never changes. The
site calibrates that score by fine-tuning a copy of the smaller *window network*, a perceptron:

    score = recurrent logit + blend of window logits - pretrained window logit

The blend is of the site's copy and the shared window network, which is the fleet's federated one if
there is one, and else the pretrained one. Feature arrays are windows x features.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sensegate_models.federation.fedem import Examples, local_update, uniform_mixture_weights
from sensegate_models.federation.mixture import Mixture, MixtureShape
from sensegate_models.network import Floats, Network, sigmoid
from sensegate_models.runtimes import Runtime
from sensegate_models.sensor_trust.feature_names import WINDOW_FEATURES
from sensegate_models.sensor_trust.networks import TrustNetworks, load_networks, load_noise_network
from sensegate_models.sensor_trust.state import Mask, Records, Rows

PredictProba = Callable[[Floats], Floats]
"""From rows of window features to each row's probability of a fault."""

# One training example, with the stream's row and the number of the window that it came from.
EXAMPLE = np.dtype(
    [("features", "f2", len(WINDOW_FEATURES)), ("faulty", "?"), ("row", "i4"), ("window", "i4")]
)


@dataclass(frozen=True)
class FineTuningConfig:
    """The hyperparameters of on-site training."""

    learning_rate_scale: float = 0.1
    """Multiplies the learning rate of federated training, whose optimiser is used."""
    samples_per_step: int = 512
    """Synthetic examples drawn for each step, with a quarter as many of the operator's."""
    weight_retention: float = 0.97
    """Weight decay towards the pretrained weights: the share of the change that each step keeps."""
    buffer_size: int = 4096
    """The newest synthetic examples that are kept."""
    operator_buffer_size: int = 512
    """The newest examples labelled by the operator that are kept."""
    max_blend_weight: float = 0.5
    """The site's weight in the blend, reached when its buffer is full."""
    max_logit: float = 4.0
    """Logits are clipped to this before blending, so two confident networks count as agreeing."""


def make_examples(features: Floats, faulty: Mask, rows: Rows, window: int) -> Records:
    """Pack labelled feature rows as `EXAMPLE` records. `rows` says which stream each is from."""
    examples = np.empty(len(rows), EXAMPLE)
    examples["features"], examples["faulty"] = features, faulty
    examples["row"], examples["window"] = rows, window
    return examples


class SiteModel:
    """Runs the trust networks, keeps the site's training examples, and trains on them.

    `runtime` runs the networks. `networks` replaces the bundled ones, when they are retrained.
    """

    config = FineTuningConfig()

    def __init__(self, runtime: Runtime, networks: TrustNetworks | None = None) -> None:
        networks = networks or load_networks()
        self._runtime = runtime
        self._run_window = runtime.load_model(networks.window)
        self._run_recurrent = runtime.load_model(networks.recurrent)
        self._run_noise = runtime.load_model(load_noise_network())
        self._pretrained = _as_mixture(networks.window.network)
        self._fleet_model: PredictProba | None = None
        self.weight_change = np.zeros_like(self._pretrained.weights)  # from on-site training
        self.examples = np.empty(0, EXAMPLE)  # its windows, as they were and with synthetic faults
        self.operator_examples = np.empty(0, EXAMPLE)

    @property
    def own_weight(self) -> float:
        """The weight of the site's fine-tuned network in the blend. The shared one has the rest."""
        filled = 1 if len(self.operator_examples) else len(self.examples) / self.config.buffer_size
        return self.config.max_blend_weight * filled

    def use_fleet_model(self, predict_proba: PredictProba | None) -> None:
        """Blend with this model in place of the pretrained window network, or with None undo it."""
        self._fleet_model = predict_proba

    def bundled_logits(self, window_features: Floats) -> Floats:
        """The pretrained window network's log-odds of a fault."""
        return self._run_window(window_features)[0]

    def recurrent_step(self, all_features: Floats, hidden_state: Floats) -> list[Floats]:
        """The log-odds of a fault, the probability of each type of fault, and the next state."""
        return self._run_recurrent(all_features, hidden_state)

    def noise_logits(self, features: Floats) -> Floats:
        """The noise network's log-odds of spikes or noise."""
        return self._run_noise(features)[0]

    def logit_correction(self, window_features: Floats, bundled_logits: Floats) -> Floats:
        """What training on site and in the fleet adds to the pretrained log-odds."""
        limit = self.config.max_logit
        shared = bundled = np.clip(bundled_logits, -limit, limit)
        if self._fleet_model:
            shared = clipped_logits(self._fleet_model(window_features).ravel())
        fine_tuned = self._pretrained.plus(self.weight_change).networks()[0]
        own = np.clip(self._runtime.load(fine_tuned)(window_features).ravel(), -limit, limit)
        blend = shared + self.own_weight * (own - shared)
        return np.asarray(blend - bundled, np.float32)

    def add_examples(self, new: Records) -> None:
        """Keep these normal and synthetic examples. The oldest go when the buffer is full."""
        self.examples = np.concatenate([self.examples, new])[-self.config.buffer_size :]

    def add_operator_examples(self, new: Records) -> None:
        """Keep examples that an operator has labelled, in a buffer of their own."""
        size = self.config.operator_buffer_size
        self.operator_examples = np.concatenate([self.operator_examples, new])[-size:]

    def remove_examples(self, rows: Rows) -> None:
        """Remove the examples that came from these streams."""
        self.examples = self.examples[~np.isin(self.examples["row"], rows)]
        self.operator_examples = self.operator_examples[
            ~np.isin(self.operator_examples["row"], rows)
        ]

    def train_step(self, rng: np.random.Generator) -> None:
        """Train on a random sample of the kept examples. It takes a few milliseconds."""
        size = self.config.samples_per_step
        sources = (self.examples, size), (self.operator_examples, size // 4)
        drawn = [rng.choice(source, count) for source, count in sources if len(source)]
        if not drawn:
            return
        sample = np.concatenate(drawn)
        batch = Examples(sample["features"].astype("f4"), sample["faulty"].astype("f4"))
        self.weight_change *= self.config.weight_retention
        mixture = self._pretrained.plus(self.weight_change)
        self.weight_change += local_update(
            mixture, uniform_mixture_weights(mixture), batch, self.config.learning_rate_scale, rng
        )


def clipped_logits(probabilities: Floats) -> Floats:
    """The log-odds of some probabilities, within the limit that applies before blending."""
    limit = SiteModel.config.max_logit
    clipped = probabilities.clip(*sigmoid(np.array([-limit, limit], np.float32)))
    return np.asarray(np.log(clipped / (1 - clipped)), np.float32)


def _as_mixture(network: Network) -> Mixture:
    """The network as a mixture of one component, which federated training's optimiser takes."""
    return Mixture(MixtureShape(1, *network.hidden_weights.shape), network.flat_weights()[None])
