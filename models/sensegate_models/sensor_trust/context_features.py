"""Computes the recurrent sensor-fault network's context features: earlier windows and neighbours.

A *stream* is one quantity of one device, and is scored in two-hour windows of eight quarter-hour
*blocks*. One window cannot show that a ramp keeps its direction, that a level shift has not been
undone, that a day is a copy of an earlier one, or that the *neighbours* (the best correlated
streams) are just as unusual. These features do. `update_context` computes them, and also updates
the stream's `context` record, so it is called once for each window.

The *residual* is a stream's distance from what its neighbours predict, and its *daily deviation* is
its distance from its own usual level at that time of day. Most signed features are multiplied by
the sign of the residual, so that faults upwards and downwards look alike. `profiles` holds what is
normal for each stream, such as its `spread` (the width of its usual range) and its `noise_floor`.
`stats` is streams x window statistics, indexed by `Stat`. Each helper returns a dict of named
features, with one value for each stream.
"""

from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import feature_names, nanstats
from sensegate_models.sensor_trust.feature_columns import (
    Columns,
    named_columns,
    signed_log1p,
    stack_columns,
)
from sensegate_models.sensor_trust.state import (
    AVERAGE_DECAYS,
    Records,
    Rows,
    from_bfloat16,
    take_rows,
)
from sensegate_models.sensor_trust.window_features import (
    SiteWindow,
    WindowFeatures,
    shift_sharpness,
)
from sensegate_models.sensor_trust.window_stats import Stat
from sensegate_models.sensor_trust.windows import DAY_WINDOWS, HISTORY_WINDOWS

_MIN_SHIFT_SHARPNESS = 3.0  # a level shift is remembered if it is this many times the steps near it
_SHIFT_DECAY = 0.93  # for each window, so that ever smaller shifts can replace an old one


class Indicators(NamedTuple):
    """How unusual each stream of the site is in this window. NaN if it was not scored."""

    logit: Floats  # the window network's, rescaled
    residual: Floats
    daily_deviation: Floats


def site_indicators(
    site: SiteWindow, rows: Rows, window: WindowFeatures, logits: Floats
) -> Indicators:
    """The indicators of all streams, from the features and logits of those in `rows`."""
    profiles = site.streams["profile"][rows]
    indicators = Indicators(*np.full((3, len(site.streams)), np.nan, np.float32))
    residual = window.stats[:, Stat.RESIDUAL] / _residual_scale(profiles, window)
    deviation = 4 * (site.levels - site.daily_levels)[rows] / profiles["spread"]
    indicators.logit[rows] = np.clip(logits, -8, 8) / 4 + 1
    indicators.residual[rows] = signed_log1p(residual)
    indicators.daily_deviation[rows] = signed_log1p(deviation)
    return indicators


def update_context(
    site: SiteWindow, history: Records, rows: Rows, window: WindowFeatures, indicators: Indicators
) -> Floats:
    """Add this window to the context of the streams in `rows`, and return streams x features.

    Args:
        site: This window's summary for all streams, and their state, which is updated.
        history: Summaries of the last week, as streams x windows.
        rows: The streams to compute features for.
        window: Their window features and residuals.
        indicators: How unusual every stream of the site is, from `site_indicators`.
    """
    streams = site.streams[rows]
    profiles, context, stats = streams["profile"], streams["context"], window.stats
    scale, direction = _residual_scale(profiles, window), np.sign(stats[:, Stat.RESIDUAL])
    yesterday = from_bfloat16(history["stats"][rows, (site.window - DAY_WINDOWS) % HISTORY_WINDOWS])
    columns = {
        "current.no_neighbours": np.isnan(window.error),
        **_update_averages(context, Indicators(*(each[rows] for each in indicators)), direction),
        **_update_roughness_trend(context, profiles, stats, yesterday),
        "trend.residual_yesterday": signed_log1p(yesterday[:, Stat.RESIDUAL] * direction / scale),
        **_tolerance_columns(streams, stats, scale),
        **_neighbour_columns(streams, indicators, direction),
        # The shift features read the last window's residuals, which the next group replaces.
        **_update_level_shift(context, profiles, window, scale),
        **_update_residual_shape(context, profiles, window, scale),
        **_update_replay(context, profiles, stats, *closest_past_windows(site, history, rows)),
    }
    site.streams["context"][rows] = context
    return stack_columns(columns, feature_names.CONTEXT_FEATURES)


def _residual_scale(profiles: Records, window: WindowFeatures) -> Floats:
    """The usual size of the residual, or a quarter of the spread if no neighbour reported."""
    return np.where(np.isnan(window.error), profiles["spread"] / 4, profiles["residual_scale"])


