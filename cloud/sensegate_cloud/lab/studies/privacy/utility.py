"""Measures how useful released building data is, for the privacy study.

One measure is the SITA paper's: how well five regressors predict CO2 from it. The other is the
error of each floor's hourly mean. A `view` has the released place, time and values of each row.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.tree import DecisionTreeRegressor

from sensegate_cloud.lab.studies.privacy.building_data import MIN_ROWS, PAPER_RANGES, Building
from sensegate_cloud.lab.studies.privacy.releases import (
    calendar_features,
    floor_numbers,
    hour_starts,
)
from sensegate_common.errors import UserError

REGRESSORS = ("LR", "RR", "RF", "GBR", "DTR")
SEED = 10  # the paper's
_TEST_FRACTION = 0.2


def _regressors() -> Iterator[tuple[str, Any]]:
    """With scikit-learn's defaults as in the paper, but for a smaller forest, which is quicker."""
    yield "LR", LinearRegression()
    yield "RR", Ridge()
    yield "RF", RandomForestRegressor(30, random_state=SEED)
    yield "GBR", GradientBoostingRegressor(random_state=SEED)
    yield "DTR", DecisionTreeRegressor(random_state=SEED)


class Co2Prediction:
    """Trains regressors of CO2 on a view, and scores them against the true readings.

    It uses a shuffled split as in the paper, and also a forward split that tests on the latest
    rows.

    Args:
        max_rows: The most rows to train or test on.
        folds: The folds of the shuffled split; 1 means one 80/20 split.
    """

    def __init__(self, building: Building, max_rows: int, folds: int) -> None:
        self._building, self._max_rows = building, max_rows
        rows = building.rows
        within = [rows[name].between(*PAPER_RANGES[name]) for name in building.attributes]
        kept = np.flatnonzero(np.logical_and.reduce(within))
        times = rows.time.to_numpy()[kept]
        if len(kept) < MIN_ROWS or times[0] == times[int(len(kept) * (1 - _TEST_FRACTION))]:
            ranges = ", ".join("{} {} to {}".format(n, *PAPER_RANGES[n]) for n in PAPER_RANGES)
            raise UserError(f"Too few rows lie in the paper's ranges ({ranges}). Check the units.")
        self.outside = len(rows) - len(kept)
        early = times < times[int(len(kept) * (1 - _TEST_FRACTION))]
        shuffler = (
            KFold(folds, shuffle=True, random_state=SEED)
            if folds > 1
            else ShuffleSplit(1, test_size=_TEST_FRACTION, random_state=SEED)
        )
        self._splits = [("shuffled", kept[a], kept[b]) for a, b in shuffler.split(kept)]
        self._splits.append(("forward", kept[early], kept[~early]))

    def scores(self, view: pd.DataFrame) -> list[dict[str, Any]]:
        """One for each split and regressor, or none where too little CO2 was released."""
        building, released = self._building, view.co2.to_numpy()
        when = calendar_features(building, view.time)[["date", "hour"]]
        features = view.drop(columns=["co2", "time"]).join(when).fillna(0).to_numpy()
        truth, rng = building.rows.co2.to_numpy(), np.random.default_rng(SEED)
        scores = []
        for split, *parts in self._splits:
            train, test = (rng.permutation(part[~np.isnan(released[part])]) for part in parts)
            if min(len(train), len(test)) < 2:
                return []
            train, test = train[: self._max_rows], test[: self._max_rows]
            for name, model in _regressors():
                predicted = model.fit(features[train], released[train]).predict(features[test])
                scores.append(
                    {
                        "split": split,
                        "model": name,
                        "r2": r2_score(truth[test], predicted),
                        "mae": mean_absolute_error(truth[test], predicted),
                        "rmse": root_mean_squared_error(truth[test], predicted),
                        "r2_as_released": r2_score(released[test], predicted),
                    }
                )
        means = pd.DataFrame(scores).groupby(["split", "model"], sort=False).mean()
        return list(means.round(3).reset_index().to_dict("records"))


def floor_hour_error(building: Building, view: pd.DataFrame) -> float:
    """The mean error in ppm of each floor's hourly CO2, as read from the release."""
    rows = building.rows
    # Rows that the release labels alike cannot be told apart, so they share one value.
    alike = [view.place, hour_starts(building, view.time).fillna(0)]
    weight = 1 / view.co2.groupby([*alike, rows.room]).transform("size")  # rooms weigh equally
    total = (view.co2 * weight).groupby(alike).transform("sum")
    seen = total / weight.groupby(alike).transform("sum")
    floor = floor_numbers(building)
    both = pd.DataFrame({"true": rows.co2, "seen": seen.where(view.co2.notna())})
    rooms = both.groupby([floor, hour_starts(building, rows.time), rows.room]).mean()
    floors = rooms.groupby(level=[0, 1]).mean()
    return float((floors.true - floors.seen).abs().mean())
