"""Sensor trust: synthetic faults, correlation features and a classifier of two-hour windows."""

import numpy as np

from sensegate_models import bundled
from sensegate_models.network import Network

WEIGHTS_FILE = bundled.FOLDER / "sensor_trust.npz"


def bundled_network() -> Network:
    """The model that every gateway starts from. Its one output is the logit of a fault."""
    with np.load(WEIGHTS_FILE) as weights:
        return Network(**weights)
