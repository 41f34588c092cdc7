"""Takes each message through interpret, score and release. It does no input or output itself."""

import logging
from collections.abc import Callable
from math import inf

from sensegate_edge.alerts import Alert, Incident
from sensegate_edge.config import Config
from sensegate_edge.outputs.names import name_outputs
from sensegate_edge.pipeline.alert_book import AlertBook
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_edge.pipeline.outlet import BUCKETS, STARTS, Outlet, address_of
from sensegate_edge.pipeline.places import Places, binding_limits
from sensegate_edge.pipeline.release.advice import check_destinations
from sensegate_edge.pipeline.release.stage import without_open_buckets
from sensegate_edge.pipeline.retention import Retention
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.readings import NOWHERE, BadMessageError, Matches, Message, Place, Sample
from sensegate_edge.site import Site
from sensegate_edge.store.log import Log
from sensegate_edge.store.records import REJECTS, SAMPLES, Rejected
from sensegate_edge.store.trimming import Limit
from sensegate_edge.uplink.mappings import CloudMappings
from sensegate_models.attributes.vocabulary import DERIVED

log = logging.getLogger(__name__)

READINGS_LOG = "readings"
REJECTS_LOG = "rejected"
_LONGEST_KEPT_PAYLOAD = 2 << 20
_MOST_SCORED_AGAIN = 1_000_000  # bounds a start after the scorer's snapshot was lost


