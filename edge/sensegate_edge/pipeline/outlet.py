"""One output behind its release stage.

Readings that may go at once are read from the journal and cut on the way. Aggregates are
folded as readings arrive, whatever the recipient's state, and wait in a log of their own. A
bucket reaches that log in the commit that saves the stage's snapshot, so no crash can make
it twice.
"""

from typing import Any

from sensegate_edge.outputs import Output, OutputSettings
from sensegate_edge.pipeline.delivery import Delivery, cursor_name
from sensegate_edge.pipeline.release import ReleaseStage
from sensegate_edge.readings import Sample
from sensegate_edge.site import Site
from sensegate_edge.store.log import Log
from sensegate_edge.store.records import RELEASES


def bucket_log_name(output: str) -> str:
    return f"buckets/{output}"


class Outlet:
    def __init__(
        self, name: str, settings: OutputSettings, site: Site, readings: Log[Sample]
    ) -> None:
        self.name = name
        self.stage = ReleaseStage(settings, site.zone, site.vocabulary, site.journal.secret)
        self._journal = journal = site.journal
        self._readings = readings
        self._buckets = journal.log(bucket_log_name(name), RELEASES)
        self.settings, self._site = settings, site
        self._restore()

    def connect(self, output: Output) -> list[Delivery[Any]]:
        name, settings, site = self.name, self.settings, self._site
        journal, readings = self._journal, self._readings
        stream = site.unique_name(f"buckets {name}")
        deliveries: list[Delivery[Any]] = [
            Delivery(name, stream, journal, self._buckets, list, output, waits_for_commit=True)
        ]
        if self.stage.sends_at_once:
            # Another policy would number the same readings differently.
            stream = site.unique_name(f"readings {name} {settings.privacy} {settings.allow}")
            cut, waits = self.stage.at_once, settings.waits_for_commit
            deliveries.append(Delivery(name, stream, journal, readings, cut, output, waits))
        else:
            journal.counters[cursor_name(readings.name, name)] = -1
        return deliveries

    def close_buckets(self, now: float) -> None:
        self._buckets.append(self.stage.close(now))
        self.unsaved = True

    def save(self) -> None:
        self._journal.save(self._buckets.name, self.stage.snapshot(), self._readings.head)
        self._journal.counters[f"late/{self.name}"] = self.stage.late
        self._journal.counters[f"withheld/{self.name}"] = self.stage.withheld
        self.unsaved = False

    def _restore(self) -> None:
        self.unsaved = True
        if saved := self._journal.load(self._buckets.name):
            self.stage.restore(saved.data)
            if self.stage.aggregates:
                for samples in self._readings.since(saved.position):
                    for sample in samples:
                        self.stage.fold(sample)