def _update_averages(context: Records, own: Indicators, direction: Floats) -> Columns:
    """The stream's own indicators, and their moving averages up to the last window."""
    now = np.column_stack([own.residual, own.daily_deviation])[..., None]
    before = context["moving_averages"].copy()
    context["moving_averages"] = now - (now - nanstats.fill_nan(before)) * AVERAGE_DECAYS
    averages = before.reshape(len(before), -1) * direction[:, None]
    return {
        "current.window_logit": own.logit,
        "current.residual": own.residual * direction,
        "current.daily_deviation": own.daily_deviation * direction,
        **named_columns(feature_names.MOVING_AVERAGES, averages),
        "average.residual_last_window_size": np.abs(before[:, 0, 0]),
        "average.daily_deviation_last_window_size": np.abs(before[:, 1, 0]),
    }


def _update_roughness_trend(
    context: Records, profiles: Records, stats: Floats, yesterday: Floats
) -> Columns:
    """The roughness against that of the last window, and of the same window yesterday."""
    floor = profiles["noise_floor"][:, None] / 4
    now = np.log(stats[:, feature_names.ROUGHNESS_TREND_STATS] + floor)
    day_before = np.log(yesterday[:, feature_names.ROUGHNESS_TREND_STATS] + floor)
    change, context["log_roughness"] = now - context["log_roughness"], now
    change_size = np.log(np.minimum(np.abs(change), 1) + 0.03) + 1
    return {
        **named_columns(feature_names.TREND_VS_LAST_WINDOW, change),
        **named_columns(feature_names.TREND_CHANGE_SIZES, change_size),
        **named_columns(feature_names.TREND_VS_YESTERDAY, now - day_before),
    }


def _tolerance_columns(streams: Records, stats: Floats, scale: Floats) -> Columns:
    """Sizes against how far two healthy sensors may disagree, where that is known."""
    tolerance = streams["tolerance"]
    sizes = {
        "tolerance.residual": np.abs(stats[:, Stat.RESIDUAL]),
        "tolerance.site_offset": np.abs(stats[:, Stat.SITE_OFFSET]),
        "tolerance.shift_size": np.abs(stats[:, Stat.SHIFT_SIZE]),
        "tolerance.spike_height": np.abs(stats[:, Stat.SPIKE_HEIGHT]),
        "tolerance.high_second_diff": 10 * stats[:, Stat.HIGH_SECOND_DIFF],
        "tolerance.spread": streams["profile"]["spread"],
        "tolerance.residual_scale": scale,
    }
    return {
        **{name: np.log1p(nanstats.ratio(size, tolerance)) for name, size in sizes.items()},
        "tolerance.known": tolerance > 0,
    }


def _neighbour_columns(streams: Records, indicators: Indicators, direction: Floats) -> Columns:
    """Quantiles of the neighbours' indicators. Weather affects neighbours together."""
    neighbours = streams["profile"]["neighbours"]
    logits, residuals, deviations = (take_rows(each, neighbours) for each in indicators)
    levels = {"min": 0, "median": 0.5, "max": 1}

    def quantiles(name: str, values: Floats, *wanted: str) -> Columns:
        found = nanstats.quantiles(values, *(levels[level] for level in wanted))
        return dict(zip((f"neighbours.{name}_{level}" for level in wanted), found, strict=True))

    return {
        **quantiles("window_logit", logits, "min", "median", "max"),
        **quantiles("residual_size", np.abs(residuals), "median", "max"),
        **quantiles("residual", residuals * direction[:, None], "min", "max"),
        **quantiles("daily_deviation", deviations * direction[:, None], "min", "median", "max"),
        "sibling.window_logit": take_rows(indicators.logit, streams["sibling"]),
    }


def _update_level_shift(
    context: Records, profiles: Records, window: WindowFeatures, scale: Floats
) -> Columns:
    """Remember each stream's last level shift, so that the shift that undoes it is recognised."""
    stats, noise_floor = window.stats, profiles["noise_floor"]
    large_step = profiles["p90"][:, Stat.MAX_STEP]
    before = nanstats.fill_nan(nanstats.mean(context["last_residuals"]))
    after = nanstats.fill_nan(nanstats.mean(window.residuals[:, -2:]), stats[:, Stat.RESIDUAL])
    new, old = stats[:, Stat.SHIFT_SIZE], nanstats.fill_nan(context["shift_size"])
    old_age = nanstats.fill_nan(context["shift_age"], HISTORY_WINDOWS) + 1
    min_size = np.fmax(np.abs(old) * _SHIFT_DECAY**old_age, large_step) / 2
    is_new = (shift_sharpness(profiles, stats) > _MIN_SHIFT_SHARPNESS) & (np.abs(new) > min_size)

    last = context["shift_size"] = np.where(is_new, new, old)
    age = context["shift_age"] = np.where(is_new, 0, old_age)
    before_last = np.where(is_new, before, context["residual_before_shift"])
    context["residual_before_shift"] = before_last
    sum_with_last = np.minimum(np.abs(new + old) / (np.abs(new) + noise_floor), 2)
    return {
        "new_shift.present": is_new,
        "new_shift.same_direction_as_last": is_new * np.sign(new) * np.sign(old),
        "new_shift.sum_with_last": is_new * np.log(sum_with_last + 0.05),
        "new_shift.residual_before_vs_size": is_new * _share_of_shift(before, new),
        "new_shift.residual_after_vs_size": is_new * _share_of_shift(after, new),
        "new_shift.residual_before": is_new * signed_log1p(before * np.sign(new) / scale),
        "last_shift.age": np.log1p(np.minimum(age, HISTORY_WINDOWS)) / 2,
        "last_shift.size_vs_p90_max_step": np.log1p(np.abs(last) / (large_step + noise_floor)),
        "last_shift.size_vs_residual_scale": np.log1p(np.abs(last) / scale),
        "last_shift.residual_before_vs_size": _share_of_shift(before_last, last),
        "last_shift.residual_now_vs_size": _share_of_shift(after, last),
        "last_shift.residual_now": signed_log1p(after * np.sign(last) / scale),
    }


