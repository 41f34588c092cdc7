"""Judging devices by their flows with no labels: verdicts, alerts, state and training."""

import gzip
import json
from itertools import chain
from random import Random

import pytest
from scripts.bench.traffic import feed, raised, read_log
from scripts.bench.traffic_attacks import FAST, HOUR, SLOW, Row, anywhere, exchange

from sensegate_edge.core.readings import BadMessageError, Message
from sensegate_edge.pipeline.places import PlaceRule
from sensegate_edge.runtime.actions.erase import erase
from sensegate_edge.tasks import traffic_monitor
from sensegate_models.traffic.features import FEATURE_NAMES
from support.commands import edge, read_lines, running_agent
from support.federation import federate, flow, made_up_flows, traffic_gateway
from support.privacy import Recipient, gateway, output, settle
from support.traffic import (
    COLUMNS,
    DEVICE,
    HEADER,
    START,
    as_eve,
    as_tsv,
    attack,
    benign_rows,
    messages,
)
from support.waiting import wait_for

TASK = '[[task]]\ntype = "traffic-trust"\n'
SCAN, BEACON = FAST["Five-port scan, 60 a minute"], SLOW["Beacon on 443, 15 minutes ±20%"]


def give(agent, rows, device=DEVICE):
    for message in sorted(messages(rows, device), key=lambda one: one.arrival):
        agent.context.clock.advance(message.arrival)
        agent.accept(message, pytest.fail)


@pytest.mark.parametrize("name", FAST)
def test_a_scan_or_flood_from_the_first_minute_is_caught_within_two(name):
    rows = attack(FAST[name], START)[:1500]
    [alert] = raised(messages([*benign_rows(1), *rows]))
    assert alert.device == DEVICE and alert.time <= START + 120
    assert ("flooding" if "flood" in name else "scanning") in alert.reason


@pytest.mark.parametrize("name", SLOW)
def test_new_behaviour_raises_one_alert_within_a_day(name):
    begins = START + 4 * HOUR
    [alert] = raised(messages([*benign_rows(28), *attack(SLOW[name], begins)[:400]]))
    assert begins < alert.time < begins + 24 * HOUR


@pytest.mark.parametrize("name", ["Unanswered calls to port 50", "IRC, every 3 minutes"])
def test_a_bots_calls_need_no_baseline(name):
    [alert] = raised(messages(attack(SLOW[name], START)[:200]))
    assert alert.time < START + HOUR / 2 and "keeps calling" in alert.reason


@pytest.mark.parametrize("number", [1, 2])
def test_real_benign_devices_raise_no_alert(shared_data, number):
    assert raised(read_log(shared_data / "traffic" / f"zeek_benign_{number}.log.gz")) == []


def test_a_service_with_many_addresses_is_not_new_and_hides_no_beacon():
    store = [exchange(START + 300 * n, f"198.51.{n}.9", 443, 600, 1000) for n in range(250)]
    benign = [*benign_rows(21), *store]
    assert raised(messages(benign)) == []
    [alert] = raised(messages([*benign, *attack(BEACON, START + 15 * HOUR)]))
    assert "beacon" in alert.reason


def test_the_victim_of_a_scan_is_not_blamed():
    victim, scanner = "192.168.7.20", "203.0.113.9"
    probes = attack(FAST["Port scan of one host"], START)
    assert [one.device for one in raised(messages(probes))] == [DEVICE]
    assert raised(messages(probes, scanner) + messages(benign_rows(1), victim)) == []


def test_an_outage_and_a_service_that_moves_raise_no_alert():
    moved = [row._replace(peer="203.0.113.80") for row in benign_rows(8, START + 8 * HOUR)]
    retries = [Row(START + 4 * HOUR + 2 * n, "198.51.100.7", 443) for n in range(900)]
    assert raised(messages([*benign_rows(8), *retries, *moved[1::2]])) == []


