"""The methods that the sensor-trust benchmark compares: SenseGate's scorer and two baselines."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from sensegate_edge.core.readings import Field, layout_of
from sensegate_edge.pipeline.score import Scorer, ScoreSettings
from sensegate_edge.pipeline.score.recorded import Window, score_windows
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime
from sensegate_models.sensor_trust.windows import WINDOW_SECONDS

Alarms = set[tuple[str, int]]  # each is a sensor and a window's number
Method = Callable[[pd.DataFrame, float], Alarms]
"""From readings, and the end of calibration, to the windows whose temperature it distrusts."""


def new_scorer() -> Scorer:
    return Scorer(ScoreSettings(), open_runtime(), STANDARD)


def run_scorer(
    scorer: Scorer, table: pd.DataFrame, until: float, attributes: Sequence[str]
) -> Iterator[Window]:
    scorer.calibrate_until = until
    layout = layout_of(tuple(Field(name, None, STANDARD[name].unit, name) for name in attributes))
    values = table[list(attributes)].to_numpy(float).tolist()
    rows = zip(table["time"].tolist(), map(str, table["sensor"].tolist()), values, strict=True)
    return score_windows(scorer, layout, rows)


def sensegate(table: pd.DataFrame, until: float) -> Alarms:
    attributes = [name for name in ("temperature", "humidity") if name in table]
    return untrusted_windows(run_scorer(new_scorer(), table, until, attributes))


def untrusted_windows(windows: Iterable[Window]) -> Alarms:
    """The windows in which the first attribute is untrusted."""
    return {
        (window.sensor, int(window.start // WINDOW_SECONDS))
        for window in windows
        if window.field == 0 and window.judgement.verdict == "untrusted"
    }


def rules(table: pd.DataFrame, until: float) -> Alarms:
    """A z-score over 3, a flat window, or a step larger than any in calibration."""
    windows, known = _statistics(table, until)
    sensors = windows.index.get_level_values("sensor")
    calibration = table[table["time"] < until].groupby("sensor")["temperature"]
    centre, spread = (
        part.reindex(sensors).to_numpy() for part in (calibration.mean(), calibration.std())
    )
    largest_step = known["step"].groupby("sensor").max().reindex(sensors).to_numpy()
    far = np.maximum(windows["max"] - centre, centre - windows["min"]) > 3 * spread
    return _alarms(windows[far | (windows["std"] == 0) | (windows["step"] > largest_step)])


def isolation_forest(table: pd.DataFrame, until: float) -> Alarms:
    """Scikit-learn's, on the windows' statistics, set to suspect 2% of those in calibration."""
    from sklearn.ensemble import IsolationForest

    windows, known = (part.fillna(0) for part in _statistics(table, until))
    forest = IsolationForest(contamination=0.02, random_state=0).fit(known)
    return _alarms(windows[forest.predict(windows) < 0])


METHODS: dict[str, Method] = {
    "SenseGate": sensegate,
    "rules": rules,
    "IsolationForest": isolation_forest,
}


def _statistics(table: pd.DataFrame, until: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    steps = table.groupby("sensor")["temperature"].diff().abs()
    table = table.assign(window=table["time"] // WINDOW_SECONDS, step=steps)
    grouped = table.groupby(["sensor", "window"])
    windows = grouped["temperature"].agg(["mean", "std", "min", "max"])
    windows = windows.assign(step=grouped["step"].max(), mean_step=grouped["step"].mean())
    return windows, windows[windows.index.get_level_values("window") < until // WINDOW_SECONDS]


def _alarms(windows: pd.DataFrame) -> Alarms:
    return {(str(sensor), int(window)) for sensor, window in windows.index}
