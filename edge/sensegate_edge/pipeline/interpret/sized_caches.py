"""Helpers for caches that are bounded by the bytes that their items take."""

from collections.abc import Hashable
from contextlib import suppress
from typing import TypeVar

from cachetools import FIFOCache

MIB = 1024 * 1024

_Key = TypeVar("_Key", bound=Hashable)
_Item = TypeVar("_Item")


def store_if_fits(cache: FIFOCache[_Key, _Item], key: _Key, item: _Item) -> None:
    """Cache an item, unless it is larger than the whole cache."""
    with suppress(ValueError):
        cache[key] = item
