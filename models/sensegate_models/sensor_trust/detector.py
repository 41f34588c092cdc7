"""The sensor-fault detector: scores all of a site's streams one window at a time, and learns.

A *stream* is one quantity of one device, and has one row in the detector's arrays. Every two hours
the caller passes that *window* of readings to `Detector.score_and_learn`, which returns a trust
from 0 to 1 for each stream. The detector reads no clock and does no I/O. For each window it:

1. scores each stream, with fixed rules for plain faults and neural networks for the rest;
2. stores a summary of the window in a ring buffer of one week, the *history*;
3. trains the site's network on normal windows and on copies of them with synthetic faults;
4. refits the *profiles* that are due.

A stream's profile is what is normal for it: its usual levels and noise, and its *neighbours*, the
best correlated streams of its quantity. Its *sibling* is another channel of the same device, and
its *tail* is its last two readings, which let a step be measured across two windows.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats, sigmoid
from sensegate_models.sensor_trust import nanstats
from sensegate_models.sensor_trust.anomaly_scores import batches, review_alarms, score_streams
from sensegate_models.sensor_trust.cold_start import (
    MIN_EARLY_WINDOWS,
    MIN_OWN_WINDOWS,
    borrow_profiles,
    early_trust,
)
from sensegate_models.sensor_trust.fault_injection import synthetic_examples
from sensegate_models.sensor_trust.fault_rules import (
    find_certain_faults,
    is_minor,
    is_smooth,
    update_slow_drift,
)
from sensegate_models.sensor_trust.fault_types import Fault
from sensegate_models.sensor_trust.profiles import fit_profiles
from sensegate_models.sensor_trust.site_model import SiteModel
from sensegate_models.sensor_trust.state import (
    HISTORY,
    NO_ROW,
    STREAM,
    Mask,
    Rows,
    StreamKind,
    drop_links,
    empty_records,
    round_mantissa,
    to_bfloat16,
)
from sensegate_models.sensor_trust.thresholds import alarm_thresholds
from sensegate_models.sensor_trust.window_features import SiteWindow, WindowFeatures
from sensegate_models.sensor_trust.window_stats import Stat, Tail, WindowSummary, summarise_window
from sensegate_models.sensor_trust.windows import DAY_WINDOWS, HISTORY_WINDOWS, WINDOW_SLOTS

MIN_WINDOWS_TO_SCORE = 4  # normal windows in its profile before the networks run on a stream
MIN_WINDOWS_FOR_VERDICT = 10  # and before they may call it faulty
_EARLY_FITS = np.array([MIN_EARLY_WINDOWS, MIN_WINDOWS_TO_SCORE, MIN_WINDOWS_FOR_VERDICT])
MAX_FAULTY_WINDOWS = 30 * DAY_WINDOWS  # then it is learned anew, in case the sensor was moved
MAX_GROUP_SIZE = 64  # neighbours are sought within a group of streams, which keeps the work linear
_REFIT_INTERVAL = 6  # windows; half of that in a stream's first two days
_FAULT_ONSET_WINDOWS = 6  # how long before its detection a lasting fault may have begun
_MAX_GAP_SLOTS = HISTORY_WINDOWS * WINDOW_SLOTS  # across which a step is still measured
_CLEAR_MARGIN = 3.0  # a score this far from the threshold is beyond doubt

# Absurd readings can overflow float32 in ratios and squares. That does no harm: features are
# clipped, and NaN counts as missing.
ignore_overflow = partial(np.errstate, over="ignore", invalid="ignore", divide="ignore")


class Verdicts(NamedTuple):
    """The detector's result for one window. Each array has one entry for each stream's row."""

    trust: Floats  # under 0.5 if the window is faulty, and NaN if too little is known
    faults: Rows  # the likeliest `Fault`, which matters only if the window is faulty
    minor: Mask  # it is faulty, but by less than sound sensors may be off


class _ScoredWindow(NamedTuple):
    """What scoring a window found, which learning then uses. Masks have one entry for each row."""

    site: SiteWindow
    verdicts: Verdicts
    rows: Rows  # that the networks scored
    features: WindowFeatures  # of those rows
    neighbours: Rows  # each stream's, without those that were already known to be faulty
    faulty: Mask
    normal: Mask  # it had readings and no fault but, at most, a slow drift
    presumed_normal: Mask  # normal, or a single mild alarm, which may well be false
    calibration_scores: Floats  # the anomaly scores that count towards the threshold, or NaN


class Detector:
    """An online, self-supervised detector of faulty sensors.

    It extends "IoT Data Trust Evaluation via Machine Learning": windows are compared with their
    best correlated neighbours, and the classifier trains on synthetic faults.

    Args:
        model: runs the networks, and holds what the site has learned.
        false_alarm_rate: the share of normal windows that may be called faulty.
        example_pairs: how many pairs of a normal and a faulty example to make from each window.
    """

    def __init__(self, model: SiteModel, false_alarm_rate: float, example_pairs: int = 24) -> None:
        self.model = model
        self._false_alarm_rate = false_alarm_rate
        self._example_pairs = example_pairs
        self.streams = empty_records(STREAM, 0)  # each stream's settings, counters and profile
        self.history = empty_records(HISTORY, 0, HISTORY_WINDOWS)  # streams x windows
        self.window = 0  # the number of the last one scored, counted from 1970
        self.changed = True  # since it was last saved; whoever saves it clears this

    def grow(self, rows: int) -> None:
        """Add free rows until there are this many rows in all."""
        if rows <= (before := len(self.streams)):
            return
        for name, shape in (("streams", (rows,)), ("history", (rows, HISTORY_WINDOWS))):
            try:
                getattr(self, name).resize(shape)  # in place, so it is never in memory twice
            except ValueError:  # something else refers to the array
                setattr(self, name, np.resize(getattr(self, name), shape))
        self.streams[before:], self.history[before:] = empty_records(STREAM), empty_records(HISTORY)

    def add_stream(
        self, row: int, kind: StreamKind, quantity: int, sibling: int, tolerance: float = 0
    ) -> None:
        """Start a stream in a free row.

        Streams with the same `quantity` id may become neighbours. `sibling` is the row of another
        channel of the device, or NO_ROW. `tolerance` is how far two healthy sensors may disagree.
        """
        streams, self.changed = self.streams, True
        streams["kind"][row], streams["quantity"][row] = kind, quantity
        streams["sibling"][row], streams["tolerance"][row] = sibling, tolerance
        if sibling != NO_ROW and streams["sibling"][sibling] == NO_ROW:
            streams["sibling"][sibling] = row

    def remove_streams(self, rows: Rows) -> None:
        """Free these rows, and delete all that was kept of their streams."""
        self.changed |= len(rows) > 0
        self.streams[rows], self.history[rows] = empty_records(STREAM), empty_records(HISTORY)
        for links in (self.streams["sibling"], self.streams["profile"]["neighbours"]):
            links[np.isin(links, rows)] = NO_ROW
        self.model.remove_examples(rows)

    @ignore_overflow()
    def score_and_learn(
        self, window: int, slots: Floats, failed_checks: Mask, calibrating: bool = False
    ) -> Verdicts:
        """Score one window of every stream, then update the history, network and profiles.

        Args:
            window: the window's number, counted from 1970.
            slots: the readings, as rows x 30-second slots, with NaN where there is none.
            failed_checks: the rows that the caller's own checks have found faulty.
            calibrating: learn from the window as normal, whatever the networks make of it.
        """
        self._advance_to(window)
        scored = self._score(slots, failed_checks, calibrating)
        self._record_history(scored)
        self._train(scored, slots)
        self._update_streams(scored)
        # Windows from before a borrowed profile may hold a fault that the sensor arrived with.
        candidates = scored.normal & is_smooth(self.streams) & (not calibrating)
        borrowed = borrow_profiles(self.streams, scored.site.summary, candidates)
        self.history["normal"][borrowed] = False
        self.refit_profiles(self._due_for_refit(scored.normal))
        return scored.verdicts

    @ignore_overflow()
    def refit_profiles(self, rows: Rows) -> None:
        """Fit again what is normal for these streams, after each window and each operator label."""
        wanted, self.changed = np.zeros(len(self.streams), bool), True
        wanted[rows] = True
        profiles, newest = self.streams["profile"], self.window % HISTORY_WINDOWS
        for group in self._groups():
            if wanted[group].any():
                fitted = fit_profiles(self.streams, self.history, group, newest)
                # After an outage or a long fault, the old profile beats one from a few windows.
                old_windows = nanstats.fill_nan(profiles["fitted_windows"][group])
                enough = fitted["fitted_windows"] >= np.minimum(old_windows, MIN_OWN_WINDOWS)
                replace = wanted[group] & enough
                profiles[group[replace]] = fitted[replace]

    def _advance_to(self, window: int) -> None:
        """Clear the history's columns up to this window. If time went backwards, clear them all."""
        ahead = window - self.window
        passed = np.arange(ahead if 0 < ahead < HISTORY_WINDOWS else HISTORY_WINDOWS)
        self.history[:, (window - passed) % HISTORY_WINDOWS] = empty_records(HISTORY)
        tails = self.streams["tail"]
        tails[:, Tail.AGE] += (ahead - 1) * WINDOW_SLOTS if ahead > 0 else np.nan
        tails[~(tails[:, Tail.AGE] < _MAX_GAP_SLOTS)] = np.nan
        self.window = window

    def _score(self, slots: Floats, failed_checks: Mask, calibrating: bool) -> _ScoredWindow:
        """Apply the fixed rules, then the networks, then the rule for slow drift."""
        streams = self.streams
        summary = summarise_in_batches(slots, streams["tail"])
        has_readings = summary.stats[:, Stat.COUNT] > 0
        fitted_windows = streams["profile"]["fitted_windows"]
        ready = has_readings & (fitted_windows >= MIN_WINDOWS_FOR_VERDICT)
        certain_faults = np.where(ready, find_certain_faults(streams, summary), Fault.NONE)
        certainly_faulty = failed_checks | (certain_faults != Fault.NONE)
        was_faulty = streams["faulty_run"] > 0

        site = SiteWindow(streams, summary, self.window)
        scorable = has_readings & (fitted_windows >= MIN_WINDOWS_TO_SCORE) & is_smooth(streams)
        rows = np.flatnonzero(scorable)
        thresholds = alarm_thresholds(streams, self.history, self._false_alarm_rate)
        neighbours = drop_links(streams["profile"]["neighbours"], certainly_faulty | was_faulty)
        scores = np.full(len(streams), np.nan, np.float32)
        found = score_streams(self.model, site, self.history, rows, neighbours)
        scores[rows], likeliest_faults = review_alarms(
            site, self.history, rows, found, thresholds[rows]
        )
        features = found.window
        # The margin is above 0 for a fault. A stream with no score counts as clearly normal.
        margin = nanstats.fill_nan(scores - thresholds, -_CLEAR_MARGIN)
        faulty = certainly_faulty | (ready & (margin > 0) & (not calibrating))
        normal = has_readings & ~faulty

        drifting = update_slow_drift(streams, site.levels, normal) & normal
        faults = np.where(drifting, Fault.DRIFT, certain_faults)
        faults[rows] = np.where(faults[rows] == Fault.NONE, likeliest_faults, faults[rows])
        minor = np.zeros(len(streams), bool)
        minor[rows] = is_minor(streams["tolerance"][rows], features.stats, likeliest_faults)
        minor &= faulty & ~certainly_faulty
        trust = np.where(certainly_faulty | drifting, 0, sigmoid(-margin))
        early = ~ready & ~certainly_faulty
        trust[early] = early_trust(streams, summary, trust)[early]
        # Leaving false alarms out of the calibration would lower the threshold without end.
        presumed_normal = normal | (~certainly_faulty & ~was_faulty & (margin < _CLEAR_MARGIN))
        return _ScoredWindow(
            site=site,
            verdicts=Verdicts(trust.astype(np.float32), faults, minor),
            rows=rows,
            features=features,
            neighbours=neighbours,
            faulty=faulty | drifting,
            normal=normal,
            presumed_normal=presumed_normal,
            calibration_scores=np.where(presumed_normal & ready, scores, np.nan),
        )

    def _record_history(self, scored: _ScoredWindow) -> None:
        """Store this window's statistics, block means and score in its column of the history."""
        summary, rows = scored.site.summary, scored.rows
        record = self.history[:, self.window % HISTORY_WINDOWS]
        record["stats"] = to_bfloat16(summary.stats)
        record["stats"][rows] = to_bfloat16(scored.features.stats)
        record["block_means"] = round_mantissa(summary.block_means, 16)
        record["anomaly_score"] = np.clip(scored.calibration_scores, -50, 50)
        record["normal"], record["scored"][rows] = scored.normal, True
        # A moving average of the distance from the neighbours' prediction, over normal windows.
        recent_error = nanstats.fill_nan(self.streams["recent_error"][rows])
        change = nanstats.fill_nan(scored.features.error - recent_error) * scored.normal[rows]
        self.streams["recent_error"][rows] = recent_error + change / 6

    def _train(self, scored: _ScoredWindow, slots: Floats) -> None:
        """Make examples from a sample of the normal windows, and take one training step."""
        rng = np.random.default_rng(self.window % 2**32)
        rows = scored.rows[scored.presumed_normal[scored.rows]]
        rows = np.resize(rng.permutation(rows), min(self._example_pairs, 4 * len(rows)))
        if len(rows):
            neighbours = drop_links(scored.neighbours, scored.faulty)
            self.model.add_examples(synthetic_examples(scored.site, slots, rows, neighbours, rng))
            self.model.train_step(rng)

    def _update_streams(self, scored: _ScoredWindow) -> None:
        """Count each stream's run of faulty windows, and act on the runs that last.

        After two faulty windows, the latest few no longer count as normal. After
        `MAX_FAULTY_WINDOWS`, a stream that is not stuck is learned anew.
        """
        streams, summary = self.streams, scored.site.summary
        has_readings = summary.stats[:, Stat.COUNT] > 0
        streams["tail"] = summary.tail
        streams["age"] += has_readings
        run = streams["faulty_run"]
        streams["faulty_run"] = np.where(scored.faulty, run + 1, run * ~has_readings)

        # A fault that lasts probably began before it was detected.
        latest = (self.window - np.arange(_FAULT_ONSET_WINDOWS)) % HISTORY_WINDOWS
        onset = np.ix_(np.flatnonzero(scored.faulty & (streams["faulty_run"] == 2)), latest)
        self.history["anomaly_score"][onset], self.history["normal"][onset] = np.nan, False
        overdue = (streams["faulty_run"] >= MAX_FAULTY_WINDOWS) & has_readings
        self._reset_streams(np.flatnonzero(overdue & (scored.verdicts.faults != Fault.STUCK)))

    def _reset_streams(self, rows: Rows) -> None:
        """Discard what was learned of these streams, so that their present state becomes normal."""
        fresh = empty_records(STREAM, len(rows))
        for name in ("kind", "quantity", "sibling", "tolerance"):
            fresh[name] = self.streams[name][rows]
        self.streams[rows], self.history["normal"][rows] = fresh, False

    def _due_for_refit(self, normal: Mask) -> Rows:
        """The rows to refit now. Groups take turns, so that no one window takes long."""
        fitted_windows = nanstats.fill_nan(self.streams["profile"]["fitted_windows"])
        interval = np.where(fitted_windows < 2 * DAY_WINDOWS, _REFIT_INTERVAL // 2, _REFIT_INTERVAL)
        turns = np.zeros(len(normal), int)
        for turn, group in enumerate(self._groups()):
            turns[group] = self.window + turn
        # A new stream's first profiles are fitted as soon as it has the windows for them.
        new = fitted_windows < MIN_WINDOWS_FOR_VERDICT
        needed = _EARLY_FITS[np.searchsorted(_EARLY_FITS[:-1], fitted_windows, side="right")]
        has_enough = self.history["normal"].sum(axis=1) >= needed
        return np.flatnonzero(normal & np.where(new, has_enough, turns % interval == 0))

    def _groups(self) -> list[Rows]:
        """The rows in use, in groups by quantity. A large quantity is split; small ones share."""
        rows = np.flatnonzero(self.streams["kind"] != StreamKind.UNUSED)
        rows = rows[np.argsort(self.streams["quantity"][rows], kind="stable")]
        cuts, end = [0], 0
        for count in np.unique(self.streams["quantity"][rows], return_counts=True)[1].tolist():
            parts = -(-count // MAX_GROUP_SIZE)
            for part in range(parts):
                start, end = end, end + (count + part) // parts
                if end - cuts[-1] > MAX_GROUP_SIZE:
                    cuts.append(start)
        return np.split(rows, cuts[1:])


def summarise_in_batches(slots: Floats, tails: Floats) -> WindowSummary:
    """`summarise_window` for streams x slots of readings, in batches that fit the CPU's cache."""
    parts = [summarise_window(slots[rows], tails[rows]) for rows in batches(np.arange(len(slots)))]
    return WindowSummary(*map(np.concatenate, zip(*parts, strict=True)))
