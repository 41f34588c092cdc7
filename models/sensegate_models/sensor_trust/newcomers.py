"""Where sensors all move alike, a new one that looks like them borrows a profile from one."""

import numpy as np

from sensegate_models.sensor_trust import gaps
from sensegate_models.sensor_trust import windows as w
from sensegate_models.sensor_trust.memory import NOBODY, Flags, Records, Rows

OWN_WINDOWS = 2 * w.DAY_WINDOWS  # sound ones, after which its own profile takes over
_LENDER_WINDOWS = 4 * w.DAY_WINDOWS
_FEWEST_READINGS = 12
_MOST_PEERS = 64


def lend_profiles(streams: Records, summary: w.Summary, sound: Flags) -> Flags:
    """Says which streams have just borrowed one."""
    usable = sound & (summary.measures[:, w.COUNT] >= _FEWEST_READINGS)
    fitted, old = streams["profile"]["windows"] >= OWN_WINDOWS, streams["age"] >= _LENDER_WINDOWS
    new, peers = usable & ~fitted & ~old, usable & fitted & old
    borrowed = np.zeros(len(streams), bool)
    for quantity in np.intersect1d(streams["quantity"][new], streams["quantity"][peers]):
        same = streams["quantity"] == quantity
        rows = np.flatnonzero(new & same), np.flatnonzero(peers & same)[:_MOST_PEERS]
        borrowed[_lend(streams["profile"], summary, *rows)] = True
    return borrowed


def _lend(profiles: Records, summary: w.Summary, new: Rows, peers: Rows) -> Rows:
    if not gaps.median(profiles["error"][peers] / profiles["spread"][peers]) < 1 / 6:
        return new[:0]
    texture = np.log(summary.measures[:, [w.STEP, w.COUNT, w.FINEST_STEP]] + 1e-12)
    unlike = (np.abs(texture[new, None] - texture[peers]) / np.log([1.8, 1.8, 3])).max(axis=2)
    apart = gaps.mean(np.abs(summary.blocks[new, None] - summary.blocks[peers]))
    distances = np.maximum(unlike, apart / (2 * profiles["error"][peers]))
    distances = gaps.or_else(distances, np.inf)
    matched = distances.min(axis=1) < 1
    borrowers, lenders = new[matched], peers[distances.argmin(axis=1)[matched]]
    profiles[borrowers] = profiles[lenders]
    profiles["borrowed"][borrowers] = True
    neighbours = profiles["neighbours"][borrowers]
    neighbours[neighbours == borrowers[:, None]] = NOBODY
    profiles["neighbours"][borrowers] = neighbours
    return np.asarray(borrowers)
