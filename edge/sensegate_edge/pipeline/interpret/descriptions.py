"""What a source says of its own fields, or a profile says of its ecosystem's.

Discovery messages and profiles reach the planner as a `Describer`, and typed points bring their own
descriptions. A description ranks below the operator's rules, and above the classifier and any guess
from the values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from sensegate_edge.core.readings import Value


class FieldDescription(NamedTuple):
    """What is known of one field. Whatever it leaves out is worked out as usual."""

    origin: str  # for the operator, such as "Home Assistant discovery" or "the Tasmota profile"
    attribute: str | None = None
    unit: str | None = None  # that the device sends, after `scale` and `offset`, in any spelling
    scale: float | None = None
    offset: float | None = None
    channel: str | None = None  # "" for no channel
    is_inverted: bool = False  # a state that is sent as true when the attribute is false
    is_stored: bool = True  # False for a secret or a command, which then becomes no reading
    is_profile: bool = False  # its unit and scale yield to those that the message states
    label: str | None = None  # a name or description in words, which the classifier reads first
    states: tuple[tuple[Value, bool], ...] = ()  # the source's own values for true and false


@dataclass(slots=True)
class DescribedRecord:
    """The fields of a message that share a device and a time, as a `Describer` is shown them."""

    topic: str
    device: str
    paths: Sequence[str]  # JSON Pointers or XPaths; "" for a bare value
    names: Sequence[str]  # a field's key, or the name that is sent beside its value
    _values: Sequence[Value]
    positions_read: set[int] = field(default_factory=set)

    def value(self, position: int) -> Value:
        """A field's value. The record is described again whenever that value changes.

        So it is only for values that seldom change, such as the number of a unit system.
        """
        self.positions_read.add(position)
        return self._values[position]


class Describer(Protocol):
    """Describes fields. When its answers change, its owner calls `Interpreter.replan`."""

    def describe(self, record: DescribedRecord) -> Sequence[FieldDescription | None] | None:
        """One item for each of the record's fields, or None if it knows none of them.

        It is called when a plan is made, and not for every message.
        """
