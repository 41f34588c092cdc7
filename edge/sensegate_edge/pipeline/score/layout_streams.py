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
    streams: list[tuple[int, Stream]]  # with the index of each one's field
    passed: tuple[Judgement, ...]  # the judgements when every instant check passes
    last_failed: tuple[Judgement, ...] = ()  # the judgements the last time that one did not
    device_checks: DeviceChecks | None = None  # of its meters and powers

    def refresh(self) -> None:
        current = [(index, stream.judgement) for index, stream in self.streams]
        self.passed = self.with_changes(current, self.passed)

    def with_changes(
        self, changes: list[tuple[int, Judgement]], reusable: tuple[Judgement, ...]
    ) -> tuple[Judgement, ...]:
        judgements = list(self.passed)
        for index, judgement in changes:
            judgements[index] = judgement
        changed = tuple(judgements)
        return next((same for same in (self.passed, reusable) if same == changed), changed)
