import numpy as np
import pytest

from sensegate_models.sensor_trust.evidence import find_thresholds
from sensegate_models.sensor_trust.memory import HISTORY_WINDOWS, PAST, STREAM, Nature, blank


def threshold_for(usual, glitches=0.0):
    rng, streams = np.random.default_rng(0), blank(STREAM, 50)
    streams["nature"], streams["profile"]["windows"] = Nature.STEADY, HISTORY_WINDOWS
    past = blank(PAST, len(streams), HISTORY_WINDOWS)
    evidence = rng.logistic(usual, 1, past.shape)
    past["evidence"] = np.where(rng.random(past.shape) < glitches, 10, evidence)
    return find_thresholds(streams, past, 0.01)[0], evidence


def test_a_site_that_looks_odd_to_the_networks_keeps_its_share_of_false_alarms():
    threshold, evidence = threshold_for(-1)
    assert np.mean(evidence > threshold) == pytest.approx(0.01, abs=0.004)


def test_glitches_in_the_calibration_do_not_blunt_the_detector():
    assert threshold_for(-6, glitches=0.03)[0] == threshold_for(-6)[0] < 1
