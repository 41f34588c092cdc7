"""Learns the conventions of a topic's source that no single message shows.

They are its decimal mark, whether its `id` names a device or numbers the messages, and whether its
quality codes are those of OPC DA. What is settled survives a restart.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import isclose
from typing import Literal

import orjson
from cachetools import FIFOCache

from sensegate_edge.core.readings import Message, Value
from sensegate_edge.formats.numbers import DecimalMark
from sensegate_edge.pipeline.interpret.limits import MAX_TOPIC_LENGTH
from sensegate_edge.pipeline.interpret.quality_flags import OPC_DA_GOOD, is_opc_da_bad
from sensegate_edge.pipeline.interpret.schema import RecordSchema
from sensegate_edge.pipeline.interpret.snapshot_lines import split_line, write_line
from sensegate_edge.pipeline.interpret.value_types import Quantity, as_number, split_quantity

_MAX_TOPICS = 10_000
_SNAPSHOT_START = b"conventions "
_MAX_WATCHED_TOPICS = 256  # whose ids are not yet settled
# An id numbers the messages after this many that look like one device's, each with a new id.
_MIN_NEW_IDS = 8
# Similar devices that report in turn look like one device until an id repeats. So no id may have
# repeated for this long, since merging devices is worse than splitting one.
_MIN_SECONDS_WITHOUT_REPEAT = 75 * 60
_MAX_REMEMBERED_IDS = 200  # the first ones, since those are the first to repeat
_MAX_WATCH_SECONDS = 25 * 3600
_MIN_PERIOD = 1.0  # seconds; several devices that are polled in turn come faster
_MAX_COMPARED_VALUES = 16
_has_mark = re.compile(r"\d[.,]\d").search
# Not the commas of a JSON array. It starts with a literal, which makes the search fast.
_has_comma_in_number = re.compile(rb",(?<=\d,)\d[\d.]{0,24}+(?![,\]])").search

Convention = Literal["decimal mark", "ids", "quality"]


@dataclass(slots=True)
class _IdHistory:
    """The recent messages of a topic whose ids have never repeated."""

    ids: set[int]  # hashes
    device: str  # that the last id names
    time: float
    numbers: list[float]
    start: float
    period: float = 0.0
    run: int = 0  # of messages in a row that look like one device's
    counts_messages: bool = False


class TopicConventions:
    """What has been learned of each topic."""

    def __init__(self) -> None:
        # Each convention comes with a device that showed it, so that it can be erased.
        self._known: dict[tuple[Convention, str], tuple[str, str]] = {}
        self._histories: FIFOCache[str, _IdHistory] = FIFOCache(_MAX_WATCHED_TOPICS)
        self._last_values: list[Value] = []
        self._last_answer = False

    def respell(self, values: list[Value], topic: str) -> dict[int, Value]:
        """Rewrite numbers such as 1,234 and 1.234 in place, as the source's decimal mark has them.

        One that the evidence leaves in doubt becomes plain text. Returns the original of each new
        value, by the `id` of that value.
        """
        quantities = {
            at: quantity
            for at, value in enumerate(values)
            if type(value) is str and not value[:2].isalpha() and _has_mark(value)
            if (quantity := split_quantity(value))
        }
        shown = [one for one in quantities.values() if len(one.numbers) == 1]
        ambiguous = {at: one for at, one in quantities.items() if one.is_ambiguous}
        mark, is_sure = _decimal_mark(shown, is_alone=len(quantities) == 1)
        known = self._get("decimal mark", topic)
        if mark and is_sure and (mark == "," or known or ambiguous):
            self._learn("decimal mark", topic, mark, topic)
        elif known in (".", ","):
            mark, is_sure = "." if known == "." else ",", True
        elif ambiguous:
            self._learn("decimal mark", topic, "open", topic)  # so that later values are looked at
        # Some send display text with commas beside plain numbers with points.
        has_plain_points = any("." in one.numbers and not one.unit for one in shown)
        originals = {}
        for at, one in ambiguous.items():
            if mark and (one.has_comma or (mark == "," and (one.unit or not has_plain_points))):
                text = f"{one.numbers[mark]:.4f} {one.unit}".rstrip()
                text = text if is_sure or one.has_comma else f"perhaps {text}"
                originals[id(text)], values[at] = values[at], text
        return originals

    def needs_respelling(self, message: Message) -> bool:
        """A quick test that passes over most messages."""
        is_watched = self._known and ("decimal mark", message.topic) in self._known
        return bool(is_watched or _has_comma_in_number(message.payload))

    def note_device(self, topic: str, device: str) -> None:
        """Record the device whose message `respell` has just read, so that `forget` finds it."""
        if finding := self._get("decimal mark", topic):
            self._learn("decimal mark", topic, finding, device)

    def is_no_device(
        self, topic: str, stated: str, device: str, time: float, values: list[Value]
    ) -> bool:
        """Whether the `id` at the top of a message is a component's index, or numbers messages.

        `device` is the name that it would give.
        """
        if stated == "0" or (len(stated) < 3 and topic.endswith(":" + stated)):
            return True
        if known := self._known.get(("ids", topic)):
            return known[0] == "messages"
        if values is not self._last_values:  # the rows of one message share its id
            self._last_values = values
            self._last_answer = self._counts_messages(topic, stated, device, time, values)
        return self._last_answer

    def _counts_messages(
        self, topic: str, stated: str, device: str, time: float, values: list[Value]
    ) -> bool:
        """One device sends like values at a steady pace. Several devices repeat their ids."""
        history = self._histories.get(topic)
        if history and hash(stated) in history.ids:
            if device == history.device and time - history.time <= _MIN_PERIOD:
                return history.counts_messages  # it may have been delivered twice
            self._settle_ids(topic, "devices", device)
            return False
        numbers = [n for n in map(as_number, values[:_MAX_COMPARED_VALUES]) if n is not None]
        if history is None:
            self._histories[topic] = _IdHistory({hash(stated)}, device, time, numbers, time)
            return False
        period = time - history.time
        is_steady = period >= _MIN_PERIOD and isclose(
            period, history.period or period, rel_tol=0.25
        )
        if history.run >= _MIN_NEW_IDS or (is_steady and _are_alike(numbers, history.numbers)):
            history.run += 1
        else:
            history.run = 0
        if len(history.ids) < _MAX_REMEMBERED_IDS:
            history.ids.add(hash(stated))
        history.device, history.time, history.numbers = device, time, numbers
        history.period = period
        is_one_device, age = history.run >= _MIN_NEW_IDS, time - history.start
        counts = history.counts_messages = is_one_device and age >= _MIN_SECONDS_WITHOUT_REPEAT
        is_full = len(history.ids) >= _MAX_REMEMBERED_IDS
        if is_full and (age >= _MAX_WATCH_SECONDS or not is_one_device):
            self._settle_ids(
                topic, "messages" if counts else "devices", topic if counts else device
            )
        return counts

    def bad_values(
        self, record: RecordSchema, values: list[Value], topic: str, device: str
    ) -> set[int]:
        """The indexes of the record's values that their source flags as bad."""
        bad: set[int] = set()
        codes = []
        for (at, is_bad, may_be_opc_da), covered in record.quality_flags:
            value = values[at]
            if is_bad(value):
                bad.update(covered)
            elif may_be_opc_da and as_number(value) == OPC_DA_GOOD:
                self._learn("quality", topic, "OPC DA", device)
            elif may_be_opc_da and is_opc_da_bad(value):
                codes.append(covered)
        if codes and self._get("quality", topic):
            bad.update(*codes)
        return bad

    def forget(self, is_forgotten: Callable[[str], bool]) -> None:
        """Drop what some devices showed."""
        self._known = {key: one for key, one in self._known.items() if not is_forgotten(one[1])}
        for topic in [topic for topic, one in self._histories.items() if is_forgotten(one.device)]:
            del self._histories[topic]
        self._last_values = []

    def snapshot(self) -> bytes:
        """One line of JSON, or nothing if nothing is known."""
        rows = [(*key, *one) for key, one in self._known.items()]
        return write_line(_SNAPSHOT_START, rows)

    def restore(self, snapshot: bytes) -> bytes:
        """Read the conventions that a snapshot starts with, if any, and return the rest of it."""
        line, rest = split_line(_SNAPSHOT_START, snapshot)
        with suppress(ValueError, TypeError):  # a missing or damaged line is learned again
            for convention, topic, finding, device in orjson.loads(line):
                self._learn(convention, topic, finding, device)
        return rest

    def _get(self, convention: Convention, topic: str) -> str | None:
        known = self._known.get((convention, topic))
        return known and known[0]

    def _learn(self, convention: Convention, topic: str, finding: str, device: str) -> None:
        if len(topic) <= MAX_TOPIC_LENGTH:
            self._known[convention, topic] = finding, device
            if len(self._known) > _MAX_TOPICS:
                del self._known[next(iter(self._known))]

    def _settle_ids(self, topic: str, finding: str, device: str) -> None:
        self._learn("ids", topic, finding, device)
        del self._histories[topic]


def _decimal_mark(shown: list[Quantity], is_alone: bool) -> tuple[DecimalMark | None, bool]:
    """The mark that unambiguous numbers agree on, and whether it is sure. "1,2" may be a list."""
    shown = [one for one in shown if one.unit] or shown
    marks = {mark for one in shown for mark in one.numbers}
    if len(marks) != 1:
        return None, False
    mark, first = marks.pop(), shown[0]
    is_number = is_alone and not 1 <= first.numbers[mark] < 10
    return mark, len(shown) > 1 or bool(first.unit) or is_number


def _are_alike(numbers: list[float], earlier: list[float]) -> bool:
    """Whether most numbers are near those of the message before. One may be the id."""
    near = sum(
        isclose(one, other, rel_tol=0.03) for one, other in zip(numbers, earlier, strict=False)
    )
    return len(numbers) == len(earlier) and near >= max(0.7 * (len(numbers) - 1), 1)
