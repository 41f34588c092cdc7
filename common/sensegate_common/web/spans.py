"""Works out which span of time a history page shows, from the `span` and `end` in its URL."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from sensegate_common.errors import UserError
from sensegate_common.web.tables import query_number

# Each span's length in seconds, by its name in a URL.
SPANS = {
    "hour": 3600,
    "day": 86400,
    "week": 7 * 86400,
    "month": 31 * 86400,
    "year": 366 * 86400,
    "all": math.inf,
}


class Span(NamedTuple):
    """The readings with `start < time <= end`, in Unix seconds, for the `span_picker` macro.

    Attributes:
        earlier: The `end` of the span before this one, if that has or follows a reading.
        later: The `end` of the span after this one, unless this one has the newest reading.
    """

    name: str
    start: int
    end: int
    earlier: int | None
    later: int | None


def choose_span(
    query: Mapping[str, str], first: float, last: float, default_start: float | None = None
) -> Span:
    """The span that a URL's query asks for. It ends at the newest reading unless `end` is given.

    Args:
        first: The time of the oldest reading.
        last: The time of the newest reading.
        default_start: If the URL names no span, the shortest is chosen that reaches back to this
            time. The default is `first`.

    Raises:
        UserError: The URL's span or end is not valid.
    """
    before_first, newest = math.ceil(first) - 1, math.ceil(last)
    needed = newest - (first if default_start is None else default_start)
    name = query.get("span") or next(name for name, length in SPANS.items() if length > needed)
    if name not in SPANS:
        raise UserError(f"The span in this address is none of {', '.join(SPANS)}.")
    asked_end = None if name == "all" else query_number(query, "end")
    end = newest if asked_end is None else min(max(asked_end, before_first + 1), newest)
    start = int(max(end - SPANS[name], before_first))
    earlier = start if start > before_first else None
    return Span(name, start, end, earlier, int(end + SPANS[name]) if end < newest else None)
