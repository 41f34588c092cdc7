"""Computes the noise network's inputs, which show spikes and noise in a window of few readings.

A *stream* is one quantity of one device, and its *neighbours* are the streams that correlate best
with it. At a reading every ten minutes a two-hour window has twelve, and a median over them hides
a short burst. So the measures here are sums and extremes of how the steps change direction. Each is
compared with the stream's usual step, and with its neighbours' measure in the same window, since
sun and wind make neighbours rough together. A burst may last, so the two windows before count too.
The network also takes the window network's features, and the recurrent network's score.
"""

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import nanstats
from sensegate_models.sensor_trust.feature_columns import Columns, named_columns, stack_columns
from sensegate_models.sensor_trust.feature_names import WINDOW_FEATURES
from sensegate_models.sensor_trust.state import Records, Rows, from_bfloat16, take_rows
from sensegate_models.sensor_trust.window_features import SiteWindow
from sensegate_models.sensor_trust.window_stats import Stat
from sensegate_models.sensor_trust.windows import HISTORY_WINDOWS

# A reversal is the smaller of two steps in a row that go opposite ways. The zigzag is the standard
# deviation of the white noise that would explain the steps' negative autocovariance.
_SHARED = ("rms_second_diff", "mean_reversal", "max_reversal", "zigzag", "mean_step", "max_step")
_MEASURES = (
    *(*_SHARED, "max_double_reversal", "calm_step", "first_step", "last_step"),
    *("rms_third_diff", "rms_step", "rms_of_two_steps", "rms_of_three_steps"),
    *("first_half_reversal", "second_half_reversal"),
)
_VS_USUAL = [f"noise.{name}_vs_usual" for name in _MEASURES]
_VS_MEDIAN = [f"noise.{name}_vs_median_neighbour" for name in _SHARED]
_VS_MAX = [f"noise.{name}_vs_roughest_neighbour" for name in _SHARED]
_LAGS = (1, 2)  # in windows
_EARLIER_STATS = [Stat.MEAN_STEP, Stat.MEDIAN_SECOND_DIFF, Stat.SPIKE_HEIGHT, Stat.RANGE]
_EARLIER = [
    f"noise.{name}_at_lag_{lag}"
    for lag in _LAGS
    for name in (
        *(stat.name.lower() for stat in _EARLIER_STATS),
        *("step_autocorrelation", "neighbour_similarity", "neighbour_activity"),
    )
]
_CONTEXT = ("recurrent_score", "last_window_faulty", "neighbours_usual_step")
_OWN_FEATURES = (
    *(*_VS_USUAL, *_VS_MEDIAN, *_VS_MAX, *_EARLIER),
    *(f"noise.{name}" for name in (*_CONTEXT, "rms_second_diff_vs_tolerance", "tolerance_known")),
)
NOISE_FEATURES = (*WINDOW_FEATURES, *_OWN_FEATURES)


def step_measures(steps: Floats) -> Floats:
    """From streams x slots of steps, with NaN in empty slots, to streams x measures."""
    known = steps == steps
    counts = known.sum(axis=1)
    used = np.arange(max(counts.max(initial=0), 4)) < counts[:, None]
    packed = np.full(used.shape, np.nan, np.float32)
    packed[used] = steps[known]
    sizes, before, after = np.abs(packed), packed[:, :-1], packed[:, 1:]
    reversals = _reversals(before, after)
    is_early = np.arange(reversals.shape[1]) < counts[:, None] // 2
    measures = [
        _rms(after - before),
        nanstats.mean(reversals),
        nanstats.maximum(reversals),
        np.sqrt(np.maximum(-nanstats.mean(before * after), 0)),
        nanstats.mean(sizes),
        nanstats.maximum(sizes),
        nanstats.maximum(_reversals(packed[:, :-2], packed[:, 2:])),  # two spikes in a row
        nanstats.quantiles(sizes, 0.3)[0],
        sizes[:, 0],
        sizes[np.arange(len(steps)), np.maximum(counts - 1, 0)],
        _rms(np.diff(packed, 2)),
        _rms(packed),
        _rms(before + after),
        _rms(packed[:, :-2] + packed[:, 1:-1] + packed[:, 2:]),
        nanstats.mean(np.where(is_early, reversals, np.nan)),
        nanstats.mean(np.where(is_early, np.nan, reversals)),
    ]
    return np.stack(measures, axis=1)


def noise_features(
    site: SiteWindow,
    history: Records,
    measures: Floats,
    rows: Rows,
    neighbours: Rows,
    scores: Floats,
) -> Floats:
    """The features of the streams in `rows` that the window network does not have.

    Args:
        site: This window's summary for all streams, and their state.
        history: Summaries of the last week, as streams x windows.
        measures: `step_measures` of every stream of the site.
        rows: The streams to compute features for.
        neighbours: For each of `rows`, the rows to compare it with.
        scores: For each of `rows`, the recurrent network's log-odds of a fault.
    """
    profiles, tolerance = site.streams["profile"], site.streams["tolerance"][rows]
    floor, usual_steps = profiles["noise_floor"][rows], profiles["median"][:, Stat.MEAN_STEP]

    def log(sizes: Floats) -> Floats:
        return np.asarray(np.log(sizes.T + floor).T)

    own, usual = log(measures[rows]), log(usual_steps[rows])
    theirs = take_rows(measures[:, : len(_SHARED)], neighbours)
    shared = own[:, : len(_SHARED)]
    earlier = []
    for lag in _LAGS:
        stats = from_bfloat16(history["stats"][rows, (site.window - lag) % HISTORY_WINDOWS])
        earlier += [
            log(stats[:, _EARLIER_STATS]) - usual[:, None],
            2 * stats[:, [Stat.STEP_AUTOCORRELATION, Stat.NEIGHBOUR_SIMILARITY]],
            stats[:, [Stat.NEIGHBOUR_ACTIVITY]],
        ]
    their_usual = nanstats.median(take_rows(usual_steps, neighbours))
    columns: Columns = {
        **named_columns(_VS_USUAL, own - usual[:, None]),
        **named_columns(_VS_MEDIAN, shared - log(nanstats.median_of_few(theirs))),
        **named_columns(_VS_MAX, shared - log(np.fmax.reduce(theirs, axis=1))),
        **named_columns(_EARLIER, np.hstack(earlier)),
        "noise.recurrent_score": scores / 3,
        "noise.last_window_faulty": site.streams["faulty_run"][rows] > 0,
        "noise.neighbours_usual_step": log(their_usual) - usual,
        "noise.rms_second_diff_vs_tolerance": np.log1p(
            nanstats.ratio(5 * measures[rows, 0], tolerance)
        ),
        "noise.tolerance_known": tolerance > 0,
    }
    return stack_columns(columns, _OWN_FEATURES)


def _rms(values: Floats) -> Floats:
    return np.asarray(np.sqrt(nanstats.mean(values**2)))


def _reversals(before: Floats, after: Floats) -> Floats:
    return np.asarray(np.minimum(np.abs(before), np.abs(after)) * (before * after < 0))
