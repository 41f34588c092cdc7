"""Turns updates of typed points into samples, with the meanings that messages' fields would get.

A device's points are planned in blocks, so that a new meaning for one point costs only its block.
"""

from collections.abc import Iterator
from itertools import repeat
from math import isfinite
from weakref import WeakKeyDictionary

from sensegate_edge.core.points import MAX_POINTS, MAX_POINTS_IN_ALL, Point, PointSet, PointUpdate
from sensegate_edge.core.readings import BadMessageError, Message, Sample, Value
from sensegate_edge.core.text import valid_text
from sensegate_edge.pipeline.interpret.interpreter import Interpreter
from sensegate_edge.pipeline.interpret.meaning_store import Meaning
from sensegate_edge.pipeline.interpret.payload_times import is_believable
from sensegate_edge.pipeline.interpret.point_blocks import PointBlock
from sensegate_edge.pipeline.interpret.point_names import with_distinct_channels
from sensegate_edge.pipeline.interpret.value_types import kinds_of
from sensegate_models.attributes.vocabulary import Vocabulary

BLOCK_POINTS = 250  # and so the most readings of one sample
_MAX_TEXT_LENGTH = 1024
_MAX_INTEGER = 2**63

# By position in a block: the value, its source time, and whether its quality is bad.
_Received = dict[int, tuple[Value, float | None, bool]]


class PointInterpreter:
    """Keeps the state of each `PointSet` for as long as its input keeps the set."""

    def __init__(self, interpreter: Interpreter, vocabulary: Vocabulary) -> None:
        self._interpreter, self._vocabulary = interpreter, vocabulary
        self._blocks: WeakKeyDictionary[PointSet, list[PointBlock]] = WeakKeyDictionary()

    def interpret(self, update: PointUpdate, message: Message) -> list[Sample]:
        """The samples of an update, oldest first. Raises BadMessageError if it is over a limit.

        `message` is the update's `envelope`.
        """
        blocks = self._blocks.get(update.point_set) or self._add(update.point_set)
        samples: list[Sample] = []
        message.device = valid_text(message.device or message.topic)
        for received in _by_block(update):
            self._interpreter.start_message()
            has_new_fields = False
            for number, block in enumerate(blocks):
                if number in received or block.plan is None:
                    has_new_fields |= self._plan(block, received.get(number, {}), message)
            if has_new_fields:
                _separate_streams(blocks)
            for number, values in received.items():
                if update.omits_meters:
                    values = {at: values[at] for at in values.keys() - blocks[number].meters}
                samples += _samples(blocks[number], values, message)
        samples.sort(key=lambda sample: sample.time)
        return samples

    def meanings(self, point_set: PointSet) -> dict[str, Meaning]:
        """The meaning of each point that is stored, by its path."""
        return {
            block.points[at].path: meaning
            for block in self._blocks.get(point_set, ())
            if block.plan
            for at, meaning in zip(block.plan.indexes, block.plan.meanings, strict=True)
        }

    def _add(self, point_set: PointSet) -> list[PointBlock]:
        count = len(point_set.points)
        if count > MAX_POINTS:
            raise BadMessageError(f"{count:,} points are over a device's limit of {MAX_POINTS:,}")
        others = (one for one in self._blocks if one.device != point_set.device)
        if count + sum(len(one.points) for one in others) > MAX_POINTS_IN_ALL:
            raise BadMessageError(
                f"its points would exceed the gateway's limit of {MAX_POINTS_IN_ALL:,}; "
                "read fewer, or add a gateway"
            )
        points = list(map(_normalised, point_set.points))
        blocks = self._blocks[point_set] = [
            PointBlock(points[start : start + BLOCK_POINTS], point_set.origin)
            for start in range(0, count, BLOCK_POINTS)
        ]
        return blocks

    def _plan(self, block: PointBlock, received: _Received, message: Message) -> bool:
        """Bring a block's plan up to date with its values. Says whether its fields changed."""
        good = {at: value for at, (value, _, is_bad) in received.items() if not is_bad}
        has_new_kinds = False
        for (at, value), kind in zip(good.items(), kinds_of([*good.values()]), strict=True):
            block.latest[at] = value
            if kind != block.kinds[at]:
                block.kinds[at], has_new_kinds = kind, True
        if has_new_kinds:
            block.note_kinds()
        plan, restarted = self._interpreter.plan_for(message, block.record, block.latest)
        block.restarted.update(plan.indexes[position] for position in restarted)
        return plan is not block.plan and block.follow(plan, self._vocabulary)


def _by_block(update: PointUpdate) -> Iterator[dict[int, _Received]]:
    """The values that are not missing. A second value of one point starts another round."""
    positions = update.value_positions()
    bad, received = set(update.bad_quality), dict[int, _Received]()
    rows = zip(positions, update.values, update.times or repeat(None), strict=False)
    for index, (position, value, time) in enumerate(rows):
        if value is None or (type(value) is float and not isfinite(value)):
            continue
        if type(value) is str:
            value = valid_text(value[:_MAX_TEXT_LENGTH])
        elif type(value) is int and abs(value) >= _MAX_INTEGER:
            value = float(value)
        number, at = divmod(position, BLOCK_POINTS)
        if at in received.get(number, ()):
            yield received
            received = {}
        received.setdefault(number, {})[at] = value, time, index in bad
    if received:
        yield received


def _separate_streams(blocks: list[PointBlock]) -> None:
    fields = [field for block in blocks for field in block.proposed.values()]
    points = [block.points[at] for block in blocks for at in block.proposed]
    distinct = iter(with_distinct_channels(fields, points))
    for block in blocks:
        block.set_fields({at: next(distinct) for at in block.proposed})


def _samples(block: PointBlock, received: _Received, message: Message) -> Iterator[Sample]:
    instants: dict[float | None, list[int]] = {}
    for at in sorted(received.keys() & block.fields.keys()):
        value, time, _ = received[at]
        if time is not None:
            # The same value and time again say that the value still holds, so it is of now.
            earlier, block.stamped[at] = block.stamped.get(at), (time, value)
            time = None if earlier == (time, value) else time
        if at in block.amounts:
            last, block.amounts[at] = block.amounts[at], value
            if time is None and value and value == last:
                continue  # the same amount, read again, would be summed again
        instants.setdefault(time, []).append(at)
    device, topic, arrival = message.device or "", message.topic, message.arrival
    converters = block.converters
    for time, together in instants.items():
        own = time if time is not None and is_believable(time, message) else None
        for positions, layout in block.layouts(together):
            values = [
                converters[at](received[at][0]) if at in converters else received[at][0]
                for at in positions
            ]
            sample = Sample(device, own or arrival, arrival, topic, layout, values)
            sample.has_own_time, sample.time_replaced = own is not None, own is not time
            sample.bad_quality = tuple([n for n, at in enumerate(positions) if received[at][2]])
            if block.restarted:
                sample.restarted = [n for n, at in enumerate(positions) if at in block.restarted]
                block.restarted.difference_update(positions)
            yield sample


def _normalised(point: Point) -> Point:
    """With text that can be stored, and a path that a `[[field]]` rule can name."""
    path, name, description, unit = (text and valid_text(text) for text in point[:4])
    unit = unit if (unit or "").strip("-\N{EN DASH}\N{EM DASH} ") else None  # as manuals write none
    return Point(f"/{(path or '').removeprefix('/')}", name or "", description, unit, *point[4:])
