"""How far each output has come in a log, as the journal's counters hold it."""

from collections.abc import Mapping
from math import inf

PAUSED = -1
# Ends the name of a second cursor, which works through a backlog up to the split.
BEHIND = "/behind"


def delivered_through(counters: Mapping[str, int], log: str) -> float:
    cursors = (at for name, at in counters.items() if name.startswith(f"cursor/{log}/"))
    return min((at for at in cursors if at >= 0), default=inf)


def backlog_of(counters: Mapping[str, int], log: str, output: str, head: int) -> int:
    live, behind = _cursors(counters, log, output)
    waiting = head - live if live >= 0 else 0
    return waiting + (counters[f"split/{log}/{output}"] - behind if behind >= 0 else 0)


def position_of(counters: Mapping[str, int], log: str, output: str, head: int) -> int:
    return min([head, *(at for at in _cursors(counters, log, output) if at >= 0)])


def move_cursor(counters: dict[str, int], log: str, output: str, position: int = PAUSED) -> None:
    cursor = f"cursor/{log}/{output}"
    counters[cursor] = position
    if cursor + BEHIND in counters:
        counters[cursor + BEHIND] = PAUSED


def _cursors(counters: Mapping[str, int], log: str, output: str) -> tuple[int, int]:
    cursor = f"cursor/{log}/{output}"
    return counters.get(cursor, PAUSED), counters.get(cursor + BEHIND, PAUSED)
