"""Sends alerts to people by e-mail, chat or push, through Apprise, which is the `notify` extra.

A destination is an Apprise URL. Any part of one may be a secret, even what looks like its host, so
neither the URL nor Apprise's log messages, which can quote it, are ever shown.
"""

import asyncio
import logging
import re
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from hashlib import blake2b
from typing import TYPE_CHECKING

from sensegate_common.alerts.wording import (
    AlertJson,
    Message,
    Sender,
    compose,
    compose_test_message,
)
from sensegate_common.web import is_loopback

if TYPE_CHECKING:
    from apprise import NotifyBase

log = logging.getLogger(__name__)

# A token bucket: this many messages may go at once, and after that one in each interval.
MAX_BURST = 5
MIN_INTERVAL_SECONDS = 60.0
MAX_SEND_SECONDS = 60.0
_READ_TIMEOUT_SECONDS = 20.0  # with Apprise's 4, a slow service would get each message many times
_MAX_BODY_SHARE = 0.8  # of a service's limit, which also has to hold Apprise's escapes
_PASSWORD = re.compile(r"(?<=://)([^:/@]*):[^/]*(?=@)|(?<=[?&])pass(?:word)?=[^&]*")
# A zero-width space at these points keeps a chat from seeing a mention or a link.
_MENTION_OR_LINK = re.compile(r"(?<=@)(?=\S)|(?<=<)(?=[!#])|(?<=\])(?=\()|(?<=:)(?=//)")
# These render Markdown in what Apprise sends them as plain text.
_MARKDOWN_SERVICES = ("Discord", "Fluxer", "Guilded", "Mattermost", "Revolt", "Zulip")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_~|\[\]<>#]")
# The parts of Apprise's log that say why a message failed, and hold nothing of the URL.
_CAUSES = {
    r"CERTIFICATE_VERIFY_FAILED": "its TLS certificate is not trusted",
    r"\[SSL|STARTTLS extension not supported": "it does not speak TLS on that port",
    r"\[Errno -?\d+\] ([A-Z][a-z ]+)": r"\1",
    r"timed out": "it does not answer",
    r"\((53\d), b['\"]": r"it refuses the login (SMTP \1)",
    r"(?:\(|was refused: )([45]\d\d)(?:,)? b['\"]": r"it refuses the message (SMTP \1)",
    r"error=([345]\d\d)\b": r"HTTP \1",
}


class NotifyUrl:
    """A checked Apprise URL. Raises ValueError, which does not quote it.

    Attributes:
        fingerprint: Tells destinations apart. It stays the same when only the password changes.
    """

    def __init__(self, url: str) -> None:
        self._url = url.strip()
        self._service = service = _open_service(self._url)
        self._name = str(service.service_name)
        self._is_mail = hasattr(service, "smtp_host")
        without_password = _PASSWORD.sub(r"\1", self._url).encode(errors="replace")
        self.fingerprint = blake2b(without_password, digest_size=16).hexdigest()
        if self._name == "ntfy" and not service.host and "://ntfy.sh/" not in self._url:
            raise ValueError(
                "This URL would publish on the public ntfy.sh. Name the server and the topic, as "
                "in ntfys://HOST/TOPIC."
            )
        is_in_clear = self._is_mail and service.password and not service.secure
        is_local = is_loopback(getattr(service, "smtp_host", "").strip("[]"))
        if is_in_clear and not is_local and "mode=insecure" not in self._url:
            raise ValueError(
                "This URL would send its password unencrypted. Write mailtos://, or if the server "
                "has no TLS, add mode=insecure."
            )

    def __str__(self) -> str:
        """A name for logs, such as "E-Mail 3fa2"."""
        return f"{self._name} {self.fingerprint[:4]}"

    def fits(self, message: Message) -> bool:
        """Whether the service takes a message of this length whole."""
        size = len(self._escape(message.title + message.body).encode())
        return bool(size <= self._service.body_maxlen * _MAX_BODY_SHARE)

    async def send(self, message: Message) -> None:
        """Return once the service has taken the message. Raises OSError."""
        done: Future[None] = Future()

        def run() -> None:
            if done.set_running_or_notify_cancel():
                try:
                    self._send_blocking(message)
                    done.set_result(None)
                except ConnectionError as error:
                    done.set_exception(error)
                except Exception as error:  # its text may quote the URL
                    done.set_exception(ConnectionError(type(error).__name__))

        # An executor's thread would delay the program's exit for as long as a server hangs.
        threading.Thread(target=run, name="notify", daemon=True).start()
        async with asyncio.timeout(MAX_SEND_SECONDS):
            await asyncio.wrap_future(done)

    def _escape(self, text: str) -> str:
        """Escape mentions and links, and Markdown where Apprise itself does not."""
        if self._is_mail:
            return text
        text = _MENTION_OR_LINK.sub("\u200b", text)
        if self._name in _MARKDOWN_SERVICES and self._service.notify_format != "markdown":
            return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)
        return text

    def _send_blocking(self, message: Message) -> None:
        from apprise import Apprise, NotifyFormat, NotifyType

        # A new service object, since an abandoned thread may still be using the last one.
        service = _open_service(self._url)
        result = Apprise(service, asset=service.asset).notify(
            self._escape(message.body),
            self._escape(message.title),
            NotifyType.WARNING if message.is_alarm else NotifyType.INFO,
            body_format=NotifyFormat.TEXT,
            log_level=logging.DEBUG,
        )
        if result:
            return
        entries = list(result.logs())
        cause = _cause("\n".join(entry.message for entry in entries))
        # Trying again would repeat the message without end to the recipients that have it.
        if not any(one.level == "INFO" and one.message.startswith("Sent ") for one in entries):
            raise ConnectionError(cause)
        log.error("%s: a message has reached only some of its recipients: %s", self, cause)


