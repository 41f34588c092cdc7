"""One output behind its release stage.

Readings that may go at once are read from the journal and cut on the way. Aggregates and alerts
are made as time passes, whatever the recipient's state, and wait in logs of their own. They
reach those logs in the commit that saves the stage's snapshot, so no crash can make them twice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Any

import orjson

from sensegate_edge.alerts import Incident
from sensegate_edge.outputs import Output, OutputSettings, Streaming
from sensegate_edge.pipeline.delivery import Delivery
from sensegate_edge.pipeline.places import PlaceRule
from sensegate_edge.pipeline.release import ReleaseStage
from sensegate_edge.pipeline.release.rules import PATH
from sensegate_edge.pipeline.release.terms import Terms
from sensegate_edge.readings import Released, Sample
from sensegate_edge.site import Site
from sensegate_edge.store.cursors import move_cursor, position_of
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.log import Log
from sensegate_edge.store.records import RELEASED_ALERTS, RELEASES
from sensegate_models.privacy.levels import EVERYTHING, Policy

STARTS = "starts"  # a counter
# Each is followed by the output's name.
BUCKETS = "buckets/"  # a log of aggregates, and the stage's snapshot
ALERTS = "alerts/"  # a log of released alerts
STANDING = "standing/"  # a JSON snapshot of "privacy", "tightened" and "starved"
_BACKLOG_TERMS = "backlog terms/"
_MOST_RECOUNTED = 50_000


def address_of(settings: OutputSettings) -> str:
    """Names the snapshot that lists the outputs which last wrote to this destination."""
    return f"writers/{blake2b(settings.recipient.encode(), digest_size=16).hexdigest()}"


def queues(journal: Journal, output: str) -> list[Log[Any]]:
    return [journal.log(BUCKETS + output, RELEASES), journal.log(ALERTS + output, RELEASED_ALERTS)]


class Outlet:
    stage: ReleaseStage  # replaced when the policy changes

    def __init__(
        self,
        name: str,
        settings: OutputSettings,
        site: Site,
        readings: Log[Sample],
        incidents: Log[Incident],
        limits: Sequence[PlaceRule],
        addresses: Mapping[str, str],
    ) -> None:
        """`addresses` has every output of the config, by name."""
        self.name, self.settings = name, settings
        self.unsaved = True
        self._site, self._readings, self._limits = site, readings, tuple(limits)
        self._journal = journal = site.journal
        self._at_once = Delivery(
            name,
            site.unique_name(f"readings {name}"),
            journal,
            readings,
            self._cut,
            settings.waits_for_commit,
            settings.live_first,
        )
        self._buckets, self._alerts = (
            Delivery[Any](name, site.unique_name(log.name), journal, log)
            for log in queues(self._journal, name)
        )
        self.deliveries: list[Delivery[Any]] = [self._buckets, self._at_once, self._alerts]
        self.tightened: str | None = None
        # Readings up to this position arrived under other terms, and this stage cuts them.
        self._backlog: tuple[int, ReleaseStage] | None = None
        self._addresses, self._incidents = addresses, incidents
        self._restore()

    @property
    def privacy(self) -> str:
        """The policy in force: the file's, as far as the recipient has not tightened it."""
        return str(self.settings.policy.and_also(Policy.parse(self.tightened or str(EVERYTHING))))

    @property
    def starved(self) -> str | None:
        """Why the last bucket released nothing, and the mend."""
        return self.stage.starved

    def tighten(self, privacy: str | None) -> None:
        """Show no more than this, from now on. Raises ValueError unless it is a policy or None."""
        if privacy is not None:
            Policy.parse(privacy)
        if privacy == self.tightened:
            return
        before, self.tightened, self.unsaved = self.privacy, privacy, True
        if self.privacy != before:
            snapshot, self.stage = self.stage.snapshot(), self._open_stage(self._terms())
            self._follow_terms(self.stage.restore(snapshot))

    def connect(self, output: Output) -> list[Delivery[Any]]:
        self._at_once.send = self._buckets.send = output.write
        if isinstance(output, Streaming) and not self.settings.waits_for_commit:
            self._at_once.streaming = output
        self._alerts.send = output.alert
        return self.deliveries

    def alert(self, incidents: Sequence[Incident], now: float) -> None:
        for incident in incidents:
            self.stage.alert(incident, now)
        self._alerts.log.append(self.stage.take_alerts())
        self.unsaved = True

    def close_buckets(self, now: float) -> None:
        self._buckets.log.append(self.stage.close(now))
        self._alerts.log.append(self.stage.take_alerts())
        self.unsaved = True

    def numbers(self, position: int, sample: Sample) -> bool:
        """Whether the sample at this position goes at once, and so has a number."""
        return bool(self._cut(position - 1, [sample]))

    def save(self) -> None:
        journal, name = self._journal, self.name
        journal.save(BUCKETS + name, self.stage.snapshot(), self._readings.head)
        standing = {"privacy": self.privacy, "tightened": self.tightened, "starved": self.starved}
        journal.save(STANDING + name, orjson.dumps(standing))
        address = self._addresses[name]
        writers = [one for one, there in self._addresses.items() if there == address]
        journal.save(address, orjson.dumps(writers))
        if self._backlog:
            until, stage = self._backlog
            journal.save(_BACKLOG_TERMS + name, orjson.dumps(stage.terms), until)
        journal.counters[f"late/{name}"] = self.stage.late
        journal.counters[f"withheld/{name}"] = self.stage.withheld
        self.unsaved = False

    def _terms(self) -> Terms:
        own = self.settings.and_also(self.settings)
        return Terms(replace(own, privacy=self.privacy), self._limits)

    def _open_stage(self, terms: Terms) -> ReleaseStage:
        site = self._site
        return ReleaseStage(
            terms.settings, site.zone, site.vocabulary, site.journal.secret, terms.limits
        )

    def _cut(self, after: int, samples: Sequence[Sample]) -> list[Released]:
        if self._backlog and (old := self._backlog[0] - after) > 0:
            return self._backlog[1].at_once(samples[:old]) + self.stage.at_once(samples[old:])
        return self.stage.at_once(samples)

    def _restore(self) -> None:
        journal = self._journal
        listed = journal.load(self._addresses[self.name])
        writers: list[str] = orjson.loads(listed.data) if listed else []
        gone = (name for name in writers if name not in self._addresses)
        # An output that takes the place of another is that one under a new name.
        source = self.name if self.name in writers else next(gone, self.name)
        if standing := journal.load(STANDING + source):
            self.tightened = orjson.loads(standing.data)["tightened"]
        self.stage = self._open_stage(self._terms())
        if backlog := journal.load(_BACKLOG_TERMS + source):
            terms = Terms.load(orjson.loads(backlog.data))
            self._backlog = backlog.position, self._earlier_stage(terms)
        if source != self.name:
            self._take_over(source)
        saved = journal.load(BUCKETS + source)
        earlier = self.stage.restore(saved.data) if saved else self.stage.terms
        for name in {*writers, self.name} - {source}:
            if other := journal.load(BUCKETS + name):
                self.stage.inherit(other.data)
        counters = journal.counters
        was_away = counters[f"start/{source}"] < counters[STARTS] - 1
        counters[f"start/{self.name}"] = counters[STARTS]
        if saved and was_away and saved.position < self._readings.head:
            # What arrived while it was out of the config was not meant for it.
            counters[f"dropped/{self.name}"] += self._at_once.backlog
            self._at_once.skip_backlog()
        elif saved and self.stage.aggregates and self.stage.terms.within(earlier):
            for samples in self._readings.since(saved.position):
                for sample in samples:
                    self.stage.fold(sample)
        self._follow_terms(earlier)

    def _take_over(self, old_name: str) -> None:
        """Deliver what the output had waiting under its old name."""
        counters = self._journal.counters
        self._drop_queued()  # they were made for another destination
        for queue, own in zip(
            queues(self._journal, old_name), queues(self._journal, self.name), strict=True
        ):
            for group in queue.since(position_of(counters, queue.name, old_name, queue.head)):
                own.append(group)
            move_cursor(counters, queue.name, old_name, queue.head)
        readings = self._readings
        self._at_once.move_to(position_of(counters, readings.name, old_name, readings.head))
        move_cursor(counters, readings.name, old_name)

    def _earlier_stage(self, terms: Terms) -> ReleaseStage:
        # The config may no longer define an attribute that these terms allow.
        known = self._site.vocabulary
        allow = tuple(one for one in terms.settings.allow if one in known or one == PATH)
        settings = replace(terms.settings, allow=allow, noise=None)
        return self._open_stage(Terms(settings, terms.limits))

    def _numbers_would_shift(self, earlier: Terms) -> bool:
        """Whether a waiting reading that had a number under the earlier terms now has none."""
        waiting, old = self._readings.head - self._at_once.position, self._earlier_stage(earlier)
        if waiting > _MOST_RECOUNTED:
            return True
        return any(
            len(old.at_once(samples)) != len(self._cut(0, samples))
            for samples in self._readings.since(self._readings.head - waiting)
        )

    def _drop_queued(self) -> None:
        self._journal.counters[f"dropped/{self.name}"] += self._buckets.backlog
        self._buckets.skip_backlog()
        self._alerts.skip_backlog()

    def _alert_again(self, handles: set[str]) -> None:
        """Alerts that waited under a looser policy are cut anew, or they would be missed."""
        if handles:
            every = (one for group in self._incidents.since(0) for one in group)
            last_words = {one.handle: one for one in every if one.handle in handles}
            self.alert(list(last_words.values()), self._site.clock.now())

    def _follow_terms(self, earlier: Terms) -> None:
        """What is waiting may show only what both the earlier terms and the present ones do."""
        present, head = self.stage.terms, self._readings.head
        if earlier != present:
            both = present.and_also(earlier)
            if self._backlog and self._backlog[0] > self._at_once.position:
                both = both.and_also(self._backlog[1].terms)
            self._backlog = head, self._earlier_stage(both)
        if not earlier.within(present):
            queue = self._alerts
            waiting = {one.handle for group in queue.log.since(queue.position) for one in group}
            self._drop_queued()
            self._alert_again(waiting)
            self._at_once.interrupt()
            if self.stage.sends_at_once and self._numbers_would_shift(earlier):
                self._at_once.renumber()
        if self.stage.sends_at_once:
            self._at_once.resume()
        else:
            self._journal.counters[f"dropped/{self.name}"] += self._at_once.backlog
            self._at_once.skip_backlog(pause=True)
