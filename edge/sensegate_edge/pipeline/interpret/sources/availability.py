"""Reads the messages by which a source says that a device is online or offline."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from cachetools import FIFOCache

from sensegate_edge.core.readings import BadMessageError
from sensegate_edge.formats.decoders import decode
from sensegate_edge.pipeline.interpret.sources.announcements import state_text
from sensegate_edge.pipeline.interpret.sources.routes import Check

MAX_REMEMBERED_DEVICES = 10_000
_MAX_KEPT_PAYLOAD_BYTES = 200


class Notice(NamedTuple):
    """A source's report that a device is online or offline."""

    device: str
    is_online: bool
    topic: str
    is_bridge: bool = False  # it has no readings of its own


def read_state(check: Check, payload: bytes) -> bool | None:
    """Whether the payload says online. None if it says neither that nor offline."""
    state = None
    if payload[:1] != b"{":
        if len(payload) <= _MAX_KEPT_PAYLOAD_BYTES:
            state = payload.decode(errors="replace").strip(' \r\n"').lower()
    elif check.path:
        with suppress(BadMessageError):
            list_leaves, structure, values = decode(payload)
            pairs = zip(list_leaves(structure), values, strict=False)
            state = next((state_text(one) for leaf, one in pairs if leaf.path == check.path), None)
    return True if state in check.online else False if state in check.offline else None


class Presence:
    """Remembers which devices are offline, and which only sleep.

    A later description may show that a notice was about another name, or that the device only
    sleeps. An online notice then cancels it.
    """

    def __init__(self) -> None:
        # By topic: the device, and the payload.
        self._offline: FIFOCache[str, tuple[str, str]] = FIFOCache(MAX_REMEMBERED_DEVICES)
        self._sleepers: FIFOCache[str, bool] = FIFOCache(MAX_REMEMBERED_DEVICES)
        self.unsaved = False

    def note(self, notice: Notice, payload: bytes) -> list[Notice]:
        """The notices to act on, when a source has given this one."""
        earlier = self._offline.pop(notice.topic, None)
        notices = []
        if earlier and earlier[0] != notice.device:
            notices.append(Notice(earlier[0], True, notice.topic))
        if notice.is_online or notice.device not in self._sleepers:
            notices.append(notice)
            if not notice.is_online:
                text = payload[:_MAX_KEPT_PAYLOAD_BYTES].decode(errors="replace")
                self._offline[notice.topic] = notice.device, text
        self.unsaved |= earlier != self._offline.get(notice.topic)
        return notices

    def note_sleeper(self, device: str) -> list[Notice]:
        """The notices to act on, when a device turns out to sleep between its reports."""
        if device in self._sleepers:
            return []
        self._sleepers[device] = self.unsaved = True
        topics = [topic for topic, (name, _) in self._offline.items() if name == device]
        return [Notice(self._offline.pop(topic)[0], True, topic) for topic in topics]

    def last_payload(self, topic: str) -> bytes | None:
        """The payload by which a topic last said offline, if it has not said online since."""
        return self._offline[topic][1].encode() if topic in self._offline else None

    def erase(self, matches: Callable[[str, str], bool]) -> None:
        for topic in [topic for topic, (name, _) in self._offline.items() if matches(name, topic)]:
            del self._offline[topic]
        for name in [name for name in self._sleepers if matches(name, name)]:
            del self._sleepers[name]

    def state(self) -> dict[str, Any]:
        """What a snapshot must hold."""
        return {"offline": dict(self._offline), "sleepers": list(self._sleepers)}

    def restore(self, state: dict[str, Any]) -> None:
        self._offline.update({key: (name, text) for key, (name, text) in state["offline"].items()})
        self._sleepers.update(dict.fromkeys(state["sleepers"], True))