class Notifier:
    """Sends alerts to one destination, and spaces its messages so that a flood makes few.

    The caller keeps the alerts until `send` has returned. It awaits `wait_for_turn` first, and then
    passes all that have gathered by then.
    """

    def __init__(self, url: NotifyUrl, sender: Sender) -> None:
        self._url, self._sender = url, sender
        self._refilled_at = time.monotonic()  # when the token bucket is full again

    async def wait_for_turn(self) -> None:
        """Return once the next message may go."""
        turn = self._refilled_at - (MAX_BURST - 1) * MIN_INTERVAL_SECONDS
        await asyncio.sleep(min(turn - time.monotonic(), MIN_INTERVAL_SECONDS))

    async def send(self, alerts: Iterable[AlertJson]) -> None:
        """Send one or more alerts as one message. Raises OSError."""
        await self._url.send(await asyncio.to_thread(compose, alerts, self._sender, self._url.fits))
        self._refilled_at = max(self._refilled_at, time.monotonic()) + MIN_INTERVAL_SECONDS

    async def send_test(self) -> None:
        """Send a test message at once. Raises OSError."""
        await self._url.send(compose_test_message(self._sender))


def _open_service(url: str) -> "NotifyBase":
    try:
        from apprise import Apprise, AppriseAsset
    except ImportError:
        raise ValueError(
            "E-mail, chat and push need a library. Run: pip install 'sensegate[notify]'"
        ) from None
    for library in ("apprise", "urllib3"):
        logging.getLogger(library).propagate = False
    logging.getLogger("apprise").setLevel(logging.DEBUG)  # or its results would lack the causes
    asset = AppriseAsset(
        app_id="SenseGate",
        app_desc="SenseGate",
        app_url="",
        # A redirect, or Apprise's icons on GitHub, would involve a host that nobody named.
        http_redirects=False,
        image_url_mask="",
        image_url_logo="",
        image_path_mask=False,
        service_timeout=0,  # so that it sends in the calling thread
    )
    if (service := Apprise.instantiate(url, asset=asset)) is None:
        raise ValueError(
            "The URL is incomplete, or of no known service. Write it like "
            "mailtos://USER:PASSWORD@HOST?to=ADDRESS or ntfys://HOST/TOPIC, and percent-encode "
            "any / ? # or & in a password."
        )
    if not service.enabled:
        raise ValueError(f"{service.service_name} needs a library that is not installed.")
    if "rto=" not in url:
        service.socket_read_timeout = _READ_TIMEOUT_SECONDS
    return service


def _cause(log_text: str) -> str:
    for pattern, cause in _CAUSES.items():
        if found := re.search(pattern, log_text):
            return found.expand(cause).strip()
    return "it has not taken the message. Check the URL"
