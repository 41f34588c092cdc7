"""Judges a site's streams one window at a time, and learns from them as it goes."""

from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats, sigmoid
from sensegate_models.sensor_trust import gaps, rules
from sensegate_models.sensor_trust.comparison import Comparison, Scene
from sensegate_models.sensor_trust.evidence import batches, find_thresholds, weigh, without
from sensegate_models.sensor_trust.faults import with_faults
from sensegate_models.sensor_trust.learner import Learner, examples
from sensegate_models.sensor_trust.memory import (
    HISTORY_WINDOWS,
    NOBODY,
    PAST,
    STREAM,
    Flags,
    Nature,
    Rows,
    blank,
    coarse,
    shorten,
)
from sensegate_models.sensor_trust.newcomers import OWN_WINDOWS, lend_profiles
from sensegate_models.sensor_trust.profiles import FEWEST_WINDOWS, fit_profiles
from sensegate_models.sensor_trust.recurrent import DRIFTING, STUCK
from sensegate_models.sensor_trust.windows import (
    AGE,
    COUNT,
    DAY_WINDOWS,
    WINDOW_SLOTS,
    Summary,
    summarise,
)

WARM_UP_WINDOWS = 10  # sound windows before a stream's first verdict
RELEARN_WINDOWS = 30 * DAY_WINDOWS  # a sensor that was moved must not be distrusted for ever
GROUP_SIZE = 64  # neighbours are sought within a group, which keeps the work linear
_REFIT_EVERY = 6  # windows, and twice as often in a stream's first two days
_LEAD_UP_WINDOWS = 6
_LONGEST_GAP = HISTORY_WINDOWS * WINDOW_SLOTS  # across which a step is still measured
_DOUBT = 3.0  # evidence this far above the threshold is beyond doubt


class Verdicts(NamedTuple):
    """For each stream. Trust is under a half if the window is faulty, and NaN if unknown."""

    trust: Floats
    reasons: Rows  # of rules.REASONS


