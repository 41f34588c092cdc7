"""The gateway's own record of alerts, with their real devices, and what people have done with them.

It drops an alert that is already open, and gives each new one a handle: an opaque id by which a
recipient can refer to it. An alert together with its handle is an `Incident`.

A person can acknowledge an alert, close it, or silence it for a time. An alert that is raised
during a silence is *held*: the outputs get it when the silence ends, if it is still open.
"""

from collections.abc import Callable, Iterable
from math import inf

import orjson

from sensegate_common.alerts.kinds import GATEWAY_FAULTS
from sensegate_common.errors import UserError
from sensegate_edge.core.alerts import Alert, AlertKind, Incident
from sensegate_edge.core.readings import Matches
from sensegate_edge.pipeline.places import Locate
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.names import INCIDENTS_LOG, INCIDENTS_SNAPSHOT
from sensegate_edge.store.records import INCIDENTS
from sensegate_models.privacy.levels import pseudonym

CLOSED_BY_HAND = "closed by hand"  # the reason of such a clearing
EVERY_ALERT = ""  # as the subject of a silence
MAX_SILENCES = 1000
_MAX_OPEN = 50_000  # and also as many that are closed
_HANDLING = "alert handling"  # the snapshot of what people have done

AlertKey = tuple[str, str | None, str, str | None, str | None]


def key_of(alert: Alert) -> AlertKey:
    """At most one alert with this key is open at a time."""
    return alert.kind, alert.rule, alert.device, alert.attribute, alert.channel


def located(alert: Alert, locate: Locate) -> Alert:
    """The alert with the place that its device has now. A gateway's own fault has none."""
    place = locate(alert.topic, alert.device, alert.place)
    is_unchanged = place == alert.place or alert.kind in GATEWAY_FAULTS
    return alert if is_unchanged else alert._replace(place=place)


