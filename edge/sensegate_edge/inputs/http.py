"""The HTTP input: each POST or PUT is a message, and its path is the topic."""

import asyncio
import hmac
import logging
import ssl
from base64 import b64decode
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from aiohttp import web

from sensegate_common.errors import UserError
from sensegate_edge.core.readings import Message
from sensegate_edge.formats.document import MAX_BYTES
from sensegate_edge.inputs import InputSettings, Intake
from sensegate_edge.pipeline.context import AgentContext
from sensegate_proto.addresses import Address

log = logging.getLogger(__name__)

_MIN_TOKEN_LENGTH = 6
_MAX_REQUEST_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class HttpInputSettings(InputSettings):
    """An `[[input]]` with `type = "http"`."""

    listen: str = "127.0.0.1:8080"
    """The address and port to listen on. Use 0.0.0.0:8080 for the whole network."""
    token: str = field(repr=False)
    """The secret that devices send as a bearer token, a password, or `?token=` in the URL."""
    cert_file: Path | None = None
    """A certificate in PEM format. With one, the input serves HTTPS."""
    key_file: Path | None = None
    """The certificate's private key, unless `cert_file` holds it too."""

    def __post_init__(self) -> None:
        Address.parse(self.listen)
        if len(self.token) < _MIN_TOKEN_LENGTH:
            raise ValueError("token is too short. Make one with: openssl rand -hex 16")

    def open(self, context: AgentContext) -> "HttpInput":
        return HttpInput(self, context)


class HttpInput:
    """A web server that answers 200 only once the message is on disk."""

    def __init__(self, settings: HttpInputSettings, context: AgentContext) -> None:
        self._settings = settings
        self._clock = context.clock

    async def run(self, intake: Intake) -> None:
        """Serve until cancelled, and pass each request's body to the agent."""
        app = web.Application(client_max_size=MAX_BYTES)
        for method in ("POST", "PUT"):
            app.router.add_route(method, "/{topic:.*}", partial(self._receive, intake))
        # No access log: a token may stand in the query.
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
        await runner.setup()
        try:
            await self._listen(runner)
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()

    async def _listen(self, runner: web.AppRunner) -> None:
        settings, tls = self._settings, None
        try:
            if settings.cert_file:
                tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                tls.load_cert_chain(settings.cert_file, settings.key_file)
            await web.TCPSite(runner, *Address.parse(settings.listen), ssl_context=tls).start()
        except OSError as error:
            raise UserError(
                f"The http input cannot listen on {settings.listen}: {error.strerror or error}. "
                "Check its listen, cert_file and key_file."
            ) from None
        log.info("listening for HTTP on %s", settings.listen)

    async def _receive(self, intake: Intake, request: web.Request) -> web.Response:
        if not hmac.compare_digest(_token_of(request), self._settings.token.encode()):
            raise web.HTTPUnauthorized(
                text="Send the input's token as: Authorization: Bearer TOKEN\n",
                headers={"WWW-Authenticate": 'Basic realm="sensegate"'},
            )
        refusals: list[str] = []
        try:
            async with asyncio.timeout(_MAX_REQUEST_SECONDS):
                payload = await request.read()
                await intake.wait_for_capacity()
            message = Message(request.match_info["topic"], payload, self._clock.now())
            intake.accept(message, refusals.append)
            number = intake.last_accepted
            intake.request_flush()
            await intake.processed()  # with no timeout, or a large message would be sent again
            async with asyncio.timeout(_MAX_REQUEST_SECONDS):
                await intake.committed(number)
        except TimeoutError:
            raise web.HTTPServiceUnavailable(text="The message is not stored yet.\n") from None
        except web.RequestPayloadError as error:
            raise web.HTTPBadRequest(text=f"The body cannot be read: {error}\n") from None
        if refusals:
            raise web.HTTPBadRequest(text=f"Set aside: {refusals[0]}\n")
        return web.Response(text="")  # 200, because some devices take 204 for a failure


def _token_of(request: web.Request) -> bytes:
    """From a bearer token, a password, or the query, which is all that some devices can set."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return b64decode(secret).partition(b":")[2]
        except ValueError:
            return b""
    return (secret.strip() or request.query.get("token", "")).encode(errors="replace")
