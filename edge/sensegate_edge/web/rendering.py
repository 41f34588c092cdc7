"""Renders the gateway's pages, each under a notice of whatever is failing.

The pages show single sensors under no privacy policy, so they are served on loopback only. Each
copies what it needs of the agent's state, and does its slow work in a thread.
"""

import asyncio
from collections.abc import AsyncIterator
from itertools import islice
from typing import Any

from aiohttp import web
from yarl import URL

from sensegate_common.web.tables import Rows
from sensegate_common.web.templating import make_environment
from sensegate_edge.runtime.actions.status import current_troubles
from sensegate_edge.runtime.agent import Agent

_ROWS_IN_A_BATCH = 500


def sensor_url(
    device: str, attribute: str | None = None, channel: str | None = None, path: str | None = None
) -> URL:
    """The page of a stream, or with no attribute, of the device's first."""
    parts = {"device": device, "attribute": attribute, "channel": channel, "path": path}
    return URL("/sensor").with_query({key: one for key, one in parts.items() if one is not None})


def _estimate(value: float | None) -> float | None:
    """A computed figure, to two decimals. One under 10 has four significant digits."""
    return value and (round(value, 2) if abs(value) >= 10 else float(f"{value:.4g}"))


_templates = make_environment("sensegate_edge.web")
_templates.filters["estimate"] = _estimate
_templates.globals["sensor_url"] = sensor_url


def render(agent: Agent, url: URL, name: str, status: int = 200, **values: Any) -> web.Response:
    """Respond with the template of this name."""
    text = _templates.get_template(f"{name}.html").render(
        url=url, now=agent.context.clock.now(), troubles=current_troubles(agent), **values
    )
    body = text.encode(errors="replace")
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


async def in_batches(rows: Rows) -> AsyncIterator[Rows]:
    """The rows of a CSV download, with pauses in which the agent can take in messages."""
    remaining = iter(rows)
    while batch := list(islice(remaining, _ROWS_IN_A_BATCH)):
        yield batch
        await asyncio.sleep(0)
