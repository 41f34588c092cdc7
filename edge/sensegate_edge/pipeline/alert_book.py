"""The gateway's own record of alerts, which gives each its handle."""

from collections.abc import Callable, Iterable

from sensegate_edge.alerts import Alert, Incident
from sensegate_edge.readings import Matches
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.records import INCIDENTS
from sensegate_models.privacy.levels import pseudonym

_MAX_OPEN = 50_000
_NAME = "incidents"  # of both the log and the snapshot of those still open

_Subject = tuple[str, str, str | None, str | None]


class AlertBook:
    def __init__(self, journal: Journal) -> None:
        self.log = journal.log(_NAME, INCIDENTS)
        self.unsaved = False
        self._journal = journal
        saved = journal.load(_NAME)
        incidents = INCIDENTS.decode(saved.data) if saved else []
        self.open = {_subject(one.alert): one for one in incidents}

    def record(
        self, alerts: Iterable[Alert], attributes: Callable[[str], list[str]]
    ) -> list[Incident]:
        """Those that are news, with their handles."""
        news = []
        for alert in alerts:
            subject = _subject(alert)
            if alert.state == "cleared":
                if raised := self.open.pop(subject, None):
                    news.append(raised._replace(alert=alert))
            elif subject not in self.open:
                # A handle that came back with its device would be a name for it.
                handle = pseudonym(self._journal.secret, "alert", alert.time, *subject)
                self.open[subject] = Incident(alert, handle, attributes(alert.device))
                news.append(self.open[subject])
                if len(self.open) > _MAX_OPEN:
                    del self.open[next(iter(self.open))]
        if news:
            self.log.append(news)
            self.unsaved = True
        return news

    def erase(self, matches: Matches) -> None:
        self.open = {key: one for key, one in self.open.items() if not matches(*one.origin)}

    def save(self) -> None:
        self._journal.save(_NAME, INCIDENTS.encode(list(self.open.values())))
        self.unsaved = False


def _subject(alert: Alert) -> _Subject:
    return alert.kind, alert.device, alert.attribute, alert.channel
