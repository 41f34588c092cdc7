"""Judges the window that has just closed, and turns runs of suspect windows into verdicts."""

from collections.abc import Callable
from math import isnan, nan

import numpy as np

from sensegate_edge.pipeline.score.settings import ScoreSettings
from sensegate_edge.pipeline.score.streams import Stream, StreamKey
from sensegate_edge.readings import UNKNOWN, Judgement
from sensegate_models.network import Floats
from sensegate_models.sensor_trust.windows import (
    fill_gaps,
    neighbour_windows,
    rank_neighbours,
    usual_steps,
    window_features,
)

Predict = Callable[[Floats], Floats]
"""From feature rows to each one's probability of a fault."""

GROUP_SIZE = 64  # neighbours are sought within a group, which keeps the work linear
RELEARN_AFTER = 7 * 12  # windows. A sensor that was moved must not be distrusted for ever.


def neighbourhoods(streams: dict[StreamKey, Stream]) -> list[list[Stream]]:
    """The modelled streams in even groups, by name, since alike names tend to be close by."""
    keys = sorted((key for key, stream in streams.items() if stream.history), key=str)
    count = -(-len(keys) // GROUP_SIZE)
    return [
        [streams[key] for key in keys[len(keys) * i // count : len(keys) * (i + 1) // count]]
        for i in range(count)
    ]


def histories(group: list[Stream], window: int) -> Floats:
    return np.stack([stream.history.before(window) for stream in group if stream.history])


def judge(group: list[Stream], window: int, predict: Predict, settings: ScoreSettings) -> None:
    """Update each stream's judgement from the window before `window`."""
    history = histories(group, window)
    past, latest = history[:, :-1], fill_gaps(history[:, -1])
    _calibrate(group, past)
    usual = np.array([stream.usual_step for stream in group], np.float32)
    spread = np.ptp(latest, axis=1)
    moving = (spread > 0) & ~np.isnan(usual)
    risks = np.full(len(group), nan)
    if moving.any():
        neighbours = neighbour_windows(latest, rank_neighbours(past))
        features = window_features(latest[moving], neighbours[moving], usual[moving])
        risks[moving] = predict(features).ravel()
    for stream, risk, flat in zip(group, risks.tolist(), spread == 0, strict=True):
        # A flat window has no spectrum and no correlations, so the model cannot speak for it.
        if flat and stream.restless:
            _weigh(stream, 1.0, "stuck", settings)
        else:
            _weigh(stream, risk, "erratic", settings)
        if stream.history and stream.judgement.verdict == "untrusted":
            stream.history.erase(window - stream.suspect_windows, window)


def _calibrate(group: list[Stream], past: Floats) -> None:
    steps = np.abs(np.diff(past, axis=2))
    restless = (steps > 0).sum(axis=(1, 2)) > 2 * (steps == 0).sum(axis=(1, 2))
    for stream, usual, moves in zip(group, usual_steps(past).tolist(), restless, strict=True):
        overdue = stream.suspect_windows >= RELEARN_AFTER and stream.judgement.reason != "stuck"
        # What is usual stays as it was during a suspected fault, or the fault would become usual.
        if overdue or not stream.suspect_windows:
            stream.usual_step, stream.restless = usual, bool(moves) and not isnan(usual)


def _weigh(stream: Stream, risk: float, reason: str, settings: ScoreSettings) -> None:
    if isnan(risk):
        stream.judgement = UNKNOWN  # a gap neither adds to a run nor ends it
        if isnan(stream.usual_step):
            stream.suspect_windows = 0
        return
    stream.suspect_windows = stream.suspect_windows + 1 if risk >= settings.threshold else 0
    trust = round(1 - risk, 2)
    if stream.suspect_windows >= settings.sustained_windows:
        stream.judgement = Judgement(trust, "untrusted", reason)
    else:
        stream.judgement = Judgement(trust, "trusted") if risk < 0.5 else UNKNOWN
