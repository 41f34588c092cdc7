"""Replays a site's final verdicts of the last week, as they would be with another fleet model.

The fleet's model is one term of a window's anomaly score (see `site_model`), and the verdict
compares that score with a threshold. A model that classifies more training examples correctly can
still push sound windows over the threshold. So a new model is calibrated, and judged, by verdicts.

A sound example is a real window, and has the score that it really got. An example with a synthetic
fault was never scored, so the window network stands in for the recurrent one. A *margin* is a score
minus its threshold, and is above 0 for an alarm.
"""

from typing import NamedTuple

import numpy as np

from sensegate_models.federation.fedem import MIN_PREDICTION_OFFSET, Examples, Personalisation
from sensegate_models.federation.mixture import Mixture
from sensegate_models.network import Floats, sigmoid
from sensegate_models.sensor_trust.site_model import SiteModel, clipped_logits
from sensegate_models.sensor_trust.state import Mask, Records
from sensegate_models.sensor_trust.windows import HISTORY_WINDOWS

_OFFSETS = np.linspace(0, MIN_PREDICTION_OFFSET, 19).tolist()


def example_margins(
    model: SiteModel, examples: Records, history: Records, thresholds: Floats, newest: int
) -> Floats:
    """The margin of each of a site's examples, with the models that are in use.

    Args:
        thresholds: That of each stream.
        newest: The number of the last window in `history`.
    """
    if not len(examples):
        return np.zeros(0, np.float32)
    features, rows, windows = examples["features"].astype("f4"), examples["row"], examples["window"]
    logits = model.bundled_logits(features)
    recorded = history["anomaly_score"][rows, windows % HISTORY_WINDOWS]
    is_recorded = ~examples["faulty"] & ~np.isnan(recorded) & (newest - windows < HISTORY_WINDOWS)
    scores = np.where(is_recorded, recorded, logits + model.logit_correction(features, logits))
    return np.asarray(scores - thresholds[rows], np.float32)


class VerdictReplay(NamedTuple):
    """What the final verdicts on a site's examples depend on, beside the fleet's model.

    Attributes:
        weight: That of the fleet model's logit in a score.
        held_out_rest: The margin of each held-out example, without the fleet model's term.
        sound: The features of the sound training examples.
        sound_rest: Their margins, without that term.
        false_alarms: How many of those the model in use is expected to call faulty.
    """

    weight: float
    held_out_rest: Floats
    sound: Floats
    sound_rest: Floats
    false_alarms: float

    @classmethod
    def of(
        cls, examples: Examples, held_out: Mask, margins: Floats, current: Floats, weight: float
    ) -> "VerdictReplay":
        """`current` is each example's probability of a fault, by the shared model in use."""
        rest = margins - weight * clipped_logits(current)
        sound = ~held_out & (examples.labels == 0)
        expected = _expected_alarms(margins[sound])
        return cls(weight, rest[held_out], examples.features[sound], rest[sound], expected)

    def verdicts(self, probabilities: Floats) -> Floats:
        """From a fleet model's probabilities for the held-out examples, the final ones."""
        return sigmoid(self.held_out_rest + self.weight * clipped_logits(probabilities))

    def calibrate(self, mixture: Mixture, own: Personalisation) -> Personalisation:
        """Give a new model the highest logit offset at which it adds no false alarms."""
        logits = mixture.logits(self.sound)
        for offset in _OFFSETS:
            own = own._replace(logit_offset=offset)
            margins = self.sound_rest + self.weight * clipped_logits(own.predict_proba(logits))
            if _expected_alarms(margins) <= self.false_alarms:
                break
        return own


def _expected_alarms(margins: Floats) -> float:
    """A smooth count, because a week has too few false alarms for their number to say much."""
    return float(sigmoid(2 * margins).sum())
