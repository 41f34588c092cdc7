"""The gateway's HTTP servers, which run while the config has a `[web]` table.

The loopback port serves the pages, metrics and health checks with no login. An optional second
port serves only metrics and health checks, and needs a bearer token.
"""

import asyncio
import hmac
import logging
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from sensegate_common.concurrency import until_one_ends
from sensegate_common.errors import UserError
from sensegate_common.retry import Retry
from sensegate_common.web import SECURITY_HEADERS, STATIC_FOLDER, is_loopback_host_header
from sensegate_edge.config.web import WebSettings
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.runtime.health import failing_inputs
from sensegate_edge.runtime.worker import beside
from sensegate_edge.web.alerts_page import alerts_page
from sensegate_edge.web.fields_page import fields_page
from sensegate_edge.web.outputs_page import outputs_page
from sensegate_edge.web.readings_page import readings_page
from sensegate_edge.web.rendering import render
from sensegate_edge.web.sensor_page import sensor_page
from sensegate_edge.web.set_aside_page import set_aside_page
from sensegate_edge.web.streams import catch_up_at_start
from sensegate_proto.addresses import Address

log = logging.getLogger(__name__)

Page = Callable[[Agent, URL], Awaitable[web.Response]]

PAGES: dict[str, Page] = {
    "/": readings_page,
    "/sensor": sensor_page,
    "/alerts": alerts_page,
    "/fields": fields_page,
    "/outputs": outputs_page,
    "/set-aside": set_aside_page,
}


async def serve(settings: WebSettings, agent: Agent) -> None:
    """Serve on the configured ports until cancelled."""

    def page_handler(page: Page) -> Handler:
        async def show(request: web.Request) -> web.Response:
            return await agent.worker.held_back(_show(page, agent, request.rel_url))

        return show

    local = _monitoring_app(agent, _require_loopback_host)
    local.router.add_static("/static", STATIC_FOLDER)
    local.add_routes(web.get(path, page_handler(page)) for path, page in PAGES.items())
    local.router.add_get("/{unknown:.*}", page_handler(_no_such_page))
    ports = [_listen("the page", local, settings.listen)]
    if settings.metrics_listen and settings.metrics_token:
        remote = _monitoring_app(agent, _require_token(settings.metrics_token))
        ports.append(_listen("the metrics port", remote, settings.metrics_listen))
    await until_one_ends(catch_up_at_start(agent), *map(beside, ports))


async def _show(page: Page, agent: Agent, url: URL) -> web.Response:
    try:
        return await page(agent, url)
    except UserError as error:
        return render(agent, url, "not_found", 404, message=str(error))


async def _no_such_page(agent: Agent, url: URL) -> web.Response:
    raise UserError("There is no page at this address.")


def _monitoring_app(agent: Agent, guard: Middleware) -> web.Application:
    """An application with /healthz, /readyz and /metrics, behind an access check."""

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        # The answer may leave the site, so it names no host.
        faults = {
            "An input fails.": any(failing_inputs(agent)),
            "An output fails.": any(delivery.retry.trouble for delivery in agent.deliveries),
            "The journal cannot be written.": agent.commit_retry.trouble,
        }
        if found := " ".join(text for text, is_failing in faults.items() if is_failing):
            return web.Response(status=503, text=f"{found} See: sensegate-edge status\n")
        return web.Response(text="ok\n")

    async def metrics(_: web.Request) -> web.Response:
        # Imported at the first scrape, since prometheus_client takes memory.
        from sensegate_edge.web.metrics import CONTENT_TYPE, render_metrics

        await agent.worker.idle()
        return web.Response(body=render_metrics(agent), headers={"Content-Type": CONTENT_TYPE})

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(SECURITY_HEADERS)

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(add_headers)
    app.add_routes(
        [web.get("/healthz", health), web.get("/readyz", ready), web.get("/metrics", metrics)]
    )
    return app


@web.middleware
async def _require_loopback_host(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuse other Host headers, which stops DNS rebinding."""
    if not is_loopback_host_header(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="Open this page as localhost or 127.0.0.1.\n")
    return await handler(request)


def _require_token(token: str) -> Middleware:
    """A middleware that demands the bearer token on every path but /healthz."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.headers.get("Authorization", "").partition(" ")[2].encode(errors="replace")
        if request.path != "/healthz" and not hmac.compare_digest(given, token.encode()):
            raise web.HTTPUnauthorized(
                text="Send the metrics_token as: Authorization: Bearer TOKEN\n",
                headers={"WWW-Authenticate": "Bearer"},
            )
        return await handler(request)

    return guard


async def _listen(label: str, app: web.Application, listen: str) -> None:
    """Serve until cancelled. A port that is in use is retried, so that the agent keeps running."""
    address, retry = Address.parse(listen), Retry(label)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        while not runner.addresses:
            site = web.TCPSite(runner, *address)
            try:
                await site.start()
            except OSError as error:
                await site.stop()
                await retry.after(error)
        log.info("%s is at http://%s", label, address._replace(port=runner.addresses[0][1]))
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
