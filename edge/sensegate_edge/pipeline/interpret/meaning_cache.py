"""Remembers the meanings of fields, within a bound on memory.

It is a segmented LRU cache. A new meaning is on probation until a second message uses it, and new
ones evict only each other. So a flood of fields that never return cannot evict the site's devices.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from cachetools import LRUCache

_MAX_PROTECTED_BYTES = 24 * 1024 * 1024
_MAX_TOTAL_BYTES = 32 * 1024 * 1024  # probation has all that the protected segment does not use

_Item = TypeVar("_Item")


class MeaningCache(Generic[_Item]):
    """A mapping from a field's key to its meaning. `size_of` gives a meaning's bytes."""

    def __init__(self, size_of: Callable[[_Item], int]) -> None:
        self._probation: LRUCache[str, _Item] = LRUCache(_MAX_TOTAL_BYTES, size_of)
        self._protected: LRUCache[str, _Item] = LRUCache(_MAX_PROTECTED_BYTES, size_of)

    def get(self, key: str) -> _Item | None:
        return self._protected.get(key) or self._probation.get(key)

    def put(self, key: str, item: _Item) -> None:
        (self._protected if key in self._protected else self._probation)[key] = item
        while self._probation.currsize + self._protected.currsize > _MAX_TOTAL_BYTES:
            self._probation.popitem()

    def promote(self, keys: Iterable[str]) -> None:
        """End the probation of meanings that have been used again."""
        for key in keys:
            if key in self._probation:
                self._protected[key] = self._probation.pop(key)

    def items(self) -> Iterator[tuple[str, _Item]]:
        """Those on probation come first."""
        yield from self._probation.items()
        yield from self._protected.items()

    def remove(self, key: str) -> None:
        self._probation.pop(key, None)
        self._protected.pop(key, None)

    def remove_if(self, is_removed: Callable[[_Item], bool]) -> None:
        for segment in (self._probation, self._protected):
            for key in [key for key, item in segment.items() if is_removed(item)]:
                del segment[key]
