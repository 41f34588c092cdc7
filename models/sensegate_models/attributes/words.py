"""Splits a field's name into words, at punctuation, digits and changes of letter case."""

import re
import unicodedata

MAX_NAME_LENGTH = 200  # characters that are read; the end of a name says the most

_WORD = re.compile(
    r"k(?:Wh?|VA[Rr]?h?)(?=tot|sum|avg|max|min|imp|exp|net|sys)"  # as meters have it: kWtot
    r"|[A-Z]{2,}(?=[A-Z][a-z]{2})|[A-Z]+[a-z]*|[a-z]+|[0-9]+|%"
)
# These are not a plain letter with an accent, which could be taken off.
_LETTERS = str.maketrans({"ß": "ss", **dict(zip("µμ°/øØæÆłŁıφ", "uu  oOaAlLif", strict=True))})


def words(name: str) -> list[str]:
    """Lower-case words and numbers, without accents: `AußenTemp2` gives aussen, temp, 2."""
    name = name[-MAX_NAME_LENGTH:]
    if not name.isascii():
        letters = unicodedata.normalize("NFKD", name.translate(_LETTERS))
        name = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return [word.lower() for word in _WORD.findall(name)]
