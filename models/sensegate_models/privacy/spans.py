"""A set of time intervals, with which the agent remembers the buckets that it has released."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import itemgetter

from sensegate_models.privacy.buckets import Span

MAX_SPANS = 1024


class Spans:
    """A set of time intervals, in bounded memory.

    Beyond `MAX_SPANS` the two closest intervals are joined, so it may cover more time than was
    added, but never less.
    """

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self.spans = [(start, end) for start, end in spans]  # sorted and disjoint

    def overlaps(self, span: Span) -> bool:
        """Whether any part of the span is in the set."""
        index = bisect_right(self.spans, span[0], key=itemgetter(1))
        return index < len(self.spans) and self.spans[index][0] < span[1]

    def add(self, span: Span) -> None:
        """Add a span, and merge it with those that it touches."""
        spans = self.spans
        first = bisect_left(spans, span[0], key=itemgetter(1))
        last = bisect_right(spans, span[1], key=itemgetter(0))
        if first < last:
            span = min(span[0], spans[first][0]), max(span[1], spans[last - 1][1])
        spans[first:last] = [span]
        if len(spans) > MAX_SPANS:
            index = min(range(MAX_SPANS), key=lambda i: spans[i + 1][0] - spans[i][1])
            spans[index : index + 2] = [(spans[index][0], spans[index + 1][1])]
