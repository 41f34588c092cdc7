"""Builds the cloud's aiohttp application: its routes, logins and security headers.

Health checks are open to all. Metrics need a token unless they are asked for on loopback, and
the dashboard's pages need a session.
"""

import logging
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST
from sqlalchemy import Connection, select
from sqlalchemy.exc import DBAPIError

from sensegate_cloud.server.authority import Authority
from sensegate_cloud.server.connections import Connections
from sensegate_cloud.store.database import Database
from sensegate_cloud.store.schema import nodes
from sensegate_cloud.web import ADDRESS_FILE
from sensegate_cloud.web.alert_pages import alerts_page
from sensegate_cloud.web.authentication import Authentication
from sensegate_cloud.web.fleet_pages import fleet_page, node_page, policies_page
from sensegate_cloud.web.metrics import render_metrics
from sensegate_cloud.web.page_types import Html, PageFunction, PageRequest
from sensegate_cloud.web.rendering import render
from sensegate_cloud.web.series_index import SeriesIndex
from sensegate_cloud.web.series_pages import readings_page, series_page
from sensegate_cloud.web.sessions import Sessions
from sensegate_cloud.web.training_page import training_page
from sensegate_common.errors import UserError
from sensegate_common.files import write_private
from sensegate_common.web import (
    SECURITY_HEADERS,
    STATIC_FOLDER,
    is_loopback,
    is_loopback_host_header,
)
from sensegate_common.web.tables import csv_download
from sensegate_proto.addresses import Address

log = logging.getLogger(__name__)

_MAX_FORM_BYTES = 4096
_PAGES: dict[str, PageFunction] = {
    "/": fleet_page,
    "/node": node_page,
    "/alerts": alerts_page,
    "/readings": readings_page,
    "/series": series_page,
    "/training": training_page,
    "/policies": policies_page,
}


def make_app(
    database: Database,
    connections: Connections,
    authority: Authority,
    address: Address,
    state_dir: Path,
) -> web.Application:
    """Build the application, and write its address into the state folder.

    Args:
        connections: The gateways that are connected now, to any replica.
        authority: The source of the key that signs session cookies.
        address: Where the caller will serve the application.
    """
    write_private(state_dir / ADDRESS_FILE, str(address).encode())
    on_loopback = is_loopback(address.host)
    if not on_loopback:
        log.warning("The web port is plain HTTP. Put a TLS proxy before it, to protect logins.")
    authentication = Authentication(Sessions(database, authority), _PAGES)

    async def ready(_: web.Request) -> web.Response:
        await database.read(lambda connection: connection.scalar(select(nodes.c.name).limit(1)))
        return web.Response(text="ok\n")

    async def metrics(request: web.Request) -> web.Response:
        if not (on_loopback and _is_local_and_unproxied(request)):
            await authentication.require_metrics_token(request)
        body = await render_metrics(database, connections)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    @web.middleware
    async def explain_not_found(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPNotFound:
            session = await authentication.find_session(request)
            operator, error = session and session.operator, "There is no page at this address."
            return render(request, "not_found", 404, operator=operator, error=error)

    middlewares = [_refuse_cross_site_posts, _report_database_errors, explain_not_found]
    app = web.Application(client_max_size=_MAX_FORM_BYTES, middlewares=middlewares)
    app.on_response_prepare.append(_add_security_headers)
    app.add_routes(
        [
            web.get("/healthz", _health),
            web.get("/readyz", ready),
            web.get("/metrics", metrics),
            web.static("/static", STATIC_FOLDER),
            web.get("/login", authentication.login_form),
            web.post("/login", authentication.log_in),
            web.post("/logout", authentication.log_out),
        ]
    )
    series_index = SeriesIndex()
    for path, page in _PAGES.items():
        handler = _page_handler(page, database, connections, authentication, series_index)
        app.router.add_get(path, handler)
    return app


def _page_handler(
    page: PageFunction,
    database: Database,
    connections: Connections,
    authentication: Authentication,
    series_index: SeriesIndex,
) -> Handler:
    """A handler that shows a page to a logged-in operator."""

    async def show(request: web.Request) -> web.Response:
        operator = (await authentication.require_session(request)).operator
        asked = PageRequest(request.query, connections.everywhere(), series_index)
        try:
            content = await database.read(page, asked)
        except UserError as error:
            return render(request, "not_found", 404, operator=operator, error=error)
        if isinstance(content, Html):
            return render(request, content.template, operator=operator, **content.values)
        rows = _batches(database, content.rows) if callable(content.rows) else content.rows
        return csv_download(content.name, content.headings, rows)

    return show


async def _batches(
    database: Database, next_rows: Callable[[Connection], list[Any]]
) -> AsyncIterator[list[Any]]:
    """Each batch has its own transaction, so that a slow download holds no connection."""
    while rows := await database.read(next_rows):
        yield rows


def _is_local_and_unproxied(request: web.Request) -> bool:
    """A reverse proxy on this machine makes remote requests look local, so those are excluded."""
    proxied = {"forwarded", "x-forwarded-for", "x-real-ip", "via"} & {
        name.lower() for name in request.headers
    }
    return is_loopback_host_header(request.host) and not proxied


@web.middleware
async def _refuse_cross_site_posts(request: web.Request, handler: Handler) -> web.StreamResponse:
    sender = request.headers.get("Sec-Fetch-Site", "same-origin")
    if request.method == "POST" and sender != "same-origin":
        raise web.HTTPForbidden(text="Only the dashboard's own forms may be sent here.\n")
    return await handler(request)


@web.middleware
async def _report_database_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except DBAPIError as error:
        log.error("The web port cannot use the database: %s", error.orig)
        raise web.HTTPServiceUnavailable(text="The database does not answer.\n") from None


async def _add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)


async def _health(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")
