"""Where sensors all move alike, a new one that looks like them borrows a profile from one."""

import numpy as np

from sensegate_models.sensor_trust import gaps
from sensegate_models.sensor_trust import windows as w
from sensegate_models.sensor_trust.memory import NOBODY, Flags, Records, Rows

OWN_WINDOWS = 2 * w.DAY_WINDOWS  # sound ones, after which its own profile takes over
_LENDER_WINDOWS = 4 * w.DAY_WINDOWS
_FEWEST_READINGS = 12
# It is not the very sensor that the profile was fitted to.
_ALLOWANCE, _ROUGHER = 2, 1.25


def lend_profiles(streams: Records, group: Rows, summary: w.Summary, sound: Flags) -> Rows:
    """Gives the streams of this group that have just borrowed one."""
    profiles, measures = streams["profile"], summary.measures
    group = group[sound[group] & (measures[group, w.COUNT] >= _FEWEST_READINGS)]
    new = group[~(profiles["windows"][group] >= OWN_WINDOWS)]
    peers = group[
        (profiles["windows"][group] >= OWN_WINDOWS) & (streams["age"][group] >= _LENDER_WINDOWS)
    ]
    new = new[streams["age"][new] < _LENDER_WINDOWS]
    if not len(new) or len(peers) < 2:
        return np.empty(0, np.intp)
    if not gaps.median(profiles["error"][peers] / profiles["spread"][peers]) < 1 / 6:
        return np.empty(0, np.intp)
    # The liveliest that matches is taken, as it raises the fewest false alarms.
    peers = peers[np.argsort(-profiles["high"][peers, w.STEP])]
    texture = np.log(measures[:, [w.STEP, w.COUNT, w.FINEST_STEP]] + 1e-12)
    alike = (np.abs(texture[new, None] - texture[peers]) < np.log([1.6, 1.6, 3])).all(axis=2)
    apart = gaps.mean(np.abs(summary.blocks[new, None] - summary.blocks[peers]))
    alike &= apart < 2 * profiles["error"][peers]
    borrowers, lenders = new[alike.any(axis=1)], peers[alike.argmax(axis=1)[alike.any(axis=1)]]
    profiles[borrowers] = profiles[lenders]
    for name in ("error", "stray", "stray_by_hour", "uncoupled"):
        profiles[name][borrowers] *= _ALLOWANCE
    for name in ("high", "high_by_hour"):
        profiles[name][borrowers, ..., w.SIZES] *= _ROUGHER
    neighbours = profiles["neighbours"][borrowers]
    profiles["neighbours"][borrowers] = np.where(
        neighbours == borrowers[:, None], NOBODY, neighbours
    )
    return np.asarray(borrowers)
