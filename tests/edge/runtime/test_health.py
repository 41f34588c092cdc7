"""A gateway's own faults raise and clear alerts, which reveal nothing that a policy hides."""

import asyncio
import json
import random
import shutil
import time
from types import SimpleNamespace

import pytest

from sensegate_common.concurrency import cancel_and_wait
from sensegate_edge.core.readings import Message
from sensegate_edge.runtime import agent as agent_module
from sensegate_edge.runtime import health
from sensegate_edge.runtime.lifecycle import run_until_stopped
from sensegate_edge.uplink import link
from support.cloud import operated_cloud, until
from support.mail import mail_server, mail_url, text_of
from support.privacy import T0, Recipient, gateway, output, settle
from support.servers import web_receiver
from support.timing import Gateway, SteppedClock
from support.waiting import free_port


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(health, "CHECK_SECONDS", 0.02)
    monkeypatch.setattr(health, "MIN_STEADY_SECONDS", 0.1)
    monkeypatch.setattr(link, "_REPORT_SECONDS", 0.05)
    monkeypatch.setattr(agent_module, "COMMIT_SECONDS", 0.05)


def kinds(agent):
    return [kind for (kind, _), _ in health.find_faults(agent)]


async def listed(fleet, problem, kinds):
    """Wait until the cloud shows this problem and these open alerts, and return the alerts."""
    async with asyncio.timeout(60):
        while True:
            node, alerts = (await fleet.nodes())["hall"], await fleet.alerts()
            if (node.problem, sorted(one["kind"] for one in alerts)) == (problem, kinds):
                return alerts
            await asyncio.sleep(0.05)


@pytest.mark.slow
async def test_faults_reach_the_cloud_and_a_person_and_clear(tmp_path, mosquitto):
    mosquitto.stop()
    clock, port, agents = SteppedClock(time.time() + 900), free_port(), []

    async def keep(agent):
        agents.append(agent)
        agent.accept(Message("private/topic", b'{"co2": 500}', clock.now()))
        await asyncio.Future()

    with mail_server() as (mail_port, mails):
        async with operated_cloud(tmp_path) as fleet:
            (config := tmp_path / "agent.toml").write_text(f"""
                state_dir = "{await fleet.enrolled("hall")}"
                input = [{{ type = "mqtt", url = "{mosquitto.url}", topics = ["private/#"] }}]
                output = [
                    {{ type = "cloud", privacy = "3134" }},
                    {{ type = "http", url = "http://127.0.0.1:{port}/private", privacy = "4444" }},
                    {{ type = "notify", url = "{mail_url(mail_port)}", privacy = "2134" }},
                ]""")
            running = asyncio.create_task(run_until_stopped(config, clock, keep))
            try:
                alerts = await listed(
                    fleet,
                    "an input is failing; an output is failing; the gateway's clock is wrong",
                    ["input_failing", "output_failing", "wrong_clock"],
                )
                await until(lambda: "".join(map(text_of, mails)).count("What to do") == 3)
                sent = json.dumps(alerts) + "".join(map(text_of, mails))
                assert "127.0.0.1" not in sent and "private" not in sent
                assert mosquitto.url in str(agents[0].pipeline.alerts.open_alerts())
                mosquitto.start()
                clock.time = time.time()
                with web_receiver(port=port):
                    await listed(fleet, "", [])
            finally:
                await cancel_and_wait([running])


async def test_a_short_fault_raises_nothing_and_a_long_one_outlasts_a_restart(
    tmp_path, monkeypatch
):
    recipient = Recipient()
    async with gateway(tmp_path, output("0000"), recipient) as agent:
        watching = asyncio.create_task(health.watch_health(agent))
        status = agent.register("mqtt://secret.lan")
        monkeypatch.setattr(health, "MIN_STEADY_SECONDS", 1000)
        status.retry.failed(ConnectionError("secret.lan is away"))
        await asyncio.sleep(0.1)
        assert not agent.pipeline.alerts.open
        monkeypatch.setattr(health, "MIN_STEADY_SECONDS", 0.05)
        await until(lambda: agent.pipeline.alerts.open)
        await cancel_and_wait([watching])
    async with gateway(tmp_path, output("0000"), recipient) as agent:
        watching = asyncio.create_task(health.watch_health(agent))
        await until(lambda: not agent.pipeline.alerts.open)
        await cancel_and_wait([watching])
    raised, cleared = recipient.alerts
    assert (raised.state, raised.time, cleared.handle) == ("raised", None, raised.handle)
    assert "secret" not in str(recipient.alerts)


async def test_a_full_journal_is_a_fault_only_while_it_is_full_of_what_waits(tmp_path, monkeypatch):
    recipient, draw = Recipient(), random.Random(0)
    recipient.away = True
    text = "[journal]\nmax_megabytes = 0.3\n" + output("4444")
    async with gateway(tmp_path, text, recipient) as agent:
        seen = []
        for step in range(40):
            for number in range(15):
                payload = json.dumps({"note": draw.randbytes(500).hex(), "co2": 500}).encode()
                agent.accept(Message("room", payload, T0 + step * 15 + number))
            await agent.commit()
            seen.append((kinds(agent), agent.pipeline.readings.read(0, 1)[0] > 0))
        assert seen[0] == ([], False) and seen[-1] == (["journal_filling"], True)
        assert (["journal_filling"], False) in seen  # before anything was dropped
        recipient.away = False
        await settle(agent)
        assert kinds(agent) == []
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4.5e6))
        assert kinds(agent) == ["journal_filling"]


@pytest.mark.parametrize(
    ("leads", "expected"),
    [
        ([3 * 86400] * 3, ["wrong_clock"]),
        ([-400] * 3, ["wrong_clock"]),
        ([-400, -400, -400, 0, 0, 0, 0], []),
        ([-3600] * 3, []),
        ([0] * 3, []),
    ],
)
def test_with_no_cloud_most_devices_can_show_the_clock_wrong(tmp_path, leads, expected):
    site = Gateway(tmp_path).start()
    for minute in range(8):
        site.run_until(T0 + 60 * minute)
        for number, lead in enumerate(leads):
            site.send({"co2": 500, "timestamp": site.clock.time + lead}, f"device-{number}")
    assert kinds(site.agent) == expected
    site.step_clock(-T0)
    assert kinds(site.agent) == ["wrong_clock"]
    site.close()
