"""What is known of a field when its meaning is to be found."""

from typing import NamedTuple

Value = float | int | bool | str | None


class Clues(NamedTuple):
    name: str  # of a triple, the text that names it; of a bare value, its topic's last level
    value: Value
    parents: tuple[str, ...] = ()  # outermost first, without wrappers such as "value"
    siblings: tuple[str, ...] = ()
    topic: str = ""
    unit: str | None = None  # as the message spells it
