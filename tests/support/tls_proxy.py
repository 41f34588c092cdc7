"""A reverse proxy on loopback that ends TLS, as nginx would before the cloud's web port."""

import asyncio
import shutil
import ssl
import subprocess
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from support.needs import need


class Proxy:
    def __init__(self, upstream):
        self.url, self.posts = None, 0
        self._upstream, self._next_post = upstream, None

    def hold_next_post(self):
        """Hold the reply to the next POST until another has been answered, as a slow link may."""
        self._next_post = asyncio.Event()

    async def forward(self, request):
        headers = {key: value for key, value in request.headers.items() if key != "Host"}
        headers |= {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "https"}
        sent = {"headers": headers, "data": await request.read() or None, "allow_redirects": False}
        async with aiohttp.request(
            request.method, self._upstream + request.raw_path, **sent
        ) as got:
            reply = web.Response(status=got.status, headers=got.headers, body=await got.read())
        if request.method == "POST":
            self.posts += 1
            if self._next_post and self.posts == 1:
                await self._next_post.wait()
            elif self._next_post:
                self._next_post.set()
        return reply


@asynccontextmanager
async def tls_proxy(upstream, folder):
    """Its certificate is self-signed."""
    need(shutil.which("openssl"), "needs openssl")
    key, certificate = folder / "proxy.key", folder / "proxy.crt"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=proxy"
    files = ("-keyout", key, "-out", certificate)
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    proxy, app = Proxy(upstream), web.Application()
    app.router.add_route("*", "/{path:.*}", proxy.forward)
    server = TestServer(app, host="127.0.0.1")
    await server.start_server(ssl=context)
    proxy.url = f"https://127.0.0.1:{server.port}"
    try:
        yield proxy
    finally:
        await server.close()
