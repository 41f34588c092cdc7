"""Draws the plot of `sensegate-edge history --plot`: each stream, coloured by its verdicts."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sensegate_common.errors import UserError
from sensegate_edge.cli.plots import DAY, save, set_title, show_dates
from sensegate_edge.pipeline.score.evidence import Finding
from sensegate_edge.store.history import HistoryPoint, StreamKey

MAX_PANELS = 40
_COLOURS = {"unknown": "tab:gray", "trusted": "tab:blue", "untrusted": "tab:red"}


def draw(
    path: Path,
    device: str,
    streams: Mapping[StreamKey, Sequence[HistoryPoint]],
    findings: Mapping[StreamKey, Sequence[Finding]],
    zone: tzinfo,
) -> None:
    """Save a figure with a panel for each stream of numbers."""
    numeric = {
        key: numbers
        for key, points in streams.items()
        if (numbers := [one for one in points if isinstance(one.value, int | float)])
    }
    if not 0 < len(numeric) <= MAX_PANELS:
        raise UserError(
            f"A plot shows 1 to {MAX_PANELS} streams of numbers, and {len(numeric)} match. "
            "Choose some with --attribute or --channel."
        )
    figure = Figure(figsize=(12, 2.2 * len(numeric) + 0.5), layout="constrained")
    panels = figure.subplots(len(numeric), squeeze=False, sharex=True)[:, 0]
    for panel, (key, points) in zip(panels, numeric.items(), strict=True):
        _draw_stream(panel, points, findings.get(key, ()))
        reasons = (one.reason for one in points if one.verdict == "untrusted")
        set_title(panel, f"{device}, {key.label}", reasons, "no reading distrusted")
        panel.set_ylabel(key.unit or "", parse_math=False)
    show_dates(panels[-1], zone)
    panels[-1].xaxis.set_label_text(str(zone))
    save(figure, path)


def _draw_stream(panel: Axes, points: Sequence[HistoryPoint], findings: Sequence[Finding]) -> None:
    for verdict, colour in _COLOURS.items():
        if chosen := [(one.time / DAY, one.value) for one in points if one.verdict == verdict]:
            panel.plot(*zip(*chosen, strict=True), ".", color=colour, markersize=3, label=verdict)
    # Other measures, such as a mean step, are not on the scale of the readings.
    levels = [one for one in findings if one.measure in ("reading", "mean")]
    limits = [(f.time / DAY, end) for f in levels for end in (f.low, f.high) if end is not None]
    others = [(f.time / DAY, n.value) for f in levels for n in f.neighbours if n.value is not None]
    for marks, style, label in ((limits, "k_", "expected range"), (others, "gx", "neighbours")):
        if marks:
            panel.plot(*zip(*marks, strict=True), style, markersize=8, label=label)
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
