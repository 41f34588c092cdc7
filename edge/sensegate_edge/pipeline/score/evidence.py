"""The evidence against a stream: what it read, what was expected, and the neighbours used.

A stream keeps a few findings, which are saved with the scorer's snapshot. `Scorer.evidence` gives
them to the commands and pages that explain a verdict. They never leave the gateway.
"""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from sensegate_edge.core.timestamps import format_time

MAX_FINDINGS = 8  # for each stream
MAX_FINDING_AGE = 30 * 86400  # seconds, unless the stream's alert is open
_FINDINGS_BEFORE_ALERT = 3  # the earliest, which are kept while the alert is open


class Neighbour(NamedTuple):
    """A stream that another was compared with, and its own figure for the same measure."""

    device: str
    channel: str | None
    value: float | None


class Finding(NamedTuple):
    """Why one reading or one window was distrusted.

    Attributes:
        time: Of the reading, or of the window's end, in Unix seconds.
        reason: As in the verdict.
        measure: What `value` is: "reading", or a window's "mean", "mean step", "largest step" or
            "repeats". The last counts readings, and the others are in the stream's unit.
        value: What the stream showed, or None if that was not finite.
        low: The least that was expected, or None if there was no such limit.
        high: The most that was expected, or None.
    """

    time: float
    reason: str
    measure: str
    value: float | None
    low: float | None
    high: float | None
    neighbours: tuple[Neighbour, ...] = ()

    def as_row(self, unit: str | None) -> dict[str, Any]:
        """The finding as commands show it in JSON. `unit` is that of its stream."""
        return self._asdict() | {
            "time": format_time(self.time),
            "unit": None if self.measure == "repeats" else unit,
            "neighbours": [neighbour._asdict() for neighbour in self.neighbours],
        }


Findings = tuple[Finding, ...]  # oldest first


def with_finding(findings: Findings, new: Finding, is_alerted: bool) -> Findings:
    """Add a finding. When there are too many the oldest goes, unless it led to the open alert."""
    if len(findings) < MAX_FINDINGS:
        return (*findings, new)
    kept = _FINDINGS_BEFORE_ALERT if is_alerted else 0
    return (*findings[:kept], *findings[kept + 1 :], new)


def only_neighbours(findings: Findings, devices: Container[str]) -> Findings:
    """The findings, with nothing of any neighbour but these devices."""
    return tuple(
        one._replace(neighbours=tuple(each for each in one.neighbours if each.device in devices))
        for one in findings
    )


def load_findings(saved: Iterable[list[Any]]) -> Findings:
    """Findings from the lists that JSON made of them."""
    return tuple(
        Finding(*one)._replace(neighbours=tuple(Neighbour(*each) for each in one[-1]))
        for one in saved
    )


def figure(number: float, limit: float = 1e300) -> float | None:
    """A number with six significant digits, or None if it is NaN or its size reaches `limit`."""
    return float(f"{number:.6g}") if abs(number) < limit else None


def describe_finding(finding: dict[str, Any]) -> str:
    """A row of `as_row` in one line: the value, what was expected, and the neighbours' values."""
    low, high, unit = finding["low"], finding["high"], finding["unit"]
    shown = _number(finding["value"]) + (f" {unit}" if unit else "")
    parts = [f"{finding['measure']} {shown}"]
    if low is not None and high is not None:
        parts.append(f"expected {_number(low)} to {_number(high)}")
    elif low is not None:
        parts.append(f"expected at least {_number(low)}")
    elif high is not None:
        parts.append(f"expected at most {_number(high)}")
    if others := [f"{one['device']!r} {_number(one['value'])}" for one in finding["neighbours"]]:
        parts.append(f"neighbours {', '.join(others)}")
    return f"{finding['time']} {finding['reason']}: {'; '.join(parts)}"


def _number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.10g}"
