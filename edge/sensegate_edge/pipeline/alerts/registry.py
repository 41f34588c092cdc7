"""The gateway's own record of alerts, with their real devices.

It drops an alert that is already open, and gives each new one a handle: an opaque id by which a
recipient can refer to it. An alert together with its handle is an `Incident`.
"""

from collections.abc import Callable, Iterable

from sensegate_edge.core.alerts import Alert, AlertKind, Incident
from sensegate_edge.core.readings import Matches
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.records import INCIDENTS
from sensegate_models.privacy.levels import pseudonym

_MAX_OPEN = 50_000
_NAME = "incidents"  # of both the log and the snapshot of those still open

AlertKey = tuple[str, str | None, str, str | None, str | None]


def key_of(alert: Alert) -> AlertKey:
    """At most one alert with this key is open at a time."""
    return alert.kind, alert.rule, alert.device, alert.attribute, alert.channel


class AlertRegistry:
    """The alerts that are open, and the journal's log of each raising and clearing."""

    def __init__(self, journal: Journal) -> None:
        self.log = journal.log(_NAME, INCIDENTS)
        self.unsaved: set[AlertKind] = set()  # the kinds that have changed
        self._journal = journal
        saved = journal.load(_NAME)
        incidents = INCIDENTS.decode(saved.data) if saved else []
        self.open = {key_of(one.alert): one for one in incidents}

    def open_alerts(self) -> list[Alert]:
        """The alerts that are raised and not yet cleared."""
        return [incident.alert for incident in self.open.values()]

    def open_handles(self) -> set[str]:
        """The handles of the alerts that are raised and not yet cleared."""
        return {incident.handle for incident in self.open.values()}

    def record(
        self, alerts: Iterable[Alert], attributes: Callable[[str], list[str]]
    ) -> list[Incident]:
        """Log the alerts that change something, and return them with their handles.

        `attributes` gives those that a device reports.
        """
        changes = []
        for alert in alerts:
            key = key_of(alert)
            if alert.state == "cleared":
                if raised := self.open.pop(key, None):
                    changes.append(raised._replace(alert=alert))
            elif key not in self.open:
                # The time makes each handle new. A lasting one would identify the device.
                handle = pseudonym(self._journal.secret, "alert", alert.time, *key)
                self.open[key] = Incident(alert, handle, attributes(alert.device))
                changes.append(self.open[key])
                if len(self.open) > _MAX_OPEN:
                    del self.open[next(iter(self.open))]
        if changes:
            self.log.append(changes)
            self.unsaved |= {one.alert.kind for one in changes}
        return changes

    def erase(self, matches: Matches) -> None:
        """Forget the open alerts of the matching devices."""
        self.open = {key: one for key, one in self.open.items() if not matches(*one.origin)}

    def save(self) -> None:
        """Add the open alerts to the journal's next commit."""
        self._journal.save(_NAME, INCIDENTS.encode(list(self.open.values())))
        self.unsaved = set()
