"""Renders the gateway's Readings, Alerts and Fields pages from the running agent's state.

The pages show single sensors under no privacy policy, so they are served on loopback only.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from yarl import URL

from sensegate_common.web.templating import make_environment
from sensegate_edge.core.alerts import Incident
from sensegate_edge.core.readings import UNKNOWN, Field, Judgement, Layout, Sample, Value
from sensegate_edge.pipeline.interpret.explanations import describe, doubt, in_words, with_rules
from sensegate_edge.pipeline.interpret.meaning_store import Meaning
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.store.names import READINGS_LOG
from sensegate_edge.store.output_counts import OUTCOMES
from sensegate_edge.store.records import SAMPLES
from sensegate_models.attributes.vocabulary import OTHER

Item = TypeVar("Item")

_MAX_SAMPLES_READ = 2000  # from the end of the journal
_MAX_ROWS = 200
_MIN_DOUBT_LISTED = 0.15  # low enough to include a field whose unit was guessed

_templates = make_environment("sensegate_edge.web")


class _Listing(NamedTuple):
    """The rows that a page shows, and how many matched its search in all."""

    rows: Sequence[Any]
    total: int


class _LatestReading(NamedTuple):
    sample: Sample
    field: Field
    value: Value
    judgement: Judgement


async def readings_page(agent: Agent, url: URL) -> str:
    """The agent's counts, and the latest reading of each sensor, untrusted ones first."""

    def search_terms(reading: _LatestReading) -> Iterable[str | None]:
        sample, field, _, judgement = reading
        return sample.device, sample.topic, *sample.place, field.attribute, judgement.verdict

    readings = await _latest_readings(agent)
    readings.sort(key=lambda one: (one.judgement.verdict != "untrusted", one.sample.device))
    for runner in agent.pipeline.runners:
        runner.update_counts()
    return _templates.get_template("readings.html").render(
        url=url,
        now=agent.context.clock.now(),
        listing=_search(readings, url, search_terms),
        totals=agent.pipeline.totals,
        backlog=sum(delivery.backlog for delivery in agent.deliveries),
        open_alerts=len(agent.pipeline.alerts.open),
        output_errors={
            one.name: one.retry.trouble for one in agent.deliveries if one.retry.trouble
        },
        output_counts={runner.name: runner.counts for runner in agent.pipeline.runners},
        outcomes=OUTCOMES,
    )


async def alerts_page(agent: Agent, url: URL) -> str:
    """The open alerts, newest first."""

    def search_terms(incident: Incident) -> Iterable[str | None]:
        alert = incident.alert
        return incident.handle, alert.device, alert.topic, *alert.place, alert.attribute, alert.kind

    incidents = list(reversed(agent.pipeline.alerts.open.values()))
    return _templates.get_template("alerts.html").render(
        url=url, now=agent.context.clock.now(), listing=_search(incidents, url, search_terms)
    )


async def fields_page(agent: Agent, url: URL) -> str:
    """The fields whose meaning is doubtful, or with a search any field, most doubtful first."""

    def search_terms(group: list[Meaning]) -> Iterable[str | None]:
        first = group[0]
        return first.path, first.name, first.measure.attribute, *(one.device for one in group)

    def row(group: list[Meaning]) -> dict[str, object]:
        first = group[0]
        description = describe(first, agent.context.vocabulary)
        return {
            "path": first.path or first.name,
            "device": first.device,
            "other_devices": len(group) - 1,
            "meaning": in_words(description),
            "config_line": description["config"],
        }

    interpreter = agent.pipeline.interpreter
    seen = with_rules(interpreter.seen(), interpreter.rules)
    groups: dict[object, list[Meaning]] = {}  # devices of one model share a row
    for one in sorted(seen, key=doubt, reverse=True):
        if url.query.get("q") or doubt(one) >= _MIN_DOUBT_LISTED:
            groups.setdefault((one.path or one.topic, one.name, one.measure), []).append(one)
    found = _search(list(groups.values()), url, search_terms)
    return _templates.get_template("fields.html").render(
        url=url, listing=found._replace(rows=list(map(row, found.rows))), fields_seen=len(seen)
    )


PAGES = {"/": readings_page, "/alerts": alerts_page, "/fields": fields_page}


async def _latest_readings(agent: Agent) -> list[_LatestReading]:
    """The last reading of each device, attribute and channel among the journal's newest."""
    log = agent.context.journal.log(READINGS_LOG, SAMPLES)
    head = log.head
    samples: dict[tuple[str, Layout], Sample] = {}
    position = max(head - _MAX_SAMPLES_READ, 0)
    while position < head:
        position, batch = log.read(position, head)
        position += len(batch)
        for sample in batch:
            key = sample.device, sample.layout
            samples.pop(key, None)  # keeps the dictionary in order of arrival
            samples[key] = sample
        await asyncio.sleep(0)  # lets the agent take in messages meanwhile
    latest = {}
    for sample in samples.values():
        judgements = sample.judgements or [UNKNOWN] * len(sample.values)
        for field, value, judgement in zip(
            sample.layout.fields, sample.values, judgements, strict=True
        ):
            # A known attribute is not keyed by its path, which changes with its index in a list.
            name = field.path if field.attribute == OTHER else field.attribute
            reading = _LatestReading(sample, field, value, judgement)
            latest[sample.device, name, field.channel] = reading
    return list(latest.values())


def _search(
    items: list[Item], url: URL, search_terms: Callable[[Item], Iterable[str | None]]
) -> _Listing:
    """The first items whose terms hold every word of the query `q`, in any case."""
    if words := url.query.get("q", "").casefold().split():
        texts = (" ".join(filter(None, search_terms(item))).casefold() for item in items)
        pairs = zip(items, texts, strict=True)
        items = [item for item, text in pairs if all(word in text for word in words)]
    return _Listing(items[:_MAX_ROWS], len(items))
