"""Reads a flow's label as benign, an attack or unlabelled, however the data set spells it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from sensegate_models.federation.frames import Cell

_UNLABELLED = re.compile(r"|-|\?|nan|n/?a|null|unknown|unlabell?ed")
_BENIGN = re.compile(
    r"0|false|f|no|n|none|ok|good|clean|safe|harmless|natural|negative|trusted|background"
    r"|(.*[^a-z])?(benign|normal|legit).*|(no|non|not)[-_ ]?(attack|malicious|anomal|threat).*"
)
_NEGATED_BENIGN = re.compile(r"(non|not)[-_ ](benign|normal|legit).*")


class LabelParser:
    """One class is benign, and every other is an attack. Call `is_attack` with a cell.

    Args:
        benign: The labels that mean benign. If any are given, they replace the usual spellings.
    """

    def __init__(self, benign: Iterable[str] = ()) -> None:
        self._benign = frozenset(map(_normalise, benign))
        self.is_attack = lru_cache(maxsize=256, typed=True)(self._is_attack)

    def _is_attack(self, cell: Cell) -> bool | None:
        """None if the flow has no label."""
        text = _normalise(cell)
        if text in self._benign:
            return False
        if _UNLABELLED.fullmatch(text):
            return None
        return bool(self._benign or _NEGATED_BENIGN.fullmatch(text)) or not _BENIGN.fullmatch(text)


def _normalise(cell: Cell) -> str:
    """Lower case, with one spelling for each number, so that 1, 1.0 and '1,0' are equal."""
    text = "" if cell is None else str(cell).strip().lower()
    with suppress(ValueError):
        return f"{float(text.replace(',', '.')) + 0:g}"
    return text