class AlertRegistry:
    """The alerts that are open, and the journal's log of each raising and clearing.

    Attributes:
        acknowledged: When each open alert was acknowledged, by handle.
        silences: When each silence ends, by its `subject_of`.
        due: When the first silence ends.
    """

    def __init__(self, journal: Journal) -> None:
        self.log = journal.log(INCIDENTS_LOG, INCIDENTS)
        self.unsaved: set[AlertKind] = set()  # the kinds that have changed, or else _HANDLING
        self._journal = journal
        saved = journal.load(INCIDENTS_SNAPSHOT)
        incidents = INCIDENTS.decode(saved.data) if saved else []
        self.open = {key_of(one.alert): one for one in incidents}
        handling = journal.load_json(_HANDLING, {})
        self.acknowledged: dict[str, float] = handling.get("acknowledged", {})
        self.silences: dict[str, float] = handling.get("silences", {})
        self.due = min(self.silences.values(), default=inf)
        self._held = set[str](handling.get("held", ()))
        # Closed by hand while their cause lasts, and so not to be raised again.
        closed = map(Incident.load, handling.get("closed", ()))
        self._closed = {key_of(one.alert): one for one in closed}

    def open_alerts(self) -> list[Alert]:
        """The alerts that their source has raised and not yet cleared, even if closed by hand."""
        return [one.alert for each in (self.open, self._closed) for one in each.values()]

    def open_handles(self) -> set[str]:
        """The handles of the alerts that are raised, and not yet cleared or closed."""
        return {incident.handle for incident in self.open.values()}

    def record(
        self, alerts: Iterable[Alert], attributes: Callable[[str], list[str]]
    ) -> list[Incident]:
        """Log the alerts that change something. Returns those that the outputs should get.

        An open alert that comes again with its own time takes the new reason, and is not sent
        again. `attributes` gives those that a device reports.
        """
        changes = []
        for alert in alerts:
            key = key_of(alert)
            if alert.state == "cleared":
                if raised := self.open.pop(key, None):
                    changes.append(raised._replace(alert=alert))
                elif self._closed.pop(key, None):
                    self.unsaved.add(alert.kind)
            elif raised := self.open.get(key):
                if alert.time == raised.alert.time and alert.reason != raised.alert.reason:
                    self.open[key] = raised._replace(alert=alert)
                    self.unsaved.add(alert.kind)
            elif key not in self._closed:
                # The time makes each handle new. A lasting one would identify the device.
                handle = pseudonym(self._journal.secret, "alert", alert.time, *key)
                self.open[key] = Incident(alert, handle, attributes(alert.device))
                changes.append(self.open[key])
                if self.silenced_until(alert):
                    self._held.add(handle)
                if len(self.open) > _MAX_OPEN:
                    del self.open[next(iter(self.open))]
        if changes:
            self.log.append(changes)
            self.unsaved |= {one.alert.kind for one in changes}
        return [one for one in changes if one.handle not in self._held]

    def relocate(self, locate: Locate) -> None:
        """Move the open alerts to the places that their devices have now."""
        for key, one in self.open.items():
            if (alert := located(one.alert, locate)) is not one.alert:
                self.open[key] = one._replace(alert=alert)
                self.unsaved.add(_HANDLING)

    def acknowledge(self, incidents: Iterable[Incident], now: float) -> None:
        """Note that a person is dealing with these open alerts."""
        self.acknowledged |= {one.handle: now for one in incidents}
        self.unsaved.add(_HANDLING)

    def close(self, incidents: list[Incident], now: float) -> list[Incident]:
        """End open alerts, although their cause lasts. Returns the clearings for the outputs."""
        ends = (
            one.alert._replace(time=now, state="cleared", reason=CLOSED_BY_HAND)
            for one in incidents
        )
        clearings = self.record(ends, lambda _: [])
        closed = self._closed | {key_of(one.alert): one for one in incidents}
        self._closed = dict(list(closed.items())[-_MAX_OPEN:])
        return clearings

    def subject_of(self, alert: Alert) -> str:
        """A keyed hash of what an alert is about. It stays the same when that is raised again."""
        return pseudonym(self._journal.secret, "silence", *key_of(alert))

    def silenced_until(self, alert: Alert) -> float | None:
        """When the last of the silences that cover an alert ends. None if none covers it."""
        subjects = (EVERY_ALERT, self.subject_of(alert)) if self.silences else ()
        return max((self.silences[one] for one in subjects if one in self.silences), default=None)

    def silence(self, subjects: Iterable[str], until: float) -> None:
        """Begin silences, or change when they end."""
        silences = self.silences | dict.fromkeys(subjects, until)
        if len(silences) > MAX_SILENCES:
            raise UserError(f"There may be {MAX_SILENCES:,} silences at most. Use --all.")
        self._set_silences(silences)

    def end_silences(self, now: float) -> list[Incident]:
        """Forget the silences that have ended. Returns the open alerts that they have held."""
        self._set_silences({one: until for one, until in self.silences.items() if until > now})
        held = (one for one in self.open.values() if one.handle in self._held)
        released = [one for one in held if not self.silenced_until(one.alert)]
        self._held -= {one.handle for one in released}
        return released

    def erase(self, matches: Matches) -> None:
        """Forget the open and closed alerts of the matching devices, and their silences."""
        for incidents in (self.open, self._closed):
            for key in [key for key, one in incidents.items() if matches(*one.origin)]:
                self.silences.pop(self.subject_of(incidents.pop(key).alert), None)

    def save(self) -> None:
        """Add the open alerts, and what people have done, to the journal's next commit."""
        self._journal.save(INCIDENTS_SNAPSHOT, INCIDENTS.encode(list(self.open.values())))
        if self._held or self.acknowledged:
            handles = self.open_handles()
            self._held &= handles
            self.acknowledged = {one: at for one, at in self.acknowledged.items() if one in handles}
        handling = {
            "acknowledged": self.acknowledged,
            "silences": self.silences,
            "held": sorted(self._held),
            "closed": list(self._closed.values()),
        }
        is_empty = not any(handling.values())
        self._journal.save(_HANDLING, b"" if is_empty else orjson.dumps(handling, default=tuple))
        self.unsaved = set()

    def _set_silences(self, silences: dict[str, float]) -> None:
        self.silences, self.due = silences, min(silences.values(), default=inf)
        self.unsaved.add(_HANDLING)
