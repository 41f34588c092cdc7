"""Parses the URLs of `serve --alerts-to`: the webhooks, MQTT topics and people that get alerts."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Self
from urllib.parse import SplitResult, unquote, urlsplit

from sensegate_common.alerts.notifier import NotifyUrl

_JSON_SCHEMES = ("http", "https", "mqtt", "mqtts")
_HOW = "Write https://HOST/PATH for a webhook, or mqtt://HOST:PORT/TOPIC."


@dataclass(frozen=True)
class AlertDestination:
    """A URL, which may hold a secret. One of http(s) or mqtt(s) gets JSON, and any other text."""

    url: str = field(repr=False)
    for_people: NotifyUrl | None = None

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises ValueError, which does not quote the URL."""
        found = cls(url.strip())
        if found.url.partition(":")[0].lower() not in _JSON_SCHEMES:
            try:
                return cls(found.url, NotifyUrl(url))
            except ValueError as error:
                raise ValueError(f"{error} {_HOW}") from None
        try:
            parts = found.parts
            fits = parts.port != 0
        except ValueError:
            fits = False
        if not fits or not parts.hostname:
            raise ValueError(_HOW)
        if found.is_mqtt and (not found.topic or {"+", "#", "\0"} & {*found.topic} or "#" in url):
            raise ValueError("End the URL with a topic that has no + or #: mqtt://HOST/alerts")
        return found

    @property
    def parts(self) -> SplitResult:
        return urlsplit(self.url)

    @property
    def is_mqtt(self) -> bool:
        return self.parts.scheme.startswith("mqtt")

    @property
    def topic(self) -> str:
        return unquote(self.parts.path[1:])

    @property
    def cursor(self) -> str:
        """The name of its delivery cursor. It omits the login, so a new password loses nothing."""
        if self.for_people:
            return f"alerts/{self.for_people.fingerprint}"
        where = f"{self}{self.parts.path}?{self.parts.query}"
        return f"alerts/{blake2b(where.encode(), digest_size=16).hexdigest()}"

    def __str__(self) -> str:
        """Only the scheme and host, for logs. A webhook's secret is in its path or query."""
        if self.for_people:
            return str(self.for_people)
        return f"{self.parts.scheme}://{self.parts.netloc.rpartition('@')[2]}"
