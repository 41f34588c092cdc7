"""Sensor trust: synthetic faults, correlation features and a classifier of two-hour windows."""

from pathlib import Path

import numpy as np

from sensegate_models import bundled
from sensegate_models.network import Network


def weights_file(part: str) -> Path:
    return bundled.FOLDER / f"sensor_trust_{part}.npz"


def bundled_network(part: str = "window") -> Network:
    """The window network, which sites and fleets train on, or the recurrent `encoder` or `cell`."""
    with np.load(weights_file(part)) as weights:
        return Network(**weights)
