"""What the plots of `history` and `score` share: the time axis, the titles and saving."""

from collections import Counter
from collections.abc import Iterable
from datetime import tzinfo
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from sensegate_common.errors import UserError

DAY = 86400  # matplotlib counts days from 1970


def show_dates(panel: Axes, zone: tzinfo | None = None) -> None:
    """Label the x axis with dates and times, by default in UTC."""
    locator = AutoDateLocator(zone)  # type: ignore[no-untyped-call]
    panel.xaxis.set_major_locator(locator)
    panel.xaxis.set_major_formatter(ConciseDateFormatter(locator, zone))  # type: ignore[no-untyped-call]


def set_title(panel: Axes, name: str, reasons: Iterable[str | None], if_none: str) -> None:
    """Title a panel with its name, and a count of each reason for distrust."""
    summary = ", ".join(f"{reason} ({count})" for reason, count in Counter(reasons).most_common())
    panel.set_title(f"{name}: {summary or if_none}", loc="left", fontsize=9, parse_math=False)


def save(figure: Figure, path: Path) -> None:
    """Write the format that the path's suffix names. Raises UserError."""
    try:
        figure.savefig(path, dpi=90)
    except (OSError, ValueError, OverflowError) as error:
        raise UserError(f"The plot cannot be written to {path}: {error}") from None
