"""Defines what the sensor-fault detector stores for each stream, as numpy structured types.

A *stream* is one quantity of one device, and is scored in two-hour *windows* of eight quarter-hour
*blocks*. A site's streams are the rows of one array of `STREAM`, and their last week is an array of
streams x windows of `HISTORY`. Streams refer to each other by row. The arrays are saved as they
are, so a change to these types needs a migration in the agent's snapshots.

A stream is predicted from its *neighbours*, the streams that correlate best with it. Each predicts
it by a straight line, and its *error* is its distance from the median of those predictions. A
regression then explains part of that error, and what is left is its *residual*.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import roughness
from sensegate_models.sensor_trust.window_stats import AMPLITUDES_AND_FLAT_RUN, Stat, Tail
from sensegate_models.sensor_trust.windows import DAY_WINDOWS, WINDOW_BLOCKS

MAX_NEIGHBOURS = 5
REGRESSORS = MAX_NEIGHBOURS + 4  # each neighbour, and the sine and cosine of two daily harmonics
HIDDEN_SIZE = 32  # of the recurrent network's state
# The share of its old value that each of three exponential moving averages keeps at every window.
AVERAGE_DECAYS = np.array([0, 0.6, 0.87], np.float32)
NO_ROW = -1  # in place of the row of a neighbour or sibling that is absent
_BFLOAT16_NAN = 0x7FC0

Records = NDArray[Any]  # an array of one of the structured types below
Rows = NDArray[np.intp]  # indexes, usually of streams
Mask = NDArray[np.bool_]  # usually one flag for each stream


class StreamKind(IntEnum):
    """How a quantity behaves, which decides the checks that suit it."""

    UNUSED = 0  # a free row, or a quantity that is not modelled
    SMOOTH = 1  # changes gradually and follows its surroundings, as temperature does
    BURSTY = 2  # may really jump, rest or differ from its neighbours, as light does
    METER = 3  # counts upwards
    SWITCHED = 4  # as BURSTY, and may also go up and down at every reading, as power does
    RESTING = 5  # may keep any value for weeks and then jump, as a setpoint does


# What is normal for a stream, fitted to its normal windows. It is not refitted during a fault.
# The `daily_` fields have one entry for each window of the day.
PROFILE = np.dtype(
    [
        ("fitted_windows", "f4"),  # how many windows it was fitted to
        ("borrowed", "?"),  # it was copied from a similar stream
        ("median", "f4", len(Stat)),  # of each window statistic
        ("p90", "f4", len(Stat)),  # the 90th percentile of each
        ("daily_max", "f4", (DAY_WINDOWS, AMPLITUDES_AND_FLAT_RUN.stop)),  # of those statistics
        # A Gaussian of the statistics that measure how rough a window is.
        ("roughness_means", "f4", len(roughness.VARIABLES)),
        ("roughness_whitener", "f4", (len(roughness.VARIABLES),) * 2),
        ("noise_floor", "f4"),  # smaller differences mean nothing
        ("low_level", "f4"),  # the 3rd percentile of its quarter-hour means
        ("high_level", "f4"),  # the 97th
        ("spread", "f4"),  # the width of its usual range
        ("daily_level_range", "f4", (DAY_WINDOWS, 2)),  # its lowest and highest block mean
        ("rests_at_zero", "?"),  # it spends hours at its lowest value, near zero
        ("neighbours", "i4", MAX_NEIGHBOURS),  # rows, or NO_ROW
        ("slopes", "f4", MAX_NEIGHBOURS),  # of the line from each neighbour to this stream
        ("intercepts", "f4", MAX_NEIGHBOURS),
        ("offsets", "f4", MAX_NEIGHBOURS),  # the intercepts for a slope of one
        ("error_scale", "f4"),  # the usual size of its error
        ("daily_error_range", "f4", (DAY_WINDOWS, 2)),  # its lowest and highest error
        ("regression_weights", "f4", REGRESSORS),
        ("residual_scale", "f4"),  # the usual size of its residual
        ("daily_residual_scale", "f4", DAY_WINDOWS),
        ("residual_change_scale", "f4"),  # the usual change of its residual in half an hour
        ("sibling_slope", "f4"),  # of its residual on its sibling's: warmer air is drier
        ("sibling_residual_scale", "f4"),  # the usual size of what that slope leaves
    ]
)

# One past window of one stream. Window number n is kept in column n % HISTORY_WINDOWS.
HISTORY = np.dtype(
    [
        ("stats", "u2", len(Stat)),  # as bfloat16
        ("block_means", "f4", WINDOW_BLOCKS),
        ("anomaly_score", "f2"),  # NaN unless it should count towards the alarm threshold
        ("scored", "?"),  # the networks ran on it
        ("normal", "?"),  # profiles may be fitted to it
    ]
)

# What the context features and the recurrent network carry from one window to the next.
CONTEXT = np.dtype(
    [
        ("hidden_state", "f4", HIDDEN_SIZE),
        # Of its residual, and of its distance from its usual level at that time of day.
        ("moving_averages", "f4", (2, len(AVERAGE_DECAYS))),
        ("log_roughness", "f4", 3),  # three amplitudes of the last window
        ("last_residuals", "f4", 2),  # of the last two blocks
        ("replay_lag", "f4"),  # how many windows before the last one its closest match lay
        ("shift_size", "f4"),  # of its last level shift
        ("shift_age", "f4"),  # in windows
        ("residual_before_shift", "f4"),
    ]
)

# All that is kept of one stream, apart from its history.
STREAM = np.dtype(
    [
        ("kind", "i4"),  # a StreamKind
        ("quantity", "i4"),  # an id; only streams of one quantity can be neighbours
        ("sibling", "i4"),  # the row of another channel of the same device, or NO_ROW
        ("tolerance", "f4"),  # how far two healthy sensors may disagree, or 0 if unknown
        ("faulty_run", "i4"),  # faulty windows in a row
        ("age", "i4"),  # windows that had readings
        ("tail", "f4", len(Tail)),  # the end of its last window
        ("recent_error", "f4"),  # a moving average of its error in normal windows
        ("baseline_level", "f4"),  # its level relative to its neighbours', averaged over months
        ("baseline_windows", "f4"),  # how many windows that average has seen
        ("slow_drift", "f4"),  # how far it has moved from that baseline
        ("context", CONTEXT),
        ("profile", PROFILE),
    ]
)


def empty_records(dtype: np.dtype[Any], *shape: int) -> Records:
    """Records with nothing known: floats are NaN, links are NO_ROW, and the rest is zero."""
    records = np.zeros(shape, dtype)
    for name in dtype.names or ():
        if dtype[name].names:
            records[name] = empty_records(dtype[name])
        elif dtype[name].base.kind == "f":
            records[name] = np.nan
        elif name == "stats":
            records[name] = _BFLOAT16_NAN
        elif name in ("sibling", "neighbours"):
            records[name] = NO_ROW
    return records


def take_rows(values: Floats, rows: Rows) -> Floats:
    """`values[rows]`, with NaN where a row is NO_ROW."""
    taken = values[rows]
    taken[rows == NO_ROW] = np.nan
    return taken


def drop_links(links: Rows, excluded: Mask) -> Rows:
    """Links to neighbours or siblings, with NO_ROW in place of each excluded stream."""
    return np.where(excluded[links], NO_ROW, links)


def round_mantissa(values: Floats, bits: int) -> Floats:
    """Round to this many significant bits, so that the values compress well when saved."""
    mantissas, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.round(mantissas * 2**bits), exponents - bits), np.float32)


def to_bfloat16(values: Floats) -> NDArray[np.uint16]:
    """Store as bfloat16: half the size, with float32's range and two significant digits."""
    return ((values.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


def from_bfloat16(values: NDArray[np.uint16]) -> Floats:
    """The float32 values of what `to_bfloat16` stored."""
    return np.asarray((values.astype(np.uint32) << 16).view(np.float32))
