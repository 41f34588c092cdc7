"""Writes a field's path with stars, so that a rule for it matches every item of a list."""

import re
from collections.abc import Sequence
from functools import cached_property

_FIRST_ITEM = re.compile(r"/0(?=/|$)")
_XML_INDEX = re.compile(r"\[\d+\]$")
_has_digit = re.compile(r"\d").search


class PathPatterns:
    """Patterns for the paths of one record."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths

    def for_field(self, path: str, stable_path: str) -> str | None:
        """The path with a star for each index, and for each key that is a time or a device.

        It is None if there is no such step.
        """
        if not _has_digit(path):
            return None
        steps, pattern, end = path.split("/")[1:], "", 0
        for number, step in enumerate(steps, 1):
            is_index = step.isdigit() and path[:end] in self._lists
            is_variable = _has_digit(step) and number < len(steps) and step not in stable_path
            if _XML_INDEX.search(step):
                pattern += "/" + _XML_INDEX.sub("*", step)
            else:
                pattern += "/*" if is_index or is_variable else f"/{step}"
            end += 1 + len(step)
        return pattern if pattern != path else None

    @cached_property
    def _lists(self) -> set[str]:
        """The paths that have an item 0. Other numbers are keys, such as a channel's."""
        return {path[: one.start()] for path in self._paths for one in _FIRST_ITEM.finditer(path)}
