"""Bots that no scan gives away, benign behaviour that resembles an attack, and corrections."""

from random import Random

import pytest
from scripts.bench.traffic import raised
from scripts.bench.traffic_attacks import FAST, HOUR, Row, anywhere, exchange

from sensegate_common.errors import UserError
from sensegate_edge.core.readings import Message
from sensegate_edge.runtime.actions.mark import mark
from support.privacy import Recipient, gateway, output, settle
from support.traffic import DEVICE, START, as_json, attack, benign_rows, messages

DAY, SERVER = 24 * HOUR, "203.0.113.9"


def as_messages(rows, **extra):
    return [Message("flows/x", as_json(row, **extra).encode(), row.time) for row in rows]


def test_password_guessing_is_found_and_polling_by_ssh_is_not():
    def logins(peer, gap):
        return messages(exchange(START + gap * n, peer, 22, 1300, 2500) for n in range(200))

    [alert] = raised(logins(SERVER, 1.5))
    assert "guessing passwords" in alert.reason and alert.time < START + 240
    assert raised(logins(SERVER, 60)) == raised(logins("192.168.7.9", 1.5)) == []


@pytest.mark.parametrize(
    ("port", "service", "alerts"), [(23, None, 1), (2407, "irc", 1), (2407, "ssl", 0)]
)
def test_one_long_session_on_irc_or_telnet_is_found(port, service, alerts):
    session = exchange(START, SERVER, port, 900, 2000)._replace(duration=1500)
    assert len(raised(as_messages([session], service=service))) == alerts


def test_retries_are_not_blamed_while_the_whole_site_is_offline():
    retries = messages(Row(START + HOUR + 15 * n, SERVER, 10001) for n in range(200))
    servers = "198.51.100.7", "198.51.100.8"
    polls = [exchange(START + 60 * n, servers[n % 2], 443, 900, 900) for n in range(120)]
    failing = [Row(one.time, one.peer, 443) if one.time > START + HOUR else one for one in polls]
    assert len(raised(retries + messages(polls, "192.168.7.31"))) == 1
    assert raised(retries + messages(failing, "192.168.7.31")) == []


def test_browsing_whose_packets_the_monitor_discards_is_no_scan():
    rng = Random(0)
    rows = [Row(START + n / 2, anywhere(rng), 443, state="OTH", sent=(0, 0)) for n in range(90)]
    assert raised(as_messages(rows, history="C")) == []
    assert len(raised(as_messages([row._replace(port=23) for row in rows], history="C"))) == 1


@pytest.mark.parametrize(
    ("first", "peer", "alerts"), [(2, SERVER, 2), (26, SERVER, 4), (2, "192.168.7.9", 0)]
)
def test_a_daily_upload_is_learned_only_if_it_began_on_the_first_day(first, peer, alerts):
    times = [START + first * HOUR + day * DAY for day in range(4)]
    uploads = [exchange(time, peer, 443, 80_000_000, 90_000) for time in times]
    assert len(raised(messages([*list(benign_rows(first + 74))[1::6], *uploads]))) == alerts


def test_a_television_that_starts_to_stream_has_no_new_peers():
    rng = Random(0)
    video = [
        exchange(START + 26 * HOUR + 9 * n, anywhere(rng), 443, 9000, 10**6) for n in range(40)
    ]
    assert raised(messages([*benign_rows(27), *video])) == []


def site(folder):
    return gateway(folder, '[[task]]\ntype = "traffic-trust"\n' + output("4444"), Recipient())


async def give(agent, rows):
    """Feed an agent, and return the reasons of its open alerts."""
    for message in sorted(messages(rows), key=lambda one: one.arrival):
        agent.context.clock.advance(message.arrival)
        agent.accept(message)
    await settle(agent)
    return [one.reason for one in agent.pipeline.alerts.open_alerts()]


def beacon(start):
    return [exchange(start + 60 * n, SERVER, 4455, 300, 200) for n in range(59)]


async def test_an_open_alert_takes_the_worse_reason_even_after_a_restart(tmp_path):
    async with site(tmp_path) as agent:
        [reason] = await give(agent, [*benign_rows(2), *beacon(START + HOUR)])
        handles = agent.pipeline.alerts.open_handles()
        assert "beacon" in reason
    async with site(tmp_path) as agent:
        scan = attack(FAST["Five-port scan, 60 a minute"], START + 2 * HOUR)
        [reason] = await give(agent, scan[:100])
        assert "scanning" in reason and agent.pipeline.alerts.open_handles() == handles


async def test_marking_traffic_good_clears_the_alert_and_learns_the_behaviour(tmp_path):
    async with site(tmp_path) as agent:
        assert await give(agent, [*benign_rows(2), *beacon(START + HOUR)])
    async with site(tmp_path) as agent:
        agent.context.clock.advance(START + 2 * HOUR)
        with pytest.raises(UserError, match="only be marked good"):
            await mark(agent, DEVICE, START, faulty=True, attribute="traffic_trust")
        await mark(agent, DEVICE, START, faulty=False)
        assert not agent.pipeline.alerts.open
        assert await give(agent, beacon(START + 2 * HOUR)) == []
        assert await give(agent, [row._replace(port=4456) for row in beacon(START + 3 * HOUR)])
