"""POSTs to a URL."""

import ssl
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp

from sensegate_edge.alerts import ReleasedAlert
from sensegate_edge.formats.encoders.alerts import encode_alert
from sensegate_edge.outputs import Batch
from sensegate_edge.outputs.refusals import set_aside
from sensegate_edge.outputs.subscriber import Subscriber, SubscriberSettings
from sensegate_edge.readings import Released
from sensegate_edge.site import Site

# These blame the body, so sending it again cannot help. Any other failure may pass.
_REFUSALS = (400, 413, 422)
_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10, sock_read=30)


@dataclass(frozen=True, kw_only=True)
class HttpOutputSettings(SubscriberSettings):
    url: str = field(repr=False)
    alert_url: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    ca_file: Path | None = None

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
    def destination(self) -> str:
        # Webhooks keep their secret in the path or the query.
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}"

    @property
    def recipient(self) -> str:
        return self.url

    @property
    def all_headers(self) -> dict[str, str]:
        if self.token:
            return {"Authorization": f"Bearer {self.token}", **self.headers}
        if self.username:
            login = b64encode(f"{self.username}:{self.password or ''}".encode()).decode()
            return {"Authorization": f"Basic {login}", **self.headers}
        return self.headers

    def open(self, site: Site) -> "HttpOutput":
        return HttpOutput(self, site)


class HttpOutput:
    def __init__(self, settings: HttpOutputSettings, site: Site) -> None:
        self._settings = settings
        self._site = site
        self._subscriber = Subscriber(settings)
        tls = ssl.create_default_context(cafile=settings.ca_file) if settings.ca_file else True
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls), headers=settings.all_headers, timeout=_TIMEOUT
        )
        # How far each stream has come, so that a batch that fails midway goes on from there.
        self._next: dict[str, int] = {}

    async def write(self, batch: Batch[Released]) -> None:
        number = max(self._next.get(batch.stream, 0), batch.first)
        unsent = self._subscriber.adapt(batch.releases[number - batch.first :])
        for releases in self._subscriber.batches(unsent):
            await self._send(releases)
            self._next[batch.stream] = number = number + len(releases)

    async def alert(self, batch: Batch[ReleasedAlert]) -> None:
        if self._settings.alert_url:
            for body in map(encode_alert, batch.releases):
                if refusal := await self._post(self._settings.alert_url, body, "application/json"):
                    set_aside(self._site, self._settings, body, refusal)

    async def close(self) -> None:
        await self._session.close()

    async def _send(self, releases: Sequence[Released]) -> None:
        """Halves what is refused, so that one bad record does not take the rest with it."""
        spoken = self._subscriber.format
        body = spoken.document(releases)
        refusal = body and await self._post(self._settings.recipient, body, spoken.content_type)
        if not refusal:
            return
        if len(releases) == 1:
            set_aside(self._site, self._settings, body, refusal)
        else:
            await self._send(releases[: len(releases) // 2])
            await self._send(releases[len(releases) // 2 :])

    async def _post(self, url: str, body: bytes, content_type: str) -> str | None:
        """None once it is taken, or why it never will be."""
        try:
            # A redirect could lead to a host that nobody configured.
            async with self._session.post(
                url, data=body, headers={"Content-Type": content_type}, allow_redirects=False
            ) as response:
                said = (await response.content.read(200)).decode(errors="replace").strip()
        except aiohttp.ClientConnectorError:
            raise
        except aiohttp.ClientError as error:
            raise ConnectionError(type(error).__name__) from None  # its text may quote the URL
        if response.status // 100 == 2:
            return None
        answer = f"HTTP {response.status} {said!r}"
        if response.status in _REFUSALS:
            return answer
        raise ConnectionError(answer)
