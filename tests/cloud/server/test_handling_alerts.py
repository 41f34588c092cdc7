"""Alerts reach people from the cloud, and operators acknowledge, silence and close them."""

import asyncio
import json
import threading
import time
from itertools import count

import grpc
import pytest

from sensegate_cloud.server import alert_notifier, forgotten_alerts
from sensegate_cloud.server.alert_destinations import AlertDestination
from sensegate_cloud.store import alerts, ingest, shared_keys
from sensegate_cloud.store.batches import parse_batch
from sensegate_edge.uplink import link
from sensegate_proto.v1 import operator_pb2 as api
from sensegate_proto.v1.gateway_pb2 import AlertBatch, AlertSync, Hello
from support.cloud import cloud_output, operated_cloud, until
from support.commands import cloud
from support.mail import mail_server, mail_url, text_of
from support.waiting import free_port

NUMBERS = count()


@pytest.fixture
async def fleet(tmp_path, either_store):
    async with operated_cloud(tmp_path) as fleet:
        for name in ("hall", "annex"):
            await fleet.enrolled(name)
        await fleet.cloud.database.write(alerts.create_cursor, "all")
        yield fleet


async def send(fleet, *handles, state="raised", node="hall", device="d", **shown):
    rows = [
        {"handle": one, "kind": "silent", "state": state, "origin": {"device": device}, **shown}
        for one in handles
    ]
    batch, now = AlertBatch(stream=str(next(NUMBERS)), first=1, alerts=rows), time.time()
    await fleet.cloud.database.write(ingest.store, [parse_batch(node, batch, now)], now)


async def passed_on(fleet):
    rows = await fleet.cloud.database.read(alerts.after_cursor, "all", 100)
    return [f"{row['handle']} {row['state']}" for row in rows]