class Detector:
    example_pairs = 24  # made from each window

    def __init__(self, learner: Learner, false_alarms: float) -> None:
        self.learner = learner
        self._false_alarms = false_alarms
        self.streams = blank(STREAM, 0)
        self.past = blank(PAST, 0, HISTORY_WINDOWS)
        self.window = 0  # the last one judged, counted from 1970
        self.changed = True  # whoever saves it may clear this

    def grow(self, rows: int) -> None:
        if (more := rows - len(self.streams)) > 0:
            self.streams = np.concatenate([self.streams, blank(STREAM, more)])
            self.past = np.concatenate([self.past, blank(PAST, more, HISTORY_WINDOWS)])

    def follow(
        self, row: int, nature: Nature, quantity: int, sibling: int, tolerance: float = 0
    ) -> None:
        """Start a stream in a row that is free."""
        streams, self.changed = self.streams, True
        streams["nature"][row], streams["quantity"][row] = nature, quantity
        streams["sibling"][row], streams["tolerance"][row] = sibling, tolerance
        if sibling != NOBODY and streams["sibling"][sibling] == NOBODY:
            streams["sibling"][sibling] = row

    def forget(self, rows: Rows) -> None:
        self.changed |= len(rows) > 0
        self.streams[rows], self.past[rows] = blank(STREAM), blank(PAST)
        for links in (self.streams["sibling"], self.streams["profile"]["neighbours"]):
            links[np.isin(links, rows)] = NOBODY
        self.learner.forget(rows)

    def judge(self, window: int, slots: Floats, failed: Flags, vouched: bool = False) -> Verdicts:
        """Judge one window of every row. `failed` says where an instant check did.

        A window that is `vouched` for is learned from, whatever the network makes of it.
        """
        self._move_to(window)
        streams = self.streams
        summary = summarise_all(slots, streams["tail"])
        heard = summary.measures[:, COUNT] > 0
        learned = streams["profile"]["windows"]
        rows = np.flatnonzero(heard & (learned >= FEWEST_WINDOWS) & rules.is_steady(streams))
        ready = heard & (learned >= WARM_UP_WINDOWS)
        certain = np.where(ready, rules.certain_faults(streams, summary), rules.NO_FAULT)
        broken = failed | (certain != rules.NO_FAULT)
        suspected = streams["suspect_run"] > 0

        scene = Scene(streams, summary, window)
        thresholds = find_thresholds(streams, self.past, self._false_alarms)
        neighbours = without(streams["profile"]["neighbours"], broken | suspected)
        evidence = np.full(len(streams), np.nan, np.float32)
        evidence[rows], kinds, compared = weigh(self.learner, scene, self.past, rows, neighbours)
        margin = gaps.or_else(evidence - thresholds, -_DOUBT)
        faulty = broken | (ready & (margin > 0) & (not vouched))
        sound = heard & ~faulty
        creeping = rules.follow_creep(streams, scene.levels, sound) & sound
        faulty |= creeping
        reasons = np.where(creeping, DRIFTING, certain)
        kinds[(kinds == DRIFTING) & (compared.error != compared.error)] = rules.UNUSUAL
        reasons[rows] = np.where(reasons[rows] == rules.NO_FAULT, kinds, reasons[rows])
        trust = np.where(broken | creeping, 0, np.where(ready, sigmoid(-margin), np.nan))

        # A lone, mild alarm may be false. Leaving those out would lower the threshold for ever.
        ordinary = sound | (~broken & ~suspected & (margin < _DOUBT))
        self._remember(summary, rows, compared, sound, np.where(ordinary & ready, evidence, np.nan))
        rng = np.random.default_rng(window % 2**32)
        self._practise(scene, slots, rows[ordinary[rows]], without(neighbours, faulty), rng)
        self._carry_on(summary, faulty, reasons)
        # What came before a borrowed profile may have been a fault that the stream arrived with.
        candidates = sound & rules.is_steady(streams) & (not vouched)
        self.past["sound"][lend_profiles(streams, summary, candidates)] = False
        self.refit(self._due_for_refit(sound))
        return Verdicts(trust.astype(np.float32), reasons)

    def refit(self, rows: Rows) -> None:
        """It ends every judgement, and every mark."""
        wanted, self.changed = np.zeros(len(self.streams), bool), True
        wanted[rows] = True
        for group in self._groups():
            if wanted[group].any():
                fitted = fit_profiles(self.streams, self.past, group, self.window % HISTORY_WINDOWS)
                # After an outage or a long fault, the old profile is better than a thin new one.
                had = gaps.or_else(self.streams["profile"]["windows"][group])
                fit = wanted[group] & (fitted["windows"] >= np.minimum(had, OWN_WINDOWS))
                self.streams["profile"][group[fit]] = fitted[fit]

    def start_afresh(self, rows: Rows) -> None:
        """Take these streams as they are now for normal."""
        fresh = blank(STREAM, len(rows))
        for name in ("nature", "quantity", "sibling", "tolerance"):
            fresh[name] = self.streams[name][rows]
        self.streams[rows], self.past["sound"][rows] = fresh, False

    def _groups(self) -> list[Rows]:
        """A large quantity is split, and small ones share a group."""
        rows = np.flatnonzero(self.streams["nature"] != Nature.UNUSED)
        rows = rows[np.argsort(self.streams["quantity"][rows], kind="stable")]
        cuts, end = [0], 0
        for count in np.unique(self.streams["quantity"][rows], return_counts=True)[1].tolist():
            parts = -(-count // GROUP_SIZE)
            for part in range(parts):
                start, end = end, end + (count + part) // parts
                if end - cuts[-1] > GROUP_SIZE:
                    cuts.append(start)
        return np.split(rows, cuts[1:])

    def _move_to(self, window: int) -> None:
        ahead = window - self.window
        passed = np.arange(ahead if 0 < ahead < HISTORY_WINDOWS else HISTORY_WINDOWS)
        self.past[:, (window - passed) % HISTORY_WINDOWS] = blank(PAST)
        self.streams["tail"][:, AGE] += (ahead - 1) * WINDOW_SLOTS if ahead > 0 else np.nan
        self.streams["tail"][~(self.streams["tail"][:, AGE] < _LONGEST_GAP)] = np.nan
        self.window = window

    def _remember(
        self, summary: Summary, rows: Rows, compared: Comparison, sound: Flags, evidence: Floats
    ) -> None:
        now = self.past[:, self.window % HISTORY_WINDOWS]
        now["measures"], now["blocks"] = shorten(summary.measures), coarse(summary.blocks, 16)
        now["sound"], now["evidence"] = sound, np.clip(evidence, -50, 50)
        now["measures"][rows], now["judged"][rows] = shorten(compared.measures), True
        recent = gaps.or_else(self.streams["recent_error"][rows])
        change = gaps.or_else(compared.error - recent) * sound[rows]
        self.streams["recent_error"][rows] = recent + change / 6

    def _practise(
        self, scene: Scene, slots: Floats, rows: Rows, neighbours: Rows, rng: np.random.Generator
    ) -> None:
        """Learn to tell some of these windows from the same windows with faults."""
        rows = np.resize(rng.permutation(rows), min(self.example_pairs, 4 * len(rows)))
        if not len(rows):
            return
        streams = self.streams[rows]
        # Neighbours and siblings come and go, so some examples do without them.
        absent = rng.random(neighbours[rows].shape) < rng.choice([0, 0, 0, 0.5, 1], (len(rows), 1))
        neighbours = np.where(absent, NOBODY, neighbours[rows])
        siblings = np.where(rng.random(len(rows)) < 0.15, NOBODY, streams["sibling"])
        # A sibling may be the one that is wrong. Another device's stands in for that.
        siblings = np.where(rng.random(len(rows)) < 0.06, np.roll(siblings, 1), siblings)
        faulty, tails = with_faults(slots[rows], streams, (neighbours == NOBODY).all(axis=1), rng)
        sound_tails = np.where(rng.random((len(rows), 1)) < 0.25, np.nan, streams["tail"])
        summary = summarise(np.vstack([slots[rows], faulty]), np.vstack([sound_tails, tails]))
        twice = np.tile(rows, 2)
        compared = scene.compare(twice, summary, np.tile(neighbours, (2, 1)), np.tile(siblings, 2))
        labels = np.arange(len(twice)) >= len(rows)
        self.learner.add(examples(compared.features, labels, twice, self.window))
        self.learner.take_lesson(rng)

    def _carry_on(self, summary: Summary, faulty: Flags, reasons: Rows) -> None:
        streams, heard = self.streams, summary.measures[:, COUNT] > 0
        streams["tail"] = summary.tail
        streams["age"] += heard
        streams["suspect_run"] = np.where(
            faulty, streams["suspect_run"] + 1, streams["suspect_run"] * ~heard
        )
        # What led up to a lasting fault was its beginning, and is not to be learned from.
        lately = (self.window - np.arange(_LEAD_UP_WINDOWS)) % HISTORY_WINDOWS
        lead_up = np.ix_(np.flatnonzero(faulty & (streams["suspect_run"] == 2)), lately)
        self.past["evidence"][lead_up], self.past["sound"][lead_up] = np.nan, False
        overdue = (streams["suspect_run"] >= RELEARN_WINDOWS) & heard & (reasons != STUCK)
        if overdue.any():
            self.start_afresh(np.flatnonzero(overdue))

    def _due_for_refit(self, sound: Flags) -> Rows:
        """Groups take turns, so that no one window holds up the agent for long."""
        learned = gaps.or_else(self.streams["profile"]["windows"])
        every = np.where(learned < 2 * DAY_WINDOWS, _REFIT_EVERY // 2, _REFIT_EVERY)
        known = self.past["sound"].sum(axis=1)
        young = learned < WARM_UP_WINDOWS
        # A stream's first two profiles do not wait for a turn.
        wanted = np.where(learned < FEWEST_WINDOWS, FEWEST_WINDOWS, WARM_UP_WINDOWS)
        turns = np.zeros(len(sound), int)
        for turn, group in enumerate(self._groups()):
            turns[group] = self.window + turn
        return np.flatnonzero(sound & np.where(young, known >= wanted, turns % every == 0))


def summarise_all(slots: Floats, tails: Floats) -> Summary:
    parts = [summarise(slots[rows], tails[rows]) for rows in batches(np.arange(len(slots)))]
    return Summary(*map(np.concatenate, zip(*parts, strict=True)))
