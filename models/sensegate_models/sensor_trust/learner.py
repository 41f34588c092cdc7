"""The site's own network, the rows that it learns from, and its blend with the shared model."""

from collections.abc import Callable

import numpy as np

from sensegate_models.federation.fedem import Examples, even_shares, local_update
from sensegate_models.federation.mixture import Mixture, Shape
from sensegate_models.network import Floats, Network, sigmoid
from sensegate_models.runtimes import Runtime
from sensegate_models.sensor_trust import bundled_network
from sensegate_models.sensor_trust.memory import FEATURES, Flags, Records, Rows
from sensegate_models.sensor_trust.recurrent import Recurrent

Predict = Callable[[Floats], Floats]
"""From feature rows to each one's probability of a fault."""

EXAMPLE = np.dtype([("features", "f2", FEATURES), ("faulty", "?"), ("row", "i4"), ("window", "i4")])
MOST_EXAMPLES = 4096
MOST_TAUGHT = 512
_LESSON_ROWS = 512  # a few milliseconds of training
_PACE = 0.1
_MEMORY = 0.97  # each lesson starts a little nearer the bundled weights, which curbs overfitting
_MOST_SITE_SHARE = 0.5
_SURE = 4.0  # beyond this logit, two networks do not disagree


def as_mixture(network: Network) -> Mixture:
    parts = network.hidden_weights, network.hidden_bias, network.output_weights, network.output_bias
    weights = np.concatenate([part.ravel() for part in parts])[None]
    return Mixture(Shape(1, *network.hidden_weights.shape), weights)


def examples(features: Floats, faulty: Flags, rows: Rows, window: int) -> Records:
    made = np.empty(len(rows), EXAMPLE)
    made["features"], made["faulty"], made["row"], made["window"] = features, faulty, rows, window
    return made


class Learner:
    def __init__(self, runtime: Runtime, parts: Callable[[str], Network] = bundled_network) -> None:
        self.recurrent = Recurrent(runtime, parts("encoder"), parts("cell"))
        self._runtime = runtime
        self._bundled = as_mixture(parts("window"))
        self._first_look = runtime.load(self._bundled.networks()[0])
        self._fleets: Predict | None = None
        self.change = np.zeros_like(self._bundled.weights)  # what the site has added
        self.examples = np.empty(0, EXAMPLE)  # its own windows, as they were and with faults
        self.taught = np.empty(0, EXAMPLE)  # from the operator's marks

    def use_shared(self, predict: Predict | None) -> None:
        """Put the fleet's model, if any, in the bundled one's place. The site's own stays."""
        self._fleets = predict

    def first_look(self, features: Floats) -> Floats:
        """The bundled window network's logits."""
        return self._first_look(features).ravel()

    def amendment(self, features: Floats, first_look: Floats) -> Floats:
        """What the site and the fleet have learned to add to those logits."""
        shared = bundled = np.clip(first_look, -_SURE, _SURE)
        if self._fleets:
            chance = np.clip(self._fleets(features).ravel(), *sigmoid(np.array([-_SURE, _SURE])))
            shared = np.log(chance / (1 - chance))
        # The site's own network has more say as its examples mount up.
        seen = 1 if len(self.taught) else len(self.examples) / MOST_EXAMPLES
        own = self._runtime.load(self._bundled.moved(self.change).networks()[0])(features).ravel()
        blend = shared + _MOST_SITE_SHARE * seen * (np.clip(own, -_SURE, _SURE) - shared)
        return np.asarray(blend - bundled, np.float32)

    def add(self, new: Records) -> None:
        self.examples = np.concatenate([self.examples, new])[-MOST_EXAMPLES:]

    def teach(self, new: Records) -> None:
        self.taught = np.concatenate([self.taught, new])[-MOST_TAUGHT:]

    def forget(self, rows: Rows) -> None:
        self.examples = self.examples[~np.isin(self.examples["row"], rows)]
        self.taught = self.taught[~np.isin(self.taught["row"], rows)]

    def take_lesson(self, rng: np.random.Generator) -> None:
        sources = (self.examples, _LESSON_ROWS), (self.taught, _LESSON_ROWS // 4)
        drawn = [rng.choice(source, size) for source, size in sources if len(source)]
        if not drawn:
            return
        lesson = np.concatenate(drawn)
        batch = Examples(lesson["features"].astype("f4"), lesson["faulty"].astype("f4"))
        self.change *= _MEMORY
        mixture = self._bundled.moved(self.change)
        self.change += local_update(mixture, even_shares(mixture), batch, _PACE, rng)
