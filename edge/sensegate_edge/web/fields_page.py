"""The Fields page: what each field is taken to mean, and the config line that corrects it."""

import asyncio
from collections.abc import Iterable

from aiohttp import web
from yarl import URL

from sensegate_common.web import tables
from sensegate_common.web.formatting import format_quantity
from sensegate_common.web.search import Query, natural_key
from sensegate_edge.pipeline.interpret.explanations import describe, doubt, with_rules
from sensegate_edge.pipeline.interpret.meaning_store import Meaning
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.web.rendering import render

_MIN_DOUBT_LISTED = 0.15  # low enough to include a field whose unit was guessed


async def fields_page(agent: Agent, url: URL) -> web.Response:
    """The doubtful fields, or with `show=all` or a search any field, the most doubtful first."""
    interpreter, vocabulary = agent.pipeline.interpreter, agent.context.vocabulary
    meanings, query = interpreter.seen(), Query(url.query.get("q", ""))
    shows_all = bool(query) or url.query.get("show") == "all"

    def grouped() -> tuple[list[list[Meaning]], int]:
        seen = with_rules(meanings, interpreter.rules)
        listed = (one for one in seen if shows_all or doubt(one) >= _MIN_DOUBT_LISTED)
        groups: dict[object, list[Meaning]] = {}  # devices of one model share a row
        for one in sorted(query.filter(listed, _shown), key=_order):
            groups.setdefault((one.path or one.topic, one.name, one.measure), []).append(one)
        return list(groups.values()), len(seen)

    groups, fields_seen = await asyncio.to_thread(grouped)
    page = tables.paginate(groups, url.query)
    rows = [describe(first, vocabulary) | {"others": len(rest)} for first, *rest in page.rows]
    page = page._replace(rows=rows)
    return render(agent, url, "fields", page=page, fields_seen=fields_seen, shows_all=shows_all)


def _shown(meaning: Meaning) -> Iterable[str | None]:
    measure = meaning.measure
    mark = "unit doubtful" if measure.doubtful else "unit guessed" if measure.guessed else ""
    quantity = format_quantity(measure.attribute)
    return meaning.path, meaning.name, meaning.device, quantity, measure.unit, mark, meaning.why


def _order(meaning: Meaning) -> tuple[float, str]:
    return -round(doubt(meaning), 2), natural_key(meaning.device, meaning.path)
