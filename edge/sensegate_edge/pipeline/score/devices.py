"""The scorer's state for one device: its streams, where it is, and how regularly it reports."""

from dataclasses import dataclass, field
from math import nan

from sensegate_edge.core.alerts import Alert, AlertKind, AlertState
from sensegate_edge.core.readings import Place
from sensegate_edge.pipeline.score.activity import Activity
from sensegate_edge.pipeline.score.streams import Quantity, Stream


@dataclass(slots=True)
class Device:
    """One device's streams, and what the silence check knows of it."""

    name: str
    topic: str
    place: Place
    streams: dict[Quantity, Stream] = field(default_factory=dict)
    activity: Activity = field(default_factory=Activity)

    # For the silence check, which runs every five minutes. Seconds count only while it runs.
    heard: bool = False  # since the last check
    times_heard: int = 0  # checks at which it had been heard
    tracked_seconds: float = 0.0  # since it was first heard
    silent_seconds: float = 0.0  # since it was last heard
    longest_gap: float = 0.0  # between two messages; it decays
    silence_alerted_since: float | None = None
    silence_reason: str = "silent"  # or "offline", if its source said so
    online_since: float | None = None  # when its source last said that it was online
    brief_sessions: int = 0  # in a row: it was online for moments, as a sleeping device is

    # Of its last message whose own time lay outside the open window.
    skewed_time: float = nan
    skewed_arrival: float = nan

    def is_live_with_wrong_clock(self, time: float, arrival: float) -> bool:
        """Note a message whose time is outside the open window, and say whether it is fresh.

        The times from a wrong clock advance as fast as the arrivals do. A backlog's run faster.
        """
        advanced, waited = time - self.skewed_time, arrival - self.skewed_arrival
        self.skewed_time, self.skewed_arrival = float(time), float(arrival)
        return abs(advanced - waited) < waited / 2

    def silence_alert(self, time: float, state: AlertState) -> Alert:
        return self._alert(time, "silent", state, None, None, self.silence_reason)

    def untrusted_alert(self, time: float, state: AlertState, quantity: Quantity) -> Alert:
        reason = self.streams[quantity].alert_reason
        return self._alert(time, "untrusted", state, quantity.attribute, quantity.channel, reason)

    def open_alerts(self) -> list[Alert]:
        alerts = [
            self.untrusted_alert(stream.alerted_since, "raised", quantity)
            for quantity, stream in self.streams.items()
            if stream.alerted_since is not None
        ]
        if self.silence_alerted_since is not None:
            alerts.append(self.silence_alert(self.silence_alerted_since, "raised"))
        return alerts

    def _alert(
        self,
        time: float,
        kind: AlertKind,
        state: AlertState,
        attribute: str | None,
        channel: str | None,
        reason: str,
    ) -> Alert:
        return Alert(
            time, kind, state, self.name, self.topic, self.place, attribute, channel, reason
        )
