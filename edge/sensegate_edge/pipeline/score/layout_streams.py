"""The scorer's cache of the streams, and the verdicts, for one shape of one device's messages."""

from dataclasses import dataclass

from sensegate_edge.core.readings import Judgement
from sensegate_edge.pipeline.score.device_checks import DeviceChecks
from sensegate_edge.pipeline.score.devices import Device
from sensegate_edge.pipeline.score.streams import Stream


@dataclass(slots=True)
class LayoutStreams:
    """The streams behind the fields of one layout of one device, looked up once and cached.

    Later stages cache on a sample's tuple of judgements, so equal tuples are reused.
    """

    device: Device
    streams: dict[int, Stream]  # by the index of each one's field
    passed: tuple[Judgement, ...]  # the judgements when every instant check passes
    last_changed: tuple[Judgement, ...] = ()  # the judgements the last time that one did not
    is_active: bool = False  # whether it has had a sample since the last `refresh`
    device_checks: DeviceChecks | None = None  # of its meters and powers

    def mark_active(self) -> None:
        """Note that the device and these streams have reported in the open window."""
        self.is_active = self.device.activity.active = True
        for stream in self.streams.values():
            stream.activity.active = True

    def refresh(self) -> None:
        """Take the streams' present verdicts. Call it when a window has closed."""
        current = [(index, stream.judgement) for index, stream in self.streams.items()]
        self.passed = self.with_changes(current)
        self.is_active = False

    def with_changes(self, changes: list[tuple[int, Judgement]]) -> tuple[Judgement, ...]:
        """`passed`, with other judgements at some indexes."""
        judgements = list(self.passed)
        for index, judgement in changes:
            judgements[index] = judgement
        if (changed := tuple(judgements)) == self.passed:
            return self.passed
        if changed != self.last_changed:
            self.last_changed = changed
        return self.last_changed
