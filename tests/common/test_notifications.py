"""The wording of alerts, and their way to a real mail server and to chats' webhooks."""

import asyncio
import json
import logging
import random
import socket
import sys
from logging.handlers import BufferingHandler
from zoneinfo import ZoneInfo

import pytest
from aiosmtpd.smtp import AuthResult

from sensegate_common.alerts import notifier
from sensegate_common.alerts.notifier import Notifier, NotifyUrl
from sensegate_common.alerts.wording import Message, Sender, compose
from support.mail import mail_server, mail_url, text_of
from support.servers import web_receiver
from support.waiting import free_port

SENDER = Sender("Hall", ZoneInfo("Europe/Berlin"), "sensegate-edge alerts")
HELLO = Message("title", "body")
MARKUP = "<b>*x*</b> @all <!here> [a](http://b)\r\nBcc: c@example.org"


def alert(handle="h1", state="raised", kind="silent", **shown):
    return {"time": "2026-01-01T09:00:00Z", "kind": kind, "state": state, "handle": handle, **shown}


def written(*alerts, limit=10**6):
    return compose(alerts, SENDER, lambda message: len(message.body) <= limit)


def test_a_message_says_what_where_since_when_and_what_to_do():
    message = written(alert(kind="rule", rule="leak", room="cellar", device="d7", attribute="leak"))
    assert message.title == "Hall: A leak is detected (room cellar, device d7)"
    assert message.body.splitlines() == [
        "A leak is detected",
        "Where: room cellar, device d7",
        "Reading: leak",
        "Since: 2026-01-01 10:00 CET",
        "What to do: Go and look, and shut off the water if need be.",
        "Handle: h1",
    ]


def test_what_a_policy_hides_is_not_made_up():
    body = written(alert(time_end="2026-01-01T10:00:00Z")).body
    assert "Since: between 2026-01-01 10:00 CET and 2026-01-01 11:00 CET" in body
    assert "Where: not disclosed" in body and "sensegate-edge alerts h1 names the device" in body
    assert "Since" not in written(alert(time=None)).body


def test_an_alert_that_has_come_and_gone_is_told_once():
    message = written(alert(device="d7"), alert(state="cleared", time="2026-01-01T09:05:00Z"))
    assert message.title == "Hall: Cleared: a device has stopped reporting (device d7)"
    assert "10:00 CET\nCleared: 2026-01-01 10:05 CET" in message.body and not message.is_alarm


@pytest.mark.parametrize("seed", range(5))
def test_a_flood_fits_is_counted_whole_and_begins_with_smoke(seed):
    draw = random.Random(seed)
    count, limit = draw.randint(30, 3000), draw.randint(600, 4000)
    alerts = [alert(f"h{n}", device="d" * draw.randint(1, 300)) for n in range(count)]
    alerts.insert(draw.randrange(count), alert("fire", kind="rule", rule="smoke"))
    title, body, _ = written(*alerts, limit=limit)
    assert title == f"Hall: Smoke is detected, and {count:,} more" and len(body) <= limit
    assert f"And {count + 1 - body.count('Handle: '):,} more" in body


async def test_users_text_stays_text_in_a_mail():
    with mail_server() as (port, mails):
        for options in ("", "&format=html"):
            url = NotifyUrl(mail_url(port) + options)
            await Notifier(url, SENDER).send([alert(device=MARKUP, room="Küche")])
    plain, html = mails
    assert plain["Bcc"] is None and plain["To"] == "ops@example.org"
    assert "room Küche, device <b>*x*</b>" in plain["Subject"]
    assert MARKUP.replace("\r\n", "  ") in text_of(plain) and not plain.get_body(("html",))
    assert "&lt;b&gt;" in html.get_body(("html",)).get_content()


async def test_users_text_is_no_mention_link_or_markdown_in_a_chat():
    with web_receiver() as (url, taken):
        chat = NotifyUrl(url.replace("http", "mmost") + "/token")
        await Notifier(chat, SENDER).send([alert(device=MARKUP)])
    posted = json.loads(taken[0].body)
    assert r"\<b\>\*x\*\</b\>" in posted["text"] and "github" not in str(posted)
    assert not any(syntax in posted["text"] for syntax in ("@all", "<!here", "](", "://"))


async def test_failures_name_their_cause_and_no_secret(caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(logging.root, "handlers", [logged := BufferingHandler(10**6)])
    login = {"authenticator": lambda *_: AuthResult(success=False, handled=False)}
    with (
        web_receiver(lambda request: 307) as (url, _),
        mail_server(auth_require_tls=False, **login) as (port, _),
    ):
        with_login = mail_url(port).replace("//", "//me:s3cret@")
        for address, cause in {
            f"gotify://127.0.0.1:{free_port()}/s3cret/t": "Connection refused",
            url.replace("http", "mmost") + "/s3cret": "HTTP 307",
            with_login: r"it refuses the login \(SMTP 535\)",
            with_login.replace("mailto", "mailtos"): "it does not speak TLS on that port",
            mail_url(port, "nobody@example.org"): r"it refuses the message \(SMTP 550\)",
        }.items():
            with pytest.raises(ConnectionError, match=f"^{cause}$"):
                await NotifyUrl(address).send(HELLO)
            assert "s3cret" not in str(NotifyUrl(address))
    assert not [one for one in logged.buffer if one.name.startswith(("apprise", "urllib3"))]


async def test_one_wrong_address_does_not_repeat_the_mail_to_the_others(caplog):
    with mail_server() as (port, mails):
        await NotifyUrl(mail_url(port, "nobody@example.org,ops@example.org")).send(HELLO)
    assert len(mails) == 1 and "only some of its recipients" in caplog.text


async def test_a_server_that_hangs_does_not_block_the_loop(monkeypatch):
    monkeypatch.setattr(notifier, "MAX_SEND_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(TimeoutError):
        await NotifyUrl(mail_url(mute.getsockname()[1])).send(HELLO)


async def test_after_a_burst_a_message_waits_for_its_turn():
    with mail_server() as (port, _):
        sender = Notifier(NotifyUrl(mail_url(port)), SENDER)
        for _ in range(notifier.MAX_BURST):
            await asyncio.wait_for(sender.wait_for_turn(), 30)
            await sender.send([alert()])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(sender.wait_for_turn(), 0.1)


@pytest.mark.parametrize(
    ("url", "told"),
    [
        ("ntfy://s3cret.lan", "public ntfy.sh"),
        ("mailto://me:s3cret@mail.example.org", "unencrypted"),
        ("slack://s3cret", "incomplete"),
        ("s3cret", "incomplete"),
    ],
)
def test_a_url_that_is_wrong_or_would_leak_is_refused(url, told):
    with pytest.raises(ValueError, match=told) as refusal:
        NotifyUrl(url)
    assert "s3cret" not in str(refusal.value)


def test_a_new_password_is_the_same_destination_and_a_new_user_is_not():
    logins = ("ann:old", "ann:new", "bob:old")
    old, new, other = (NotifyUrl(f"mailtos://{one}@example.org").fingerprint for one in logins)
    assert old == new != other


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(ValueError, match=r"sensegate\[notify\]"):
        NotifyUrl("ntfys://ntfy.sh/topic")
