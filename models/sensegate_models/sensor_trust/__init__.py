"""Sensor trust: synthetic faults, correlation features and a classifier of two-hour windows."""

from pathlib import Path

import numpy as np

from sensegate_models import bundled
from sensegate_models.network import Network

WEIGHTS_FILE = bundled.FOLDER / "sensor_trust.npz"
CONTEXT_FILE = bundled.FOLDER / "sensor_trust_context.npz"


def bundled_network() -> Network:
    """The model that every gateway starts from. Its one output is the logit of a fault."""
    return _load(WEIGHTS_FILE)


def context_network() -> Network:
    """Its one output is what a window's context adds to that logit."""
    return _load(CONTEXT_FILE)


def _load(path: Path) -> Network:
    with np.load(path) as weights:
        return Network(**weights)
