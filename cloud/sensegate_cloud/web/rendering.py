"""Renders the dashboard's Jinja2 templates as HTTP responses. Every value is escaped."""

import time
from typing import Any

from aiohttp import web

from sensegate_cloud.web.policy_words import describe_policy, reported_policy
from sensegate_cloud.web.series_pages import reason_for
from sensegate_common.web.templating import make_environment

_templates = make_environment("sensegate_cloud.web")
_templates.filters.update(
    describe_policy=describe_policy, policy=reported_policy, reason=reason_for
)


def render(request: web.Request, template: str, status: int = 200, **values: Any) -> web.Response:
    """Respond with `templates/TEMPLATE.html`. It is also given the request's `url`, and `now`."""
    page = _templates.get_template(f"{template}.html")
    text = page.render(url=request.rel_url, now=time.time(), **values)
    return web.Response(text=text, status=status, content_type="text/html")
