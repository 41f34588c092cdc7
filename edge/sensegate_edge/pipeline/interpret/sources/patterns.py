"""The patterns by which a profile matches topics and paths, and the templates that it fills in.

A pattern is a topic filter with named parts. `{node}` is any text within a level, `{node:REGEX}` is
text that the regular expression matches, and `{:REGEX}` is the same with no name. A template has
`{node}` for such a part, and `{/path}` for a value of the payload.
"""

import re
from collections.abc import Mapping
from functools import cached_property

_PART = re.compile(r"\{(\w*)(?::((?:[^{}]|\{[\d,]+\})+))?\}|(?<![^/])\+(?![^/])|(?:^|/)#$")
_PLACEHOLDER = re.compile(r"\{([^{}:]+)(?::(0\d{1,2}[xd]))?\}")


class Pattern:
    """A pattern, which is compiled when it is first needed.

    Args:
        is_suffix: It matches the last levels of a text, and not only the whole.
    """

    def __init__(self, text: str, is_suffix: bool = False) -> None:
        self._text, self._is_suffix = text, is_suffix
        self._literal = max(_PART.sub("\0", text).split("\0"), key=len)

    def match(self, text: str) -> dict[str, str] | None:
        """The named parts, or None if the text does not match."""
        if self._literal not in text:
            return None
        found = self.regex.search(text)
        return found and found.groupdict("")

    @cached_property
    def regex(self) -> re.Pattern[str]:
        """Raises ValueError if the pattern is malformed."""
        pieces, end = ["(?<![^/])" if self._is_suffix else "^"], 0
        for part in _PART.finditer(self._text):
            pieces += [_literal(self._text[end : part.start()]), _expression(part)]
            end = part.end()
        return compile_regex("".join([*pieces, _literal(self._text[end:]), r"\Z"]))


def compile_regex(expression: str) -> re.Pattern[str]:
    """Raises ValueError if the regular expression is malformed."""
    try:
        return re.compile(expression, re.DOTALL)
    except re.error as error:
        raise ValueError(f"its regular expression is malformed ({error.msg}). Correct it") from None


def placeholders(template: str) -> list[str]:
    """The names and paths that a template needs."""
    return [found[1] for found in _PLACEHOLDER.finditer(template)]


def fill(template: str, parts: Mapping[str, object]) -> str:
    """The template's text. A part that is missing is left out, with the slash before it."""

    def text(found: re.Match[str]) -> str:
        value = parts.get(found[1])
        if value is None:
            return "\0"
        return format(value, found[2]) if found[2] and type(value) is int else str(value)

    return _PLACEHOLDER.sub(text, template).replace("/\0", "").replace("\0", "")


def _literal(text: str) -> str:
    if stray := re.search(r"[{}#]", text):
        raise ValueError(
            f"its {stray[0]} is out of place. Write a part as {{name}} or {{name:REGEX}}, "
            "and # only as the whole last level"
        )
    return re.escape(text)


def _expression(part: re.Match[str]) -> str:
    wildcards = {"+": "[^/]+", "/#": "(?:/.*)?", "#": ".*"}
    group = f"?P<{part[1]}>" if part[1] else "?:"
    return wildcards.get(part[0]) or f"({group}{part[2] or '[^/]+'})"
