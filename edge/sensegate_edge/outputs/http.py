"""The HTTP output, which POSTs batches of releases (readings redacted by its policy) to a URL."""

import asyncio
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

import aiohttp

from sensegate_common.tls import client_context
from sensegate_edge.core.alerts import ReleasedAlert
from sensegate_edge.core.readings import Released
from sensegate_edge.formats.encoders.alert_json import encode_alert
from sensegate_edge.outputs import OutputContext
from sensegate_edge.outputs.subscriber import Subscriber, SubscriberSettings
from sensegate_edge.pipeline.delivery.output import Batch, Refusal, find_refusals

# These may blame the body, or the whole request. Any other failure is an outage.
_REFUSALS = (400, 413, 422)
_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10, sock_read=30)


@dataclass(frozen=True, kw_only=True)
class HttpOutputSettings(SubscriberSettings):
    """An `[[output]]` with `type = "http"`."""

    url: str = field(repr=False)
    """Where to POST readings. Redirects are not followed."""
    alert_url: str | None = field(default=None, repr=False)
    """Where to POST alerts, as JSON. Without it, this output sends none."""
    token: str | None = field(default=None, repr=False)
    """A token for the `Authorization` header."""
    username: str | None = None
    """A user name for basic authentication."""
    password: str | None = field(default=None, repr=False)
    """The password for basic authentication."""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    """Further headers for each request."""
    ca_file: Path | None = None
    """The certificate authority to trust, in place of the system's."""

    kind: ClassVar[str] = "http"

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, url in (("url", self.url), ("alert_url", self.alert_url or self.url)):
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError(f"{key} must start with http:// or https:// and name a host.")
            if parts.username is not None:
                raise ValueError(f"{key} holds a login. Move it to the keys username and password.")
        if not all(text.isprintable() for pair in self.all_headers.items() for text in pair):
            raise ValueError("token and headers must each be one line of text.")

    @property
    def live_first(self) -> bool:
        return True

    @property
    def destination(self) -> str:
        # Webhooks keep their secret in the path or the query.
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}"

    @property
    def recipient(self) -> str:
        return self.url

    @property
    def all_headers(self) -> dict[str, str]:
        """The configured headers, with `Authorization` if there is a token or a login."""
        if self.token:
            return {"Authorization": f"Bearer {self.token}", **self.headers}
        if self.username:
            login = b64encode(f"{self.username}:{self.password or ''}".encode()).decode()
            return {"Authorization": f"Basic {login}", **self.headers}
        return self.headers

    def open(self, context: OutputContext) -> "HttpOutput":
        return HttpOutput(self)


class HttpOutput:
    """Sends requests over one HTTP session. A refused request is bisected to find its cause."""

    def __init__(self, settings: HttpOutputSettings) -> None:
        self._settings = settings
        self._subscriber = Subscriber(settings)
        tls = client_context(settings.ca_file) if settings.ca_file else True
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls), headers=settings.all_headers, timeout=_TIMEOUT
        )
        # For each stream whose batch failed midway: the next number, and the refusals so far.
        self._progress: dict[str, tuple[int, list[Refusal]]] = {}

    async def write(self, batch: Batch[Released]) -> Sequence[Refusal]:
        """POST readings, and return those that were refused. After an outage it resumes midway."""
        number, refusals = self._progress.pop(batch.stream, (0, []))
        start = max(number - batch.first, 0)
        refusals = [one for one in refusals if one.number >= batch.first]
        batch = replace(batch, releases=self._subscriber.adapt(batch.releases))
        size, encode = self._settings.batch, self._subscriber.format.document
        parts = [batch.part(at, at + size) for at in range(start, len(batch.releases), size)]
        self._progress[batch.stream] = number, refusals  # in case it is cancelled
        bodies = await asyncio.to_thread(lambda: [encode(part.releases) for part in parts])
        for part, body in zip(parts, bodies, strict=True):
            self._progress[batch.stream] = part.first, refusals
            refusals += await find_refusals(part, partial(self._send, part, body))
        self._progress.pop(batch.stream, None)
        return refusals

    async def alert(self, batch: Batch[ReleasedAlert]) -> Sequence[Refusal]:
        """POST each alert on its own, and return those that were refused."""
        if not (url := self._settings.alert_url):
            return ()
        return [
            Refusal(number, reason, is_final=False)
            for number, body in enumerate([*map(encode_alert, batch.releases)], batch.first)
            if (reason := await self._post(url, body, "application/json"))
        ]

    async def close(self) -> None:
        await self._session.close()

    async def _send(
        self, whole: Batch[Released], body: bytes, part: Batch[Released]
    ) -> Refusal | None:
        """Send some or all of a request's releases. `body` encodes all of them."""
        encoding = self._subscriber.format
        body = body if part is whole else encoding.document(part.releases)
        reason = body and await self._post(self._settings.recipient, body, encoding.content_type)
        return Refusal(part.first, reason, is_final=False) if reason else None

    async def _post(self, url: str, body: bytes, content_type: str) -> str | None:
        """None once it is taken, or else the recipient's reason for refusing it."""
        try:
            # A redirect could lead to a host that nobody configured.
            async with self._session.post(
                url, data=body, headers={"Content-Type": content_type}, allow_redirects=False
            ) as response:
                text = (await response.content.read(200)).decode(errors="replace").strip()
        except aiohttp.ClientConnectorError:
            raise
        except (aiohttp.ClientError, ValueError) as error:
            raise ConnectionError(type(error).__name__) from None  # its text may quote the URL
        if response.status // 100 == 2:
            return None
        answer = f"HTTP {response.status} {text!r}"
        if response.status in _REFUSALS:
            return answer
        raise ConnectionError(answer)
