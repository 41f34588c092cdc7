"""The alert types: as a source raises it, as the gateway records it, and as it is released."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sensegate_edge.core.readings import Place

AlertKind = str  # such as "untrusted" or "silent"
RULE = "rule"  # the kind of the alerts that the config's `[[alert]]` rules raise
# The topic of a `silent` alert that names a device by its address, as before its first answer.
ADDRESS_TOPIC = "$address"
AlertState = Literal["raised", "cleared"]


class Alert(NamedTuple):
    """The start or end of a condition of one device or stream. It never leaves the gateway."""

    time: float
    kind: AlertKind
    state: AlertState
    device: str
    topic: str
    place: Place
    attribute: str | None  # None when it is about the whole device
    channel: str | None
    reason: str
    rule: str | None = None  # tells apart alerts of one kind about the same stream


class ReleasedAlert(NamedTuple):
    """An alert with only what an output's privacy policy allows. The release stage makes these."""

    time: float | None
    kind: AlertKind
    state: AlertState
    handle: str  # opaque, and the same when the alert is cleared; the gateway's CLI resolves it
    device: str | None
    place: Place
    attribute: str | None
    channel: str | None
    reason: str | None
    rule: str | None = None
    time_end: float | None = None  # if `time` is the start of a bucket, the bucket's end


class Incident(NamedTuple):
    """An alert with its handle: an opaque id, which is new each time that the alert is raised."""

    alert: Alert
    handle: str
    attributes: Sequence[str] = ()  # all that its device reports

    @property
    def origin(self) -> tuple[str, str, Place]:
        """The device, topic and place that the alert is about."""
        return self.alert.device, self.alert.topic, self.alert.place

    @staticmethod
    def load(saved: list[Any]) -> "Incident":
        """Rebuild an incident from its parsed JSON."""
        alert = Alert(*saved[0])
        return Incident(alert._replace(place=Place(*alert.place)), *saved[1:])