async def test_an_old_log_in_any_order_gives_its_alert_on_its_own_time(tmp_path):
    task, _ = await traffic_gateway(tmp_path)
    ahead = exchange(START + 9e6, "198.51.100.7", 443, 2100, 5200)
    scan = attack(SCAN, START + HOUR)
    for message in messages([*benign_rows(2, START + 2 * HOUR), *scan[:150], ahead, *scan[150:]]):
        message.arrival = START + 1e7
        task.take(message)
    task.collect(START + 1e7)
    [alert] = task.new_alerts()
    assert 0 < alert.time - START - HOUR < 120


async def test_infected_hours_are_not_learned(tmp_path):
    task, _ = await traffic_gateway(tmp_path)
    uploads = [attack(SLOW["Upload of 50 MB"], START + day * 24 * HOUR) for day in (0.2, 1, 2)]
    scan = attack(SCAN, START + 12 * HOUR)
    alerts = list(feed(task, messages([*benign_rows(55), *scan, *chain(*uploads)])))
    assert [one.state for one in alerts] == ["raised", "cleared"] * 4
    [rows] = task.monitor.training_rows(lambda *_: False)
    assert len(rows) > 100 and not rows[:, FEATURE_NAMES.index("peers_2_minutes")].any()


async def test_memory_is_bounded_under_a_scan_and_forged_sources(tmp_path, monkeypatch):
    monkeypatch.setattr(traffic_monitor, "MAX_NEW_DEVICES", 20)
    task, _ = await traffic_gateway(tmp_path)
    rng, sizes = Random(0), []
    list(feed(task, messages(benign_rows(1), "192.168.7.31")))
    for minute in range(3):
        time = START + HOUR + 60 * minute
        flows = messages(Row(time, anywhere(rng), 23) for _ in range(1500))
        for host in range(100):
            flows += messages([Row(time, "203.0.113.9", 80)], f"10.9.{minute}.{host}")
        list(feed(task, flows))
        sizes.append(len(json.dumps(saved := task.monitor.to_json())))
    assert max(sizes) < 1.05 * sizes[0]
    assert {DEVICE, "192.168.7.31"} <= {name for name, *_ in saved}


async def test_the_baseline_and_the_alert_outlast_restarts_until_it_clears(tmp_path):
    text, recipient = TASK + output("4444"), Recipient()
    async with gateway(tmp_path, text, recipient) as agent:
        give(agent, benign_rows(4))
    beacon = attack(BEACON, START + 4 * HOUR)
    async with gateway(tmp_path, text, recipient, crash=True) as agent:
        give(agent, [*benign_rows(4, START + 4 * HOUR), *beacon[:16]])
    async with gateway(tmp_path, text, recipient) as agent:
        give(agent, [*benign_rows(6, START + 8 * HOUR), *beacon[16:28]])
    first, second = recipient.alerts
    assert (first.state, second.state, first.handle) == ("raised", "cleared", second.handle)
    assert (first.kind, first.device, first.attribute) == ("untrusted", DEVICE, "traffic_trust")
    assert "beacon" in first.reason and beacon[0].peer in first.reason
    assert second.time > beacon[27].time
    assert min(recipient.values) < 0.5 < recipient.values[-1]


async def test_no_address_or_port_leaves_under_a_policy_that_hides_the_device(tmp_path):
    recipient = Recipient()
    async with gateway(tmp_path, TASK + output("4244"), recipient) as agent:
        give(agent, attack(FAST["SYN flood, 10 a second"], START)[:400])
    [alert] = recipient.alerts
    assert alert.reason is None and recipient.readings
    assert not any(text in repr([alert, recipient.readings]) for text in (DEVICE, "port"))


@pytest.mark.parametrize("how", ["erase", "remove the task"])
async def test_the_alert_is_cleared_when_its_device_is_forgotten(tmp_path, how):
    text = f'[[place]]\ndevice = "{DEVICE}"\nroom = "7"\n' + output("4444")
    recipient = Recipient()
    async with gateway(tmp_path, TASK + text, recipient) as agent:
        give(agent, attack(SCAN, START))
        await settle(agent)
        assert recipient.alerts[0].place.room == "7"
        if how == "erase":
            await erase(agent, rooms=["7"])
            assert DEVICE.encode() not in agent.context.journal.load("traffic/baselines").data
    async with gateway(tmp_path, text, recipient) as agent:
        agent.pipeline.tick(START + HOUR)
    assert [one.state for one in recipient.alerts] == ["raised", "cleared"]


