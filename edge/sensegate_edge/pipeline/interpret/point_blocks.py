"""The state of a block of one device's points: their latest values, their plan and their layouts.

Later stages cache their work for each layout, and an update may have any subset of the points. So
only a few subsets get a layout, and the points of any other subset each make their own sample.
"""

from collections import deque
from collections.abc import Sequence
from operator import not_

from sensegate_edge.core.points import Point
from sensegate_edge.core.readings import Field, Layout, Value
from sensegate_edge.core.senses import sense_of
from sensegate_edge.pipeline.interpret.conversion_plans import ConversionPlan
from sensegate_edge.pipeline.interpret.field_conversion import Converter
from sensegate_edge.pipeline.interpret.point_names import channel_of_point, is_inverted, record_of
from sensegate_edge.pipeline.interpret.value_types import FLAG, NUMBER
from sensegate_models.attributes.vocabulary import OTHER, Vocabulary

_MAX_LAYOUTS = 12  # of several points, but not all
_MAX_LAYOUTS_AT_FIRST_SIGHT = 4  # the others are kept for subsets that recur


class PointBlock:
    """Some consecutive points of a device, which share a conversion plan.

    Attributes:
        latest: Each point's last value of good quality, from which its meaning is decided.
        stamped: Each point's last source time, with the value that it had then.
        proposed: The fields of the points that are stored, by position, as the plan has them.
        fields: The same, with channels that are distinct within the device.
        meters: The positions of the points that are meters.
        amounts: The last value of each meter that gives an amount for an interval of no stated
            length.
        restarted: The positions whose conversion has changed since their last reading.
    """

    def __init__(self, points: Sequence[Point], origin: str) -> None:
        self.points, self._origin = points, origin
        self.kinds = [FLAG if point.states else NUMBER for point in points]
        self.record = record_of(points, self.kinds, origin)
        self.latest: list[Value] = [None] * len(points)
        self.stamped: dict[int, tuple[float, Value]] = {}
        self.plan: ConversionPlan | None = None
        self.converters: dict[int, Converter] = {}
        self.proposed: dict[int, Field] = {}
        self.fields: dict[int, Field] = {}
        self.meters: set[int] = set()
        self.amounts: dict[int, Value] = {}
        self.restarted: set[int] = set()
        self._single: dict[int, Layout] = {}
        self._layouts: dict[tuple[int, ...], Layout] = {}
        self._refused: deque[int] = deque(maxlen=4)  # the hashes of subsets

    def note_kinds(self) -> None:
        """Call it after a change to `kinds`."""
        self.record = record_of(self.points, self.kinds, self._origin)

    def follow(self, plan: ConversionPlan, vocabulary: Vocabulary) -> bool:
        """Take up another plan. Returns whether `proposed` has changed."""
        self.plan, before, self.proposed = plan, self.proposed, {}
        self.converters = {plan.indexes[position]: read for position, read in plan.converters}
        for at, field, meaning in zip(plan.indexes, plan.layout.fields, plan.meanings, strict=True):
            point, attribute = self.points[at], vocabulary[field.attribute]
            channel = meaning.channel or channel_of_point(point, self.record.fields[at], attribute)
            is_as_sent = field.attribute == OTHER and at not in self.converters
            unit = field.unit or (point.unit or None if is_as_sent else None)
            self.proposed[at] = field._replace(channel=channel, unit=unit)
            if is_inverted(point, attribute):
                self.converters[at] = not_
        kinds = {at: vocabulary[field.attribute].kind for at, field in self.proposed.items()}
        self.meters = {at for at, kind in kinds.items() if kind == "meter"}
        return self.proposed != before

    def set_fields(self, fields: dict[int, Field]) -> None:
        """Take the final fields. Only the layouts that they change are dropped."""
        changed = {at for at, field in self.fields.items() if fields.get(at) != field}
        self.fields = fields
        senses = {at: sense_of(fields[at].attribute, fields[at].channel) for at in self.meters}
        self.amounts = {
            at: self.amounts.get(at)
            for at, sense in senses.items()
            if sense.period == "interval" and not sense.seconds
        }
        if changed:
            self._single = {at: one for at, one in self._single.items() if at not in changed}
            self._layouts = {at: one for at, one in self._layouts.items() if changed.isdisjoint(at)}

    def layouts(self, positions: list[int]) -> list[tuple[Sequence[int], Layout]]:
        """The points as one sample's, or else each as its own."""
        if len(positions) > 1 and (layout := self._layout(tuple(positions))):
            return [(positions, layout)]
        for at in positions:
            if at not in self._single:
                self._single[at] = Layout((self.fields[at],))
        return [((at,), self._single[at]) for at in positions]

    def _layout(self, positions: tuple[int, ...]) -> Layout | None:
        if layout := self._layouts.get(positions):
            return layout
        recurs = hash(positions) in self._refused
        limit = _MAX_LAYOUTS if recurs else _MAX_LAYOUTS_AT_FIRST_SIGHT
        if len(self._layouts) >= limit and len(positions) < len(self.fields):
            self._refused.append(hash(positions))
            return None
        layout = self._layouts[positions] = Layout(tuple(self.fields[at] for at in positions))
        return layout