def _share_of_shift(residual: Floats, shift: Floats) -> Floats:
    """The residual as a fraction of a level shift: 1 while the shift lasts, and 0 once undone."""
    return np.asarray(np.clip(nanstats.ratio(residual * np.sign(shift), np.abs(shift)), -2, 2))


def _update_residual_shape(
    context: Records, profiles: Records, window: WindowFeatures, scale: Floats
) -> Columns:
    """How the residual moves from block to block: as a ramp, a step or an oscillation."""
    residuals, mean = window.residuals, window.stats[:, Stat.RESIDUAL]
    direction, previous_end = np.sign(mean), nanstats.mean(context["last_residuals"])
    start = nanstats.fill_nan(nanstats.mean(residuals[:, :2]), mean)
    end = nanstats.fill_nan(nanstats.mean(residuals[:, -2:]), mean)
    joined = np.hstack([context["last_residuals"], residuals])
    context["last_residuals"] = nanstats.fill_nan(residuals[:, -2:], end[:, None])

    half_hour_changes = (joined[:, 2:] - joined[:, :-2]) * direction[:, None]
    lowest, median, highest = nanstats.quantiles(half_hour_changes, 0, 0.5, 1)
    change_scale = np.where(np.isnan(window.error), scale / 2, profiles["residual_change_scale"])
    curvature = nanstats.mean(np.abs(np.diff(residuals, 2)))
    variation = nanstats.mean(np.abs(residuals - mean[:, None]))
    return {
        "residual_shape.start": signed_log1p(start * direction / scale),
        "residual_shape.end": signed_log1p(end * direction / scale),
        "residual_shape.end_of_last_window": signed_log1p(previous_end * direction / scale),
        "residual_shape.slope": signed_log1p((end - start) * direction / scale),
        "residual_shape.change_min": signed_log1p(lowest / change_scale),
        "residual_shape.change_median": signed_log1p(median / change_scale),
        "residual_shape.change_max": signed_log1p(highest / change_scale),
        "residual_shape.jump_between_windows": np.log1p(
            np.abs(start - previous_end) / change_scale
        ),
        "residual_shape.curvature": np.log1p(4 * curvature / change_scale),
        "residual_shape.steadiness": np.log1p(np.abs(mean) / (variation + scale / 4)),
    }


def closest_past_windows(site: SiteWindow, history: Records, rows: Rows) -> tuple[Floats, Rows]:
    """The mean distances to the three closest windows of the last week, and the closest's lag."""
    differences = np.abs(history["block_means"][rows] - site.summary.block_means[rows, None])
    shared = nanstats.total((~np.isnan(differences)).astype(np.float32))
    comparable = shared >= np.maximum(shared.max(axis=1, keepdims=True) - 2, 3)
    distances = nanstats.total(np.fmax(differences, 0)) / np.maximum(shared, 1)
    distances = np.where(comparable, distances, np.inf)
    lag = (site.window - distances.argmin(axis=1)) % HISTORY_WINDOWS
    return np.asarray(np.sort(distances, axis=1)[:, :3], np.float32), lag


def _update_replay(
    context: Records, profiles: Records, stats: Floats, distances: Floats, lag: Rows
) -> Columns:
    """How closely the window matches an earlier one. Real readings never repeat exactly."""
    same_lag, context["replay_lag"] = lag == context["replay_lag"], lag
    floor = profiles["noise_floor"] / 4
    closest, _, third = distances.T + floor
    closest = np.where(third < np.inf, closest, np.nan)
    second_diff = stats[:, Stat.BLOCK_SECOND_DIFF]
    return {
        "replay.distance_vs_third_closest": np.log(closest / third),
        "replay.distance_vs_block_second_diff": np.log(closest / (second_diff + floor)) / 2,
        "replay.distance_vs_range": np.log(closest / (stats[:, Stat.RANGE] + floor)) / 2,
        "replay.distance_vs_noise_floor": np.log(closest / floor) / 2,
        "replay.same_lag_as_last_window": same_lag,
        "replay.lag_is_whole_days": lag % DAY_WINDOWS == 0,
    }
