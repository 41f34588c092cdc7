"""A release as one plain mapping for each reading, which every format starts from."""

from functools import lru_cache
from typing import Any

from sensegate_edge.core.readings import Judgement, Layout, Place, Released
from sensegate_edge.core.timestamps import format_time

Row = dict[str, Any]


def heading(release: Released) -> Row:
    """What all the readings of a release share."""
    row: Row = {
        "device": release.device,
        "time": None if release.time is None else format_time(release.time),
    }
    if release.time_replaced:
        row["time_replaced"] = True
    if release.time_unknown:
        row["time_unknown"] = True
    return row


def rows(release: Released) -> list[Row]:
    blanks = _cached_blank_rows(release.layout, release.place, release.judgements)
    return [{**blank, "value": value} for blank, value in zip(blanks, release.values, strict=True)]


def blank_rows(layout: Layout, place: Place, judgements: tuple[Judgement, ...] | None) -> list[Row]:
    known_place = {part: name for part, name in place._asdict().items() if name is not None}
    blanks = []
    for index, field in enumerate(layout.fields):
        row: Row = {
            **known_place,
            "attribute": field.attribute,
            "channel": field.channel,
            "value": None,
            "unit": field.unit,
        }
        if field.unit_guessed:
            row["unit_guessed"] = True
        if field.unit_doubtful:
            row["unit_doubtful"] = True
        if judgements is not None:
            row["trust"], row["verdict"], reason, *_ = judgements[index]
            if reason is not None:
                row["reason"] = reason
        if field.path is not None:
            row["path"] = field.path
        blanks.append(row)
    return blanks


_cached_blank_rows = lru_cache(maxsize=1024)(blank_rows)