async def test_a_flood_reaches_a_mail_server_as_one_mail_after_an_outage_and_a_restart(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(alert_notifier, "_POLL_SECONDS", 0.05)
    port = free_port()
    options = {"alerts_to": [AlertDestination.parse(mail_url(port))]}
    async with operated_cloud(tmp_path, **options) as fleet:
        await fleet.enrolled("hall")
        await send(fleet, *map(str, range(300)))
        await send(fleet, "co2", kind="rule", rule="stuffy")
        await until(lambda: "Connection refused" in caplog.text)
        (tried,) = (await fleet.operator.TestAlerts(api.TestAlertsRequest())).destinations
        assert tried.problem == "Connection refused"
    # An attempt that the shutdown has abandoned could still arrive.
    await until(lambda: all(one.name != "notify" for one in threading.enumerate()))
    with mail_server(port) as (_, mails):
        async with operated_cloud(tmp_path, **options) as fleet:
            await until(lambda: mails)
            await fleet.operator.TestAlerts(api.TestAlertsRequest())
    assert [one["Subject"] for one in mails] == [
        'SenseGate: Alert "stuffy" (gateway hall, device d), and 300 more',
        "SenseGate: test message",
    ]
    assert "281 × A device has stopped reporting" in text_of(mails[0])


async def test_a_silence_holds_back_what_comes_again_and_its_end_tells_what_is_open(fleet):
    await send(fleet, "a1")
    request = api.SilenceAlertsRequest(alerts={"handles": ["A"]}, duration={"seconds": 3600})
    await fleet.operator.SilenceAlerts(request)
    for handle, state in (("a1", "cleared"), ("b", "raised"), ("b", "cleared"), ("c", "raised")):
        await send(fleet, handle, state=state)
    await send(fleet, "other", device="e")
    await send(fleet, "far", node="annex")
    told = ["a1 raised", "a1 cleared", "other raised", "far raised"]
    await fleet.cloud.database.write(alerts.end_silences, time.time())
    assert await passed_on(fleet) == told
    assert [one["handle"] for one in await fleet.alerts() if one["silenced_until"]] == ["c"]
    await fleet.cloud.database.write(alerts.end_silences, time.time() + 3601)
    await send(fleet, "c", state="cleared")
    assert await passed_on(fleet) == [*told, "c raised", "c cleared"]


async def test_a_closed_alert_is_not_reopened_by_its_gateway_and_handles_must_be_clear(fleet):
    await send(fleet, "aa", "ab")
    await send(fleet, "aa", node="annex")
    for handle, told in (("a", "Several handles"), ("aa", "Several nodes"), ("%", "No open")):
        with pytest.raises(grpc.aio.AioRpcError, match=told):
            await fleet.operator.CloseAlerts(api.Alerts(handles=[handle]))
    await fleet.operator.CloseAlerts(api.Alerts(handles=["aa"], nodes={"names": ["hall"]}))
    await fleet.cloud.database.write(alerts.sync, "hall", AlertSync(still_open=["aa"]), time.time())
    still_open = {(one["node"], one["handle"]) for one in await fleet.alerts()}
    assert still_open == {("hall", "ab"), ("annex", "aa")}


@pytest.mark.slow
async def test_the_commands_are_audited_and_outlast_a_restart(tmp_path):
    async def run(*words):
        done = await asyncio.to_thread(cloud, "alerts", *words, "--state-dir", tmp_path / "cloud")
        return done.stdout

    async with operated_cloud(tmp_path) as fleet:
        await fleet.enrolled("hall")
        await send(fleet, "aa", "bb", kind="rule", rule="stuffy")
        await run("ack", "aa")
        await run("close", "bb")
        await run("silence", "--all", "--node", "hall", "--for", "2h")
    async with operated_cloud(tmp_path) as fleet:
        (row,) = json.loads(await run("list", "--json"))
        assert (row["handle"], row["rule"]) == ("aa", "stuffy")
        assert row["acknowledged_by"].startswith("local") and row["silenced_until"]
        await run("unsilence", "--all")
        assert not (await fleet.alerts())[0]["silenced_until"]
        audit = [
            one.action async for one in fleet.operator.ListAudit(api.ListAuditRequest(limit=4))
        ]
    assert audit == ["SilenceAlerts", "SilenceAlerts", "CloseAlerts", "AcknowledgeAlerts"]


async def test_two_gateways_on_one_key_are_told_from_reconnects_and_restores(fleet, monkeypatch):
    monkeypatch.setattr(link, "_FIRST_RETRY_SECONDS", 0.01)
    folder, connections, hellos = fleet.folder / "hall", fleet.cloud.connections, []
    connections.on_arrival(lambda _, hello: hellos.append(hello.instance))
    for start in (0, 2):  # a gateway, and then its replacement; each reconnects once
        async with cloud_output(folder):
            await until(lambda start=start: len(hellos) == start + 1)
            connections.drop("hall")
            await until(lambda start=start: len(hellos) == start + 2)
    assert len(set(hellos)) == 2 and not await fleet.alerts()

    async with cloud_output(folder), cloud_output(folder):
        await until(lambda: len(hellos) > 9)
    assert (await fleet.nodes())["hall"].problem == "two gateways use the same key"
    await fleet.cloud.database.write(shared_keys.clear_quiet, time.time())
    assert await passed_on(fleet) == ["shared_key raised"]
    await fleet.cloud.database.write(shared_keys.clear_quiet, time.time() + 121)
    assert not await fleet.alerts() and not (await fleet.nodes())["hall"].problem


async def test_alerts_that_a_copy_ended_while_the_original_was_away_are_raised_again(fleet):
    async def connect(instance, sync):
        await fleet.cloud.database.write(shared_keys.note_instance, "hall", instance, time.time())
        await fleet.cloud.database.write(alerts.sync, "hall", sync, time.time())

    await send(fleet, "leak")
    await connect("original", AlertSync())
    await connect("copy", AlertSync(ended=["leak"]))
    await connect("original", AlertSync(still_open=["leak"]))
    assert await passed_on(fleet) == [
        "leak raised",
        "leak cleared",
        "shared_key raised",
        "leak raised",
    ]


async def test_a_gateway_that_replaces_a_live_one_ends_its_alerts_only_if_it_stays(
    fleet, monkeypatch
):
    held, hold_back = [], forgotten_alerts.ForgottenAlerts.hold_back
    monkeypatch.setattr(forgotten_alerts, "MIN_UNCONTESTED_SECONDS", 0.7)
    monkeypatch.setattr(
        forgotten_alerts.ForgottenAlerts,
        "hold_back",
        lambda self, sync: (held.extend(sync.ended), hold_back(self, sync)),
    )
    await send(fleet, "leak")
    for stays, expected in ((False, ["leak raised"]), (True, ["leak raised", "leak cleared"])):
        held.clear()
        with fleet.cloud.connections.register("hall", Hello()):  # the original
            async with cloud_output(fleet.folder / "hall"):
                await until(lambda: held)
                assert await passed_on(fleet) == ["leak raised"]
                while stays and await fleet.alerts():
                    await asyncio.sleep(0.05)
        await asyncio.sleep(0 if stays else 0.8)
        assert await passed_on(fleet) == expected
