"""Who may use the cloud's HTTP server: logins, sessions and the metrics token."""

import asyncio
import logging
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp.test_utils import TestServer

from sensegate_cloud.server import AUTHORITY_FILE
from sensegate_cloud.server.authority import Authority
from sensegate_cloud.server.callers import fingerprint_of
from sensegate_cloud.server.connections import Connections
from sensegate_cloud.store import audit_log, operators
from sensegate_cloud.web import sessions
from sensegate_cloud.web.app import make_app
from sensegate_cloud.web.operator_tokens import sign_token
from sensegate_proto.addresses import Address
from sensegate_proto.keys import new_key
from sensegate_proto.v1.operator_pb2 import RevokeRequest
from support import big_fleet
from support.cloud import operated_cloud
from support.commands import cloud
from support.pages import checked_metrics

pytestmark = pytest.mark.usefixtures("either_store")

PAGES = ("/", "/node", "/alerts", "/readings", "/series", "/training", "/policies")


@pytest.fixture
async def operated(tmp_path):
    async with operated_cloud(tmp_path) as operated:
        operated.url, operated.key = f"http://{operated.cloud.web}", new_key()
        viewer = (
            "viewer",
            fingerprint_of(operated.key.public_key()),
            "read-only",
            time.time() + 999,
        )
        await operated.cloud.database.write(operators.put, *viewer)
        yield operated


@asynccontextmanager
async def replica(operated):
    """A second web port on the same store, which believes itself open to the network."""
    folder = operated.folder / "cloud"
    authority, address = Authority.open(folder / AUTHORITY_FILE), Address("0.0.0.0", 7080)
    app = make_app(operated.cloud.database, Connections(), authority, address, folder)
    async with TestServer(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}"


async def ask(url, headers=None, form=None):
    method = "GET" if form is None else "POST"
    async with aiohttp.request(
        method, url, headers=headers, data=form, allow_redirects=False
    ) as reply:
        reply.said = await reply.text()
        return reply


async def log_in(operated):
    code = sign_token(operated.key, "login", time.time())
    reply = await ask(f"{operated.url}/login", form={"code": f" {operated.url}/login#{code}\n"})
    assert "HttpOnly" in reply.headers["Set-Cookie"]
    return code, {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}


async def test_only_health_is_open(operated):
    for path in ("/healthz", "/readyz"):
        assert (await ask(operated.url + path)).said == "ok\n"
    _, cookie = await log_in(operated)
    name = cookie["Cookie"].partition("=")[0]
    for text in (None, cookie["Cookie"].replace(".", ".1", 1), f"{name}=é"):
        headers = text and {"Cookie": text}
        for path in PAGES:
            assert (await ask(operated.url + path, headers)).headers["Location"] == "/login"
    policy = (await ask(operated.url, cookie)).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


async def test_replicas_agree_on_spent_links_and_ended_sessions(operated, caplog):
    caplog.set_level(logging.DEBUG, "sensegate_cloud")
    async with replica(operated) as other:
        code, cookie = await log_in(operated)
        _, second = await log_in(operated)
        assert "viewer" in (await ask(other, cookie)).said
        assert "has been used" in (await ask(f"{other}/login", form={"code": code})).said
        await ask(f"{other}/logout", cookie, {})
        assert [(await ask(operated.url, each)).status for each in (cookie, second)] == [303, 200]
        await operated.operator.RevokeOperator(RevokeRequest(name="viewer"))
        assert (await ask(other, second)).status == 303
    audit = await operated.cloud.database.read(audit_log.newest_records, 10)
    assert [entry["action"] for entry in audit] == ["RevokeOperator", "LogOut", "LogIn", "LogIn"]
    assert not any(secret[-20:] in f"{audit}{caplog.text}" for secret in (code, cookie["Cookie"]))


async def test_a_link_opened_many_times_at_once_works_once(operated):
    form = {"code": sign_token(operated.key, "login", time.time())}
    replies = await asyncio.gather(*(ask(f"{operated.url}/login", form=form) for _ in range(5)))
    assert sorted(reply.status for reply in replies) == [303, 403, 403, 403, 403]


