"""Measures the utility and the leakage of each privacy policy, and recommends one.

Each policy is applied in two ways: by the SITA paper's row-by-row transform, and by the gateway's
real release stage. Utility is how well CO2 can be predicted from the result. Leakage is what an
attacker learns from it of occupancy, rooms and times.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import isnan, nan
from typing import Any, NamedTuple

import pandas as pd
from tqdm import tqdm

from sensegate_cloud.lab.studies.privacy.building_data import Building
from sensegate_cloud.lab.studies.privacy.leakage import OccupancyAttack, OriginAttack
from sensegate_cloud.lab.studies.privacy.releases import PAPER_POLICIES, GatewayReleases, paper_view
from sensegate_cloud.lab.studies.privacy.utility import Co2Prediction, floor_hour_error
from sensegate_models.privacy.levels import Policy

PAPER, GATEWAY = "paper", "gateway"
COMBINED_POLICIES = ("3134", "2134", "2132", "2124")
LEAKS = ("occupancy_leak", "room_leak", "time_leak")
_MIN_LEAK_DIFFERENCE = 0.03  # a smaller difference in leakage decides nothing
_DEFAULT_MAE_MARGIN = 0.1
_DEFAULT_FLOOR_ERROR = 10

Row = dict[str, Any]


class AccuracyTarget(NamedTuple):
    """The utility that a recommended policy must keep. A limit of None does not apply.

    Attributes:
        min_r2: The least R² of predicted CO2.
        max_mae: The greatest mean absolute error of predicted CO2, in ppm.
        max_floor_error: The greatest mean error of a floor's hourly CO2, in ppm.
    """

    min_r2: float | None
    max_mae: float | None
    max_floor_error: float | None

    def or_default(self, everything: Row) -> "AccuracyTarget":
        """If no limit is set: an MAE within 10% of that of 4444, whose results are in `everything`,
        and floor means within 10 ppm.
        """
        if any(limit is not None for limit in self):
            return self
        return AccuracyTarget(
            None, round(everything["mae"] * (1 + _DEFAULT_MAE_MARGIN), 1), _DEFAULT_FLOOR_ERROR
        )

    def is_met_by(self, row: Row) -> bool:
        return (
            row["mae"] is not None
            and row["released"] >= 0.9  # the errors say nothing of what was withheld
            and (self.min_r2 is None or row["r2"] >= self.min_r2)
            and (self.max_mae is None or row["mae"] <= self.max_mae)
            and (self.max_floor_error is None or row["floor_error"] <= self.max_floor_error)
        )

    def __str__(self) -> str:
        words = ("R² of {:g} or more", "MAE within {:g} ppm", "floor-hour error within {:g} ppm")
        return " and ".join(w.format(n) for w, n in zip(words, self, strict=True) if n is not None)


class Experiment:
    """The study of one building.

    Args:
        k: The fewest rooms that the gateway aggregates together.
        max_rows: The most rows that a regressor is trained or tested on.
        folds: The folds of shuffled cross-validation; 1 means one 80/20 split.
    """

    def __init__(self, building: Building, k: int, max_rows: int, folds: int) -> None:
        self._building = building
        self.prediction = Co2Prediction(building, max_rows, folds)
        # Folds of days, since a holiday in a final test period would hide a real leak.
        self.occupancy = OccupancyAttack(building, day_folds=2)
        self.origin = OriginAttack(building)
        self._views: dict[str, Callable[[str], pd.DataFrame]] = {
            PAPER: partial(paper_view, building),
            GATEWAY: GatewayReleases(building, k).view,
        }

    def run(self, extra_policies: Sequence[str]) -> tuple[list[Row], list[Row]]:
        """A row for each policy and way to release, and the scores of every regressor."""
        policies = dict.fromkeys((*PAPER_POLICIES, *COMBINED_POLICIES, *extra_policies))
        cases = [{"policy": policy, "release": way} for policy in policies for way in self._views]
        summary, regressions = [], []
        measured: dict[int, tuple[Row, list[Row]]] = {}  # many policies give identical releases
        for case in tqdm(cases, "releases", disable=None):
            view = self._views[case["release"]](case["policy"])
            view = view[["place", "time", *self._building.attributes]].astype(float)
            digest = hash(view.to_numpy().tobytes())
            if digest not in measured:
                measured[digest] = self._measure(view)
            row, scores = measured[digest]
            summary.append(case | row)
            regressions += [case | score for score in scores]
        return summary, regressions

    def _measure(self, view: pd.DataFrame) -> tuple[Row, list[Row]]:
        scores = self.prediction.scores(view)
        shuffled, forward = (
            min((s for s in scores if s["split"] == split), key=lambda s: s["mae"], default={})
            for split in ("shuffled", "forward")
        )
        room, time = self.origin.accuracies(view)
        leaks = (
            self.occupancy.precision(view) - self.occupancy.baseline,
            room - self.origin.room_baseline if self._building.rows.room.any() else nan,
            time - self.origin.time_baseline,
        )
        row = {
            "released": _rounded(view.co2.notna().mean(), 2),
            "shuffled_r2": _rounded(shuffled.get("r2", nan), 2),
            "shuffled_mae": _rounded(shuffled.get("mae", nan), 1),
            "model": forward.get("model"),
            "r2": _rounded(forward.get("r2", nan), 2),
            "mae": _rounded(forward.get("mae", nan), 1),
            "rmse": _rounded(forward.get("rmse", nan), 1),
            "floor_error": _rounded(floor_hour_error(self._building, view), 1),
        }
        # An attacker who does worse with the release can ignore it.
        return row | {
            name: _rounded(0 if leak < 0 else leak, 2)
            for name, leak in zip(LEAKS, leaks, strict=True)
        }, scores


def recommend(summary: Sequence[Row], accuracy: AccuracyTarget) -> Row | None:
    """Of the gateway's releases that meet the target, the one that leaks least of occupancy, then
    of rooms, then of times. Ties go to the stricter policy.
    """
    fit = [row for row in summary if row["release"] == GATEWAY and accuracy.is_met_by(row)]
    for leak in LEAKS:
        least = min((row[leak] or 0 for row in fit), default=0)
        fit = [row for row in fit if (row[leak] or 0) <= least + _MIN_LEAK_DIFFERENCE]
    return min(fit, key=lambda row: sum(Policy.parse(row["policy"]).in_effect()), default=None)


def _rounded(number: float, digits: int) -> float | None:
    return None if isnan(number) else round(float(number), digits)
