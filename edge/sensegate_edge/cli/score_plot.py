"""Draws the plot of `sensegate-edge score --plot`: each series, with untrusted windows in red."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sensegate_edge.cli.plots import DAY, save, set_title, show_dates
from sensegate_edge.pipeline.score.recorded import Row, Window

log = logging.getLogger(__name__)

MAX_SERIES = 200


def draw(path: Path, names: Sequence[str], rows: Sequence[Row], windows: Sequence[Window]) -> None:
    """Save a figure with one panel for each sensor and column. `names` are the columns' names."""
    spans: dict[tuple[str, int], list[Window]] = defaultdict(list)
    for window in windows:
        distrusted = spans[window.sensor, window.field]
        if window.judgement.verdict == "untrusted":
            distrusted.append(window)
    shown = sorted(sorted(spans, key=lambda series: -len(spans[series]))[:MAX_SERIES])
    if len(shown) < len(spans):
        log.warning("The plot shows the %d most distrusted of %d series.", len(shown), len(spans))
    by_sensor: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_sensor[row[1]].append(row)

    height = 1.5 * len(shown) + 0.5
    figure = Figure(figsize=(12, height))
    figure.subplots_adjust(0.07, 0.5 / height, 0.98, 1 - 0.3 / height, hspace=0.6)
    panels = figure.subplots(len(shown), squeeze=False)[:, 0]
    for panel, (sensor, field) in zip(panels, shown, strict=True):
        points = np.array([(row[0] / DAY, row[2][field]) for row in by_sensor[sensor]], float)
        panel.plot(*points.T, ".", markersize=1.5)
        for window in spans[sensor, field]:
            panel.axvspan(window.start / DAY, window.end / DAY, color="red", alpha=0.25, lw=0)
        reasons = (window.judgement.reason for window in spans[sensor, field])
        set_title(panel, f"{sensor}, {names[field]}", reasons, "no window distrusted")
        panel.set_xlim(windows[0].start / DAY, windows[-1].end / DAY)
        show_dates(panel)
        panel.tick_params(labelsize=8)
    save(figure, path)
