"""Where each device is."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from sensegate_edge.readings import Place
from sensegate_edge.topics import compile_filter


@dataclass(frozen=True)
class PlaceRule:
    """Applies to messages that match both `topic` and `device`, as far as they are given."""

    topic: str | None = None
    device: str | None = None
    building: str | None = None
    floor: str | None = None
    room: str | None = None
    zone: str | None = None

    def __post_init__(self) -> None:
        if self.topic is not None:
            compile_filter(self.topic)

    def matches(self, topic: str, device: str) -> bool:
        return (self.device is None or fnmatchcase(device, self.device)) and (
            self.topic is None or compile_filter(self.topic).fullmatch(topic) is not None
        )


class Places:
    def __init__(self, rules: Sequence[PlaceRule]) -> None:
        self._rules = rules
        self.locate = lru_cache(maxsize=16_384)(self._locate)

    def _locate(self, topic: str, device: str, recorded: Place) -> Place:
        """Each part comes from the first matching rule that gives it, or else the recording."""
        places = [
            Place(rule.building, rule.floor, rule.room, rule.zone)
            for rule in self._rules
            if rule.matches(topic, device)
        ]
        parts = zip(*places, recorded, strict=True)
        return Place(*(next(filter(None, candidates), None) for candidates in parts))