class Pipeline:
    def __init__(self, config: Config, site: Site) -> None:
        self._journal = journal = site.journal
        self._counters = journal.counters
        self._readings = journal.log(READINGS_LOG, SAMPLES)
        self._rejects = journal.log(REJECTS_LOG, REJECTS, Limit(records=10_000, share=0.1))
        self._locate = Places(config.place).locate
        self._has_places = bool(config.place)
        self._site, self._own_rules = site, config.field
        self.mappings = CloudMappings(config, journal, self._follow_mappings)
        self.interpreter = self._new_interpreter()
        self.retention = Retention(journal)
        self.scorer = Scorer(config.trust, site.runtime, site.vocabulary)
        self.alerts = AlertBook(journal)
        self._restore(config, site)
        self._tasks = list(site.tasks.values())
        self.outlets = _open_outlets(config, site, self._readings, self.alerts.log)
        site.followers["mappings"] = self.mappings.follow
        site.outlets.update({outlet.name: outlet for outlet in self.outlets})
        self._rejected_since_start = 0

    def accept(self, message: Message) -> str | None:
        """Gives the reason if the message is set aside."""
        self.tick(message.arrival)
        self._counters["messages"] += 1
        try:
            for task in self._tasks:
                if task.take(message):
                    return None
            samples = self.interpreter.interpret(message)
        except BadMessageError as error:
            return self.reject(message, str(error))
        except Exception as error:
            # The broker would send it again after a crash, and so stop the agent for good.
            return self.reject(message, f"a fault in SenseGate, worth reporting: {error!r}")
        self._admit(samples, self.scorer.score)
        return None

    def collect(self, now: float) -> None:
        """Take in the readings that tasks have made, which are judged already."""
        for task in self._tasks:
            self._admit(task.collect(now), lambda _: None)

    def _admit(self, samples: list[Sample], score: Callable[[Sample], None]) -> None:
        for sample in samples:
            if self._has_places or sample.place is not NOWHERE:
                sample.place = self._locate(sample.topic, sample.device, sample.place)
            score(sample)
            self.retention.lately[sample.device] = sample.layout
            self._counters["readings"] += len(sample.values)
            for outlet in self.outlets:
                if outlet.stage.aggregates:
                    outlet.stage.fold(sample)
        self._readings.append(samples)

    def reject(self, message: Message, reason: str, is_message: bool = True) -> str:
        payload = message.payload[:_LONGEST_KEPT_PAYLOAD].decode("latin-1")
        self._rejects.append(
            [Rejected(message.arrival, message.topic, reason, payload, is_message)]
        )
        self._counters["rejected"] += 1
        self._rejected_since_start += 1
        # The 1st, 2nd, 4th, 8th...: a broken device must not flood the log.
        if self._rejected_since_start.bit_count() == 1:
            count = self._rejected_since_start
            log.warning("set aside a message on %r (%d so far): %s", message.topic, count, reason)
        return reason

    def tick(self, now: float) -> None:
        if now >= self.scorer.due:
            self._raise(self.scorer.tick(now), now)
        for outlet in self.outlets:
            if now >= outlet.stage.due:
                outlet.close_buckets(now)

    def close_buckets(self) -> None:
        for outlet in self.outlets:
            outlet.close_buckets(inf)

    def save(self, everything: bool) -> None:
        """Hand the journal the snapshots that its next commit needs, or all of them."""
        if self.retention.expire():
            self._forget_the_silent()
            everything = True
        for outlet in self.outlets:
            if everything or outlet.unsaved:
                outlet.save()
        if everything:
            self._journal.save("interpreter", self.interpreter.snapshot())
            self._journal.copy_counters()
        # An older scorer would raise the same alerts again after a crash, or never clear them.
        if everything or self.alerts.unsaved:
            self.alerts.save()
            self.retention.save()
            self._journal.save("scorer", self.scorer.snapshot(), self._readings.head)
            if history := self.scorer.changed_history():
                self._journal.save("trust history", history)

    def erase(self, matches: Matches) -> None:
        """Take devices out of what the next snapshots will hold."""
        for outlet in self.outlets:
            outlet.stage.erase(matches)
        self._forget(matches)

    def _new_interpreter(self) -> Interpreter:
        site, rules = self._site, self._own_rules + self.mappings.rules  # the first match wins
        return Interpreter(site.runtime, site.zone, site.vocabulary, rules)

    def _follow_mappings(self) -> None:
        settled, self.interpreter = self.interpreter.snapshot(), self._new_interpreter()
        self.interpreter.restore(settled)

    def _forget_the_silent(self) -> None:
        """Open buckets stay until they close: a month's may outlast the journal's readings."""
        heard = self.retention.heard

        def is_silent(device: str, topic: str, place: Place) -> bool:
            return device not in heard

        self.interpreter.forget(lambda device: device not in heard)
        for outlet in self.outlets:
            outlet.stage.forget_meters(is_silent)
        self._forget(is_silent)

    def _forget(self, matches: Matches) -> None:
        self.scorer.erase(matches)
        self.alerts.erase(matches)
        in_use = {BUCKETS + outlet.name for outlet in self.outlets}
        for name in self._journal.snapshot_names(BUCKETS) - in_use:
            if saved := self._journal.load(name):  # of an output that the config no longer has
                self._journal.save(name, without_open_buckets(saved.data), saved.position)

    def _raise(self, alerts: list[Alert], now: float) -> None:
        if incidents := self.alerts.record(alerts, self.retention.attributes):
            for outlet in self.outlets:
                outlet.alert(incidents, now)

    def _restore(self, config: Config, site: Site) -> None:
        if saved := self._journal.load("interpreter"):
            self.interpreter.restore(saved.data)
        saved, history = self._journal.load("scorer"), self._journal.load("trust history")
        try:
            if saved:
                self.scorer.restore(saved.data, history.data if history else b"")
        except ValueError as error:
            log.error("The trust model's state is unusable (%s), so it calibrates anew.", error)
            saved = None
        # A task gives the scorer the fleet's model, which must judge what is scored again.
        site.tasks.update({task.name: task.open(site, self.scorer) for task in config.task})
        oldest = max(self._readings.head - _MOST_SCORED_AGAIN, 0)
        for samples in self._readings.since(max(saved.position if saved else 0, oldest)):
            for sample in samples:
                if sample.arrival >= self.scorer.due:
                    self.scorer.tick(sample.arrival)  # its alerts were recorded the first time
                if sample.layout.fields[0].attribute not in DERIVED:
                    self.scorer.score(sample)
                self.retention.lately[sample.device] = sample.layout


def _open_outlets(
    config: Config, site: Site, readings: Log[Sample], incidents: Log[Incident]
) -> list[Outlet]:
    check_destinations(config)
    site.journal.counters[STARTS] += 1
    names = name_outputs(config.output, site.journal)
    limits = binding_limits(config.place, [output.policy for output in config.output])
    addresses = dict(zip(names, map(address_of, config.output), strict=True))
    return [
        Outlet(name, output, site, readings, incidents, limits, addresses)
        for name, output in zip(names, config.output, strict=True)
    ]
