"""The notify output, and acknowledging, silencing and closing alerts on the gateway."""

import asyncio
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from sensegate_common.alerts import notifier
from sensegate_common.errors import UserError
from sensegate_edge.cli.main import sensegate_edge
from sensegate_edge.config.privacy_review import review
from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.runtime.actions import handle_alerts
from sensegate_edge.runtime.actions.erase import erase
from sensegate_edge.runtime.actions.list_alerts import list_alerts
from sensegate_edge.runtime.lifecycle import run_agent
from support.cloud import until
from support.mail import mail_server, mail_url, text_of
from support.privacy import HOUR, T0, Recipient, configured, gateway, output, report, settle
from support.waiting import free_port

STUFFY = '[[alert]]\nname = "stuffy"\nattribute = "co2"\nabove = 1200\n'


def notify(url, privacy="4444", extra=""):
    return f'{STUFFY}[[output]]\ntype = "notify"\nurl = "{url}"\nprivacy = "{privacy}"\n{extra}\n'


def measure(agent, rooms, time, co2):
    agent.context.clock.advance(time)
    report(agent, rooms, time, co2=co2)
    agent.pipeline.tick(time)


@pytest.mark.parametrize(("privacy", "where"), [("4444", "device sensor-1"), ("2134", "floor 1")])
async def test_a_mail_outlasts_an_outage_and_a_restart_and_follows_the_policy(
    tmp_path, privacy, where
):
    port = free_port()
    config = configured(tmp_path, notify(mail_url(port), privacy, 'alerts = ["stuffy"]'))

    async def during_the_outage(agent):
        measure(agent, range(6), T0, 600)
        measure(agent, [1], T0 + 600, 1300)
        agent.pipeline.close_buckets()
        agent.request_flush()
        await until(lambda: any(one.retry.trouble for one in agent.deliveries))

    await run_agent(config, RecordedClock(), during_the_outage)
    with mail_server(port) as (_, mails):
        agent = await run_agent(config, RecordedClock(T0 + 700), lambda agent: agent.drain(20))
    (mail,) = mails
    assert mail["Subject"].startswith('SenseGate: Alert "stuffy"') and where in text_of(mail)
    assert ("room-1" in str(mail) + text_of(mail)) == (privacy == "4444")
    counts = agent.pipeline.runners[0].counts
    assert counts.withheld == counts.readings == 7 and not counts.delivered + counts.waiting
    assert "It gets no readings" in review(config).outputs[0].learns[0]


async def test_what_gathers_while_a_message_waits_goes_in_that_message(tmp_path, monkeypatch):
    monkeypatch.setattr(notifier, "MAX_BURST", 1)

    async def flood(agent):
        for room in range(30):
            measure(agent, [room], T0 + room, 1300)
            await agent.commit()
            await until(lambda: mails)
        await asyncio.sleep(0.1)
        assert len(mails) == 1
        await agent.drain(20)

    with mail_server() as (port, mails):
        await run_agent(configured(tmp_path, notify(mail_url(port))), RecordedClock(), flood)
    assert len(mails) == 2 and mails[1]["Subject"].endswith("and 28 more")


def test_a_wrong_url_is_refused_with_its_line_and_without_its_secret(tmp_path):
    with pytest.raises(UserError, match=r"incomplete.*line 5") as refusal:
        configured(tmp_path, notify("slack://s3cret"))
    assert "s3cret" not in str(refusal.value)


async def test_a_closed_alert_stays_closed_until_its_cause_comes_back(tmp_path):
    recipient, text = Recipient(), STUFFY + output("4444")
    async with gateway(tmp_path, text, recipient, crash=True) as agent:
        measure(agent, [1, 2], T0, 1300)
        first, second = (row["handle"] for row in list_alerts(agent))
        assert await handle_alerts.close(agent, [first[:8].upper()]) == 1
        await handle_alerts.acknowledge(agent, [second])
        with pytest.raises(UserError, match="No open alert"):
            await handle_alerts.acknowledge(agent, [first])
    async with gateway(tmp_path, text, recipient) as agent:
        measure(agent, [1], T0 + 600, 1310)
        closed, acknowledged = list_alerts(agent)
        assert closed["closed"] and not closed["open"] and acknowledged["acknowledged"]
        measure(agent, [1], T0 + 1200, 1000)
        measure(agent, [1], T0 + 1800, 1300)
    states = [one.state for one in recipient.alerts if one.device == "sensor-1"]
    assert states == ["raised", "cleared", "raised"]


async def test_a_silence_holds_back_what_comes_again_and_its_end_tells_what_is_open(tmp_path):
    recipient, text = Recipient(), STUFFY + output("4444")

    def told():
        return [(one.device, one.state) for one in recipient.alerts if one.kind == "rule"]

    async with gateway(tmp_path, text, recipient, crash=True) as agent:
        measure(agent, [1], T0, 1300)
        measure(agent, [1], T0 + 300, 1000)
        await handle_alerts.silence(agent, [list_alerts(agent)[0]["handle"]], HOUR)
        for step, co2 in enumerate((1300, 1000, 1300), 2):
            measure(agent, [1], T0 + 300 * step, co2)
    async with gateway(tmp_path, text, recipient) as agent:
        measure(agent, [2], T0 + 1500, 1300)
        await settle(agent)
        assert told() == [("sensor-1", "raised"), ("sensor-1", "cleared"), ("sensor-2", "raised")]
        agent.pipeline.tick(T0 + 300 + HOUR)
    assert told()[3:] == [("sensor-1", "raised")]


async def test_erase_removes_closed_alerts_and_their_silences(tmp_path):
    async with gateway(tmp_path, STUFFY + output("4444"), Recipient()) as agent:
        measure(agent, [1], T0, 1300)
        await handle_alerts.silence(agent, list(agent.pipeline.alerts.open_handles()), HOUR)
        await handle_alerts.close(agent, [])
        await erase(agent, devices=["sensor-1"])
        assert agent.context.journal.load("alert handling") is None


def test_the_commands(tmp_path):
    def edge(*words, status=0):
        done = CliRunner().invoke(
            sensegate_edge, [*words, "--config", f"{tmp_path}/sensegate.toml"]
        )
        assert done.exit_code == status, done.output
        return done.output + str(done.exception)

    line = {"topic": "kitchen", "payload": '{"co2": 1300}', "time": T0}
    (tmp_path / "recording.jsonl").write_text(json.dumps(line))
    with mail_server() as (port, mails):
        configured(tmp_path, notify(mail_url(port), extra='title = "Home"'))
        edge("alerts", "test")
        edge("replay", f"{tmp_path}/recording.jsonl")
    assert [one["Subject"] for one in mails] == [
        "Home: test message",
        'Home: Alert "stuffy" (device kitchen)',
    ]
    assert "Connection refused" in edge("alerts", "test", status=1)
    edge("alerts", "ack", "--all")
    edge("alerts", "silence", "--all", "--for", "1h")
    listed = edge("alerts")
    assert "acknowledged" in listed and "silenced until" in listed


def test_apprise_is_loaded_only_when_it_is_configured():
    code = "import sys, sensegate_edge.cli.alerts, sensegate_edge.runtime.lifecycle; "
    subprocess.run([sys.executable, "-c", code + "assert 'apprise' not in sys.modules"], check=True)
