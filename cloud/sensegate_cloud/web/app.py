"""What the web port serves."""

from aiohttp import web


def make_app() -> web.Application:
    app = web.Application()
    app.router.add_get("/healthz", _health)
    return app


async def _health(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")
