"""All that the detector remembers of a stream, as one record of a fixed size."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensegate_models.network import Floats
from sensegate_models.sensor_trust.texture import TRAITS
from sensegate_models.sensor_trust.windows import BLOCKS, DAY_WINDOWS, FLAT_RUN, MEASURES, TAIL

HISTORY_WINDOWS = 7 * DAY_WINDOWS
NEIGHBOURS = 5
FEATURES = 127
CONTEXT_FEATURES = FEATURES + 69
IMPRESSIONS = 32  # what the recurrent network carries from window to window
CLUES = NEIGHBOURS + 4  # each neighbour, and two waves for the time of day
NOBODY = -1
FADING = np.array([0, 0.6, 0.87], np.float32)  # what each of three means keeps at every window
_SHORT_NAN = 0x7FC0

Records = NDArray[Any]
Rows = NDArray[np.intp]
Flags = NDArray[np.bool_]


class Nature(IntEnum):
    UNUSED = 0
    STEADY = 1  # it has inertia and follows its surroundings, as temperature does
    EVENTFUL = 2  # it may truly leap, rest or differ from its neighbours, as light does
    METER = 3


# What is usual for the stream. It is fitted to the history, and stands still during a fault.
PROFILE = np.dtype(
    [
        ("windows", "f4"),  # how many it was fitted to
        ("borrowed", "?"),  # they were another stream's
        ("usual", "f4", MEASURES),
        ("high", "f4", MEASURES),
        ("high_by_hour", "f4", (DAY_WINDOWS, FLAT_RUN + 1)),
        ("traits", "f4", TRAITS),
        ("whitener", "f4", (TRAITS, TRAITS)),
        ("floor", "f4"),  # differences below this mean nothing
        ("low_level", "f4"),
        ("high_level", "f4"),
        ("spread", "f4"),
        ("level_by_hour", "f4", (DAY_WINDOWS, 2)),
        ("rests", "?"),  # it spends hours at its lowest value
        ("neighbours", "i4", NEIGHBOURS),
        ("slopes", "f4", NEIGHBOURS),
        ("intercepts", "f4", NEIGHBOURS),
        ("offsets", "f4", NEIGHBOURS),  # the intercepts for a slope of one
        ("error", "f4"),  # how far it strays from what its neighbours imply
        ("error_by_hour", "f4", (DAY_WINDOWS, 2)),
        ("clue_weights", "f4", CLUES),  # they explain part of that error
        ("stray", "f4"),  # what is left of it
        ("stray_by_hour", "f4", DAY_WINDOWS),
        ("sway", "f4"),  # how much of it comes or goes in half an hour
        ("coupling", "f4"),  # how it strays with its sibling: warmer air is drier
        ("uncoupled", "f4"),  # what is left after that
    ]
)

# One window. A stream's last week of them is a ring.
PAST = np.dtype(
    [
        ("measures", "u2", MEASURES),  # see `shorten`
        ("blocks", "f4", BLOCKS),
        ("evidence", "f2"),  # kept only where it shows what a sound window can score
        ("judged", "?"),
        ("sound", "?"),
    ]
)

# How the stream came to where it is.
COURSE = np.dtype(
    [
        ("impressions", "f4", IMPRESSIONS),
        ("recent", "f4", (2, len(FADING))),  # fading means of its stray, and of its change of habit
        ("roughness", "f4", 3),  # in the last window
        ("late", "f4", 2),  # its last two strays
        ("echo_lag", "f4"),  # how many windows back the last one's best match lay
        ("leap", "f4"),  # its last sudden change of level
        ("leap_age", "f4"),
        ("leapt_from", "f4"),  # its stray just before
    ]
)

STREAM = np.dtype(
    [
        ("nature", "i4"),
        ("quantity", "i4"),  # neighbours share it
        ("sibling", "i4"),  # another channel of the same device
        ("tolerance", "f4"),  # how far sound sensors of its kind may disagree, if that is known
        ("suspect_run", "i4"),
        ("age", "i4"),  # in windows that had readings
        ("tail", "f4", TAIL),
        ("recent_error", "f4"),
        ("anchor", "f4"),  # its level among its neighbours, over months
        ("anchored_windows", "f4"),
        ("creep", "f4"),  # how far it has moved from there
        ("course", COURSE),
        ("profile", PROFILE),
    ]
)


def coarse(values: Floats, bits: int) -> Floats:
    """Rounded to this many binary digits, so that it takes less room when it is saved."""
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.round(fractions * 2**bits), exponents - bits), np.float32)


def shorten(values: Floats) -> NDArray[np.uint16]:
    """The upper half of each number. It keeps two digits and, unlike a float16, any size."""
    return ((values.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


def measures_of(past: Records) -> Floats:
    return np.asarray((past["measures"].astype(np.uint32) << 16).view(np.float32))


def blank(dtype: np.dtype[Any], *shape: int) -> Records:
    """Records that know nothing."""
    records = np.zeros(shape, dtype)
    for name in dtype.names or ():
        if dtype[name].names:
            records[name] = blank(dtype[name])
        elif dtype[name].base.kind == "f":
            records[name] = np.nan
        elif name == "measures":
            records[name] = _SHORT_NAN
        elif name in ("sibling", "neighbours"):
            records[name] = NOBODY
    return records
