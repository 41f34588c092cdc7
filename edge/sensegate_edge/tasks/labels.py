"""Reads the many spellings of a flow's label. One class is benign, and every other is an attack."""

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
_DENIED = re.compile(r"(non|not)[-_ ](benign|normal|legit).*")


class Labels:
    def __init__(self, benign: Iterable[str] = ()) -> None:
        """`benign` takes the place of the usual spellings."""
        self._benign = frozenset(map(_spelling, benign))
        self.is_attack = lru_cache(maxsize=256)(self._is_attack)

    def _is_attack(self, cell: Cell) -> bool | None:
        """None if the flow has no label."""
        text = _spelling(cell)
        if text in self._benign:
            return False
        if _UNLABELLED.fullmatch(text):
            return None
        return bool(self._benign or _DENIED.fullmatch(text)) or not _BENIGN.fullmatch(text)


def _spelling(cell: Cell) -> str:
    text = "" if cell is None else str(cell).strip().lower()
    with suppress(ValueError):
        return f"{float(text.replace(',', '.')) + 0:g}"
    return text
