"""Searches and sorts rows by the text that a page shows, ignoring case, accents and punctuation.

A word of a query matches the start of a word in a row, so "temp" finds "temperature", and
"trusted" does not find "untrusted". A number matches only a whole number, so "2" finds neither
"co2" nor "20". "floor 2", "room 413" and "lab-7" each match as a phrase.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TypeVar

Item = TypeVar("Item")

MAX_QUERY_CHARS = 300
_MAX_CACHED_TEXTS = 8192
_MAX_CACHED_CHARS = 200
# Letters that Unicode does not decompose into a base letter and an accent.
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
# A word keeps the sign and the decimal points of its numbers.
_WORD = re.compile(r"(?:(?<!\S)-(?=\d))?[^\W_]+(?:(?<=\d)\.\d[^\W_]*)*")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_TERM = re.compile(r"(?:floor|room|zone)\s+(?:[a-z]?-?\d\S*|[a-z](?!\S))|\S+")
_START_OF_AN_ID = re.compile(r"(?=.*[a-f])[0-9a-f]{6,}|0\d+")  # hexadecimal, or padded with zeros
_FIRST_UNSPACED_LETTER = "\u0e00"  # Thai, Chinese and Japanese put no spaces between words
_NUMBER = re.compile(r"(?:(?<!\S)-)?[0-9]+")
_COMPLEMENT = str.maketrans("0123456789", "9876543210")


class Query:
    """What a user has typed into a search box. It is false if it is blank."""

    def __init__(self, typed: str) -> None:
        self.terms = [_pattern(term) for term in _TERM.findall(fold(typed[:MAX_QUERY_CHARS]))]

    def __bool__(self) -> bool:
        return bool(self.terms)

    def matches(self, text: str) -> bool:
        """Whether every term is in a text that `searchable` has made."""
        return all(term.search(text) for term in self.terms)

    def filter(
        self, items: Iterable[Item], shown: Callable[[Item], Iterable[str | None]]
    ) -> list[Item]:
        """The items that match, in their order. `shown` gives the texts of an item's row."""
        return [item for item in items if not self or self.matches(searchable(*shown(item)))]


def searchable(*texts: str | None) -> str:
    """The words of some texts, in the form that a query matches. No phrase spans two texts."""
    return "|".join(
        [
            _cached_words(text) if len(text) <= _MAX_CACHED_CHARS else _words(text)
            for text in texts
            if text
        ]
    )


def natural_key(*texts: str | None) -> str:
    """A sort key by which room-2 comes before room-10, and Éclair before Fig."""
    return "\0".join([_cached_sort_key(text[:_MAX_CACHED_CHARS]) if text else "" for text in texts])


def fold(text: str) -> str:
    """The text in lower case, without accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN_LETTERS)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _split(folded: str) -> list[str]:
    return _WORD.findall(_THOUSANDS_SEPARATOR.sub("", folded))


def _words(text: str) -> str:
    """Each word after a space. A name such as outdoorTemp is there both whole and in parts."""
    forms = dict.fromkeys((text, _CAMEL_CASE.sub(" ", text)))
    return "|".join(" " + " ".join(_split(fold(form))) for form in forms)


_cached_words = lru_cache(_MAX_CACHED_TEXTS)(_words)


def _pattern(term: str) -> re.Pattern[str]:
    if not (words := _split(term)):
        return re.compile("")  # punctuation alone narrows nothing
    phrase = re.sub(r"(?<=[a-z])\\ (?=\d)", " ?", re.escape(" ".join(words)))  # room 4, or room4
    start = " " if words[0] < _FIRST_UNSPACED_LETTER else ""
    if len(words) == 1 and words[0].isdecimal():
        return re.compile(rf"{start}{phrase}(?!\w)")
    ends_number = words[-1][-1].isdecimal() and not _START_OF_AN_ID.fullmatch(words[-1])
    return re.compile(start + phrase + (r"(?!\d)" if ends_number else ""))


@lru_cache(_MAX_CACHED_TEXTS)
def _cached_sort_key(text: str) -> str:
    return _NUMBER.sub(_sortable_number, fold(text))


def _sortable_number(match: re.Match[str]) -> str:
    """The number's length and then its digits. A negative one's are complemented."""
    digits = match[0].lstrip("-0")
    key = f"{len(digits):03}{digits}"
    return "-" + key.translate(_COMPLEMENT) if match[0].startswith("-") else key
