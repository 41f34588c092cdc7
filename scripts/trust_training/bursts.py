"""Adds short bursts of spikes and noise to clean readings, to train the noise network on."""

import numpy as np
from scripts.trust_training.climates import HOUR, log_uniform
from scripts.trust_training.simulated_sites import rounded

from sensegate_models.network import Floats
from sensegate_models.sensor_trust.windows import WINDOW_SLOTS


def add_bursts(
    clean: Floats, first: int, scale: float, resolution: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Round one stream to `resolution`, and add bursts from slot `first` on.

    Sizes are in degrees Celsius times `scale`. Also returns a label for each window: 1 if it has a
    spike or is a quarter noisy, 0 if it is untouched, and else NaN.
    """
    clean = rounded(clean, resolution)
    readings, weights = clean.copy(), np.zeros(len(clean), np.float32)
    end, pause = first, log_uniform(3, 30, rng)  # the usual hours between two bursts
    while (start := end + int(log_uniform(pause / 3, pause * 3, rng) * HOUR)) < len(clean):
        end = start + int(log_uniform(0.7, 20, rng) * HOUR)
        span = start + np.flatnonzero(clean[start:end] == clean[start:end])
        if len(span) < 2:
            continue
        step = max(float(np.diff(clean[span]).std()), 0.02 * scale, resolution)
        if rng.random() < 0.4:
            spikes = rng.choice(span, 1 + rng.binomial(len(span), log_uniform(0.001, 0.3, rng)))
            size = max(3 * step, scale * log_uniform(0.7, 12, rng))
            signs = rng.choice([-1, 1], len(spikes) if rng.random() < 0.4 else 1)
            readings[spikes] += signs * size * rng.uniform(0.7, 1.4, len(spikes))
            weights[spikes] = WINDOW_SLOTS
        else:
            sizes = (
                step * log_uniform(0.7, 6, rng),
                float(clean[span].std()) * log_uniform(0.4, 2, rng),
                scale * log_uniform(0.2, 3, rng),
            )
            readings[span] += rng.normal(0, max(rng.choice(sizes), 0.7 * step), len(span))
            weights[span] = 1
    counts = (clean == clean).reshape(-1, WINDOW_SLOTS).sum(axis=1)
    touched = weights.reshape(-1, WINDOW_SLOTS).sum(axis=1)
    labels = np.where(touched == 0, 0, np.where(touched >= counts / 4, 1, np.nan))
    return rounded(readings, resolution), labels.astype(np.float32)