async def test_a_header_is_remembered_through_a_restart(tmp_path):
    task, context = await traffic_gateway(tmp_path)
    task.take(Message("flows/x", "\t".join(("#fields", *reversed(COLUMNS))).encode(), 0))
    await context.journal.commit()
    context.journal.close()
    task, _ = await traffic_gateway(tmp_path)
    line = "\t".join(reversed(as_tsv(next(benign_rows(1))).split("\t")))
    assert task.take(Message("flows/x", line.encode(), 0)) and task.counts.local == 1


async def test_a_fleet_trains_with_no_labels_and_its_model_is_used(tmp_path):
    tasks = {}
    for name, places in {"a": (), "b": (), "out": [PlaceRule(device="*", opt_out=True)]}.items():
        tasks[name], _ = await traffic_gateway(tmp_path / name, places=places)
        list(feed(tasks[name], messages(benign_rows(5))))
    assert (await tasks["out"].describe()).rows == 0
    results = await federate(tasks, rounds=2)
    assert sorted(results[-1].answered) == ["a", "b"]
    for task in tasks.values():
        assert task.monitor.predict is task.model.predict_proba
        rows = [*benign_rows(2, START + 5 * HOUR), *attack(SCAN, START + 7 * HOUR)]
        [alert] = feed(task, messages(rows))
        assert 0 < alert.time - START - 7 * HOUR < 120


async def test_a_tables_model_refuses_other_columns_and_leaves_logs_to_the_monitor(tmp_path):
    task, _ = await traffic_gateway(tmp_path, made_up_flows(300))
    await federate({"only": task}, rounds=1)
    with pytest.raises(BadMessageError, match=r"other columns: .* such as bytes"):
        task.take(flow({"octets": 9e4, "proto": "udp"}))
    assert task.collect(0) == [] and "does not know their columns" in task.counts.warning(None)
    assert len(list(feed(task, messages(attack(SCAN, START))))) == 1


@pytest.mark.slow
def test_replay_reads_a_log_on_its_own_time(tmp_path):
    lines = map(as_tsv, [*benign_rows(3), *attack(SCAN, START + HOUR)])
    (log := tmp_path / "conn.log.gz").write_bytes(
        gzip.compress("\n".join([*HEADER, *lines]).encode())
    )
    (config := tmp_path / "a.toml").write_text(TASK + output("4444") + output("4434", path="h"))
    said = edge("replay", log, "--config", config, "--topic", "flows/x").stderr
    assert "0 set aside" in said and said.count(" 0 late") == 2
    alerts = read_lines(next(tmp_path.glob("out*alerts*")))
    assert [(one["state"], one["time"][:15]) for one in alerts] == [
        ("raised", "2026-02-25T07:1"),
        ("cleared", "2026-02-25T07:5"),
    ]


@pytest.mark.slow
def test_a_running_agent_says_that_it_has_no_flows_and_then_reads_mqtt_and_a_file(
    tmp_path, mosquitto
):
    (config := tmp_path / "a.toml").write_text(
        f'[[input]]\ntype = "mqtt"\nurl = "{mosquitto.url}"\ntopics = ["flows/#"]\n'
        '[[input]]\ntype = "file"\npath = "eve.json"\ntopic = "flows/eve"\npoll_seconds = 1\n'
        + TASK
        + output("4444")
    )
    (tmp_path / "eve.json").touch()
    with running_agent(config):
        assert "it has no flows" in edge("status", "--config", config).stdout
        scan = attack(SCAN, START)[:100]
        mosquitto.publish([("flows/zeek", as_tsv(row)) for row in scan])
        (tmp_path / "eve.json").write_text("".join(as_eve(row, "10.0.0.5") + "\n" for row in scan))
        wait_for(lambda: sum(len(read_lines(path)) for path in tmp_path.glob("*alerts*")) == 2)
        said = edge("status", "--config", config).stdout
        assert "no flows" not in said and said.count("it is scanning") == 2
