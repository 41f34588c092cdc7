"""Two widely used filters for single glitches, which the benchmarks put beside SenseGate.

Each returns the values with its outliers replaced by a median, so an outlier is one that changed.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Values = NDArray[np.float64]


def hampel(values: Values, min_distance: float = 0) -> Values:
    """Replaces a value over 3 scaled MADs from the median of 7. It sees three readings ahead.

    With a `min_distance`, a value that is nearer to the median than that is always kept.
    """
    windows = sliding_window_view(np.pad(values, 3, "reflect"), 7)
    medians = np.median(windows, axis=1)
    deviations = 1.4826 * np.median(np.abs(windows - medians[:, None]), axis=1)
    is_outlier = np.abs(values - medians) > np.maximum(3 * deviations, min_distance)
    return np.where(is_outlier, medians, values)


def home_assistant_outlier(values: Values, radius: float) -> Values:
    """Replaces a value over `radius` from the median of the 4 raw ones before it."""
    if len(values) <= 4:
        return values
    medians = np.concatenate([values[:4], np.median(sliding_window_view(values[:-1], 4), axis=1)])
    return np.where(np.abs(values - medians) > radius, medians, values)
