"""What a recipient will never take is kept aside, so that it cannot block the queue."""

import logging

from sensegate_edge.outputs import OutputSettings
from sensegate_edge.pipeline.pipeline import REJECTS_LOG
from sensegate_edge.site import Site
from sensegate_edge.store.records import REJECTS, Rejected

log = logging.getLogger(__name__)


def set_aside(site: Site, output: OutputSettings, body: bytes, answer: str) -> None:
    reason = f"refused by {output.destination}: {answer}"
    rejected = Rejected(site.clock.now(), "", reason, body.decode("latin-1"), is_message=False)
    site.journal.log(REJECTS_LOG, REJECTS).append([rejected])
    site.journal.counters["rejected"] += 1
    site.journal.counters["refused"] += 1
    if site.journal.counters["refused"].bit_count() == 1:
        log.warning("set aside a release, %s", reason)