async def test_a_form_sent_twice_logs_in_once_and_returns_only_to_a_page(operated):
    url = f"{operated.url}/login"
    remembered = (await ask(f"{operated.url}/node?name=a%26b")).headers["Set-Cookie"]
    name, _, address = remembered.partition(";")[0].partition("=")
    form = {"code": sign_token(operated.key, "login", time.time()), "form_id": "mine"}
    for kept, location in ((address, "/node?name=a%26b"), ("%2F%2Fcloud.example", "/")):
        assert (await ask(url, {"Cookie": f"{name}={kept}"}, form)).headers["Location"] == location
    assert "has been used" in (await ask(url, form=form | {"form_id": "another"})).said
    assert len(await operated.cloud.database.read(audit_log.newest_records, 10)) == 1


async def test_a_session_expires(operated, monkeypatch):
    monkeypatch.setattr(sessions, "SESSION_SECONDS", -1)
    assert (await ask(operated.url, (await log_in(operated))[1])).status == 303


async def test_wrong_codes_are_explained(operated):
    now, url = time.time(), f"{operated.url}/login"
    good = sign_token(operated.key, "login", now)
    for code, words in (
        (sign_token(operated.key, "login", now - 700), "has expired"),
        (sign_token(operated.key, "login", now + 700), "clock of the machine"),
        (sign_token(new_key(), "login", now), "unknown here"),
        (sign_token(operated.key, "metrics", now), "not a login code"),
        *((text, "not a login code") for text in (good[:-9], good[:20], "", "é")),
    ):
        reply = await ask(url, form={"code": code})
        assert reply.status == 403 and words in reply.said
    as_form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert "not a login code" in (await ask(url, as_form, b"code=\xff")).said
    assert (await ask(url, {"Sec-Fetch-Site": "cross-site"}, {"code": good})).status == 403
    reply = await ask(url, {"Origin": "https://cloud.example"}, {"code": good})
    assert "Secure" in reply.headers["Set-Cookie"]


async def test_metrics_pass_promtool_and_need_a_token_off_loopback(operated):
    url = f"{operated.url}/metrics"
    assert checked_metrics((await ask(url)).said)["sensegate_nodes", "offline"] == 0
    await operated.cloud.database.write(big_fleet.fill)
    metrics = checked_metrics((await ask(url)).said)
    assert metrics["sensegate_nodes", "offline"] == 1000
    assert metrics["sensegate_node_open_alerts", "site-0005"] == 1
    assert metrics["sensegate_training_round", "sensor-trust"] == 40
    for by_proxy in ({"Host": "cloud.example"}, {"X-Forwarded-For": "192.0.2.1"}):
        assert (await ask(url, by_proxy)).status == 401

    async with replica(operated) as other:

        async def status(purpose):
            token = sign_token(operated.key, purpose, time.time())
            return (await ask(f"{other}/metrics", {"Authorization": f"Bearer {token}"})).status

        assert (await ask(f"{other}/metrics")).status == 401
        assert (await status("metrics"), await status("login")) == (200, 401)
        await operated.operator.RevokeOperator(RevokeRequest(name="viewer"))
        assert await status("metrics") == 401


async def test_the_command_signs_as_the_context_in_use(operated, tmp_path, monkeypatch):
    async def run(*arguments, ok=True):
        return await asyncio.to_thread(cloud, *arguments, ok=ok)

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    await run("context", "add", "here", "--state-dir", tmp_path / "cloud")
    code = (await run("dashboard")).stdout
    assert (await ask(f"{operated.url}/login", form={"code": code})).status == 303
    token = (await run("dashboard", "--metrics-token")).stdout.strip()
    by_proxy = {"Host": "cloud.example", "Authorization": f"Bearer {token}"}
    assert (await ask(f"{operated.url}/metrics", by_proxy)).status == 200
    assert "No cloud has run" in (await run("dashboard", "--state-dir", tmp_path, ok=False)).stderr
