"""Buckets stay open while the agent or an input is away, and queued readings keep honest times."""

import pytest

from sensegate_edge.core.alerts import Alert
from sensegate_edge.core.readings import Place
from sensegate_edge.pipeline.delivery.journal_names import queues
from sensegate_edge.pipeline.release import aggregator, stage
from sensegate_edge.pipeline.timing.watermarks import MAX_WAIT_SECONDS
from support.privacy import HOUR, T0, configured, output


def run_for_twenty_minutes(gateway, payload=None):
    broker = gateway.start(T0).connect()
    broker.catch_up()
    gateway.commit()
    gateway.run_until(T0 + 1200)
    gateway.send(payload or {"ts": T0 + 1200, "co2": 400})
    return broker


def send_backlog(gateway, broker, hours):
    for hour in hours:
        payload = {"ts": T0 + hour * HOUR + 1800, "co2": 600 + hour}
        gateway.send(payload, sent_after=broker.behind_since)


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("hours", [3, 40 * 24])
def test_the_hours_in_which_the_agent_was_down_are_released(gateway, crash, hours):
    run_for_twenty_minutes(gateway)
    gateway.stop(crash)
    gateway.start(T0 + hours * HOUR + 600).pipeline.tick(gateway.clock.time)
    broker = gateway.connect()
    gateway.run_until(gateway.clock.time + 30)
    send_backlog(gateway, broker, range(hours))
    assert gateway.hours() == []
    broker.catch_up()
    gateway.run_until(gateway.clock.time + 2)
    assert gateway.hours() == [(0, 500), *((hour, 600 + hour) for hour in range(1, hours))]
    assert gateway.counts().late == 0


def test_a_crash_in_the_middle_of_a_backlog_loses_nothing(gateway):
    run_for_twenty_minutes(gateway)
    gateway.stop()
    broker = gateway.start(T0 + 3 * HOUR + 600).connect()
    gateway.commit(snapshots=True)
    send_backlog(gateway, broker, [0, 1])
    gateway.stop(crash=True)
    broker = gateway.start(T0 + 5 * HOUR).connect()
    send_backlog(gateway, broker, [2, 3])
    broker.catch_up()
    gateway.run_until(T0 + 5 * HOUR + 2)
    assert gateway.hours() == [(0, 500), (1, 601), (2, 602), (3, 603)]


def test_opening_the_state_of_a_stopped_agent_changes_nothing(gateway):
    run_for_twenty_minutes(gateway)
    gateway.stop()
    gateway.start(T0 + 2 * HOUR).send({"note": "as `rejected --replay` sends it"})
    gateway.stop()
    assert gateway.start(T0 + 3 * HOUR).connect().behind_since == T0 + 1200
    assert gateway.hours() == []


def test_a_journal_without_watermarks_is_behind_since_its_last_reading(gateway):
    gateway.start(T0).send({"co2": 400})
    gateway.stop()
    gateway.start(T0 + 2 * HOUR).pipeline.tick(gateway.clock.time)
    assert gateway.connect().behind_since == T0
    assert gateway.hours() == []


def test_an_input_that_has_left_the_config_holds_nothing(gateway):
    run_for_twenty_minutes(gateway)
    gateway.stop()
    gateway.start(T0 + 2 * HOUR).run_until(T0 + 2 * HOUR + 4)
    assert gateway.hours() == [(0, 400)]


def test_a_hold_outlasts_a_reload_unless_that_removes_the_input(gateway, tmp_path):
    broker = run_for_twenty_minutes(gateway)
    broker.fall_behind()
    gateway.agent.switch_to(configured(tmp_path, gateway.config))
    gateway.run_until(T0 + 2 * HOUR)
    assert gateway.hours() == []
    send_backlog(gateway, broker, [0])
    gateway.pipeline.timing.watermarks.reopen_inputs()
    gateway.run_until(T0 + 2 * HOUR + 4)
    assert gateway.hours() == [(0, 500)]


def test_a_broker_that_is_gone_is_waited_for_a_day_across_restarts(gateway):
    run_for_twenty_minutes(gateway).fall_behind()
    gateway.run_until(T0 + MAX_WAIT_SECONDS)
    gateway.stop()
    broker = gateway.start().connect()
    gateway.run_until(T0 + MAX_WAIT_SECONDS + 1100)
    assert gateway.hours() == []
    gateway.run_until(T0 + MAX_WAIT_SECONDS + 1300)
    assert gateway.hours() == [(0, 400)]

    send_backlog(gateway, broker, [0, 1, 1])  # if it does return, only released time is late
    broker.catch_up()
    gateway.run_until(gateway.clock.time + 2)
    assert (gateway.hours(), gateway.counts().late) == ([(0, 400), (1, 601)], 1)


def test_alerts_do_not_wait_for_a_backlog(gateway):
    run_for_twenty_minutes(gateway).fall_behind()
    alert = Alert(T0, "silent", "raised", "sensor", "site", Place(), None, None, "")
    [runner] = gateway.pipeline.runners
    runner.alert(gateway.pipeline.alerts.record([alert], lambda _: ["co2"]), T0 + 1200)
    gateway.run_until(T0 + HOUR + 60)
    assert queues(gateway.agent.context.journal, runner.name)[1].head == 1
    assert gateway.hours() == []


def test_a_backlog_too_large_to_hold_releases_its_oldest_buckets(gateway, monkeypatch):
    monkeypatch.setattr(aggregator, "MAX_OPEN_STREAMS", 3)
    monkeypatch.setattr(stage, "MAX_OPEN_STREAMS", 3)
    broker = run_for_twenty_minutes(gateway)
    broker.fall_behind()
    gateway.run_until(T0 + 9 * HOUR)
    send_backlog(gateway, broker, range(1, 8))
    broker.catch_up()
    gateway.run_until(T0 + 9 * HOUR + 2)
    assert [hour for hour, _ in gateway.hours()] == list(range(8))


@pytest.mark.parametrize(
    ("stopped", "started", "is_marked", "expected"),
    [
        (1200, 1205, False, [(0, 500)]),
        (1200, 1500, True, [(0, 500)]),
        (HOUR - 2, HOUR + 3, False, [(0, 400), (1, 600)]),
        (1200, HOUR + 600, True, [(0, 400)]),
    ],
)
def test_a_queued_reading_without_a_time(gateway, stopped, started, is_marked, expected):
    run_for_twenty_minutes(gateway, {"co2": 400})
    gateway.run_until(T0 + stopped)
    gateway.stop()
    broker = gateway.start(T0 + started).connect()
    gateway.send({"co2": 600}, sent_after=broker.behind_since)
    broker.catch_up()
    gateway.run_until(T0 + 3 * HOUR)
    assert gateway.samples()[-1].time_unknown == is_marked
    assert gateway.hours() == expected
    assert gateway.counts().late == (expected == [(0, 400)])


def test_a_retained_value_is_marked_and_joins_no_mean(gateway):
    gateway.start().send({"co2": 5000}, sent_after=0.0)
    gateway.send({"co2": 400})
    gateway.run_until(T0 + 2 * HOUR)
    assert [sample.time_unknown for sample in gateway.samples()] == [True, False]
    assert gateway.hours() == [(0, 400)]


@pytest.mark.parametrize("own_time", [{}, {"ts": T0 - 60}])
def test_a_retained_value_is_checked_and_does_not_disturb_the_scorer(gateway, own_time):
    gateway.start()
    for value in (-127.0, 60.5):
        gateway.send({"temperature_c": value, **own_time}, sent_after=0.0)
    gateway.send({"temperature_c": 20.5})
    verdicts = [sample.judgements[0].verdict for sample in gateway.samples()]
    assert verdicts == ["untrusted", "unknown", "unknown"]


@pytest.mark.parametrize("is_queued", [True, False])
def test_a_meters_increase_over_an_outage_is_shared_among_its_hours(gateway, is_queued):
    broker = gateway.start(T0).connect()
    broker.catch_up()
    for minute in range(0, 300, 5):
        gateway.run_until(T0 + 60 * minute)
        if minute == 25:
            broker.fall_behind()
        elif minute == 200:
            for missed in range(25, 200, 5) if is_queued else ():
                gateway.send({"energy_kwh": 1000 + missed / 5}, sent_after=broker.behind_since)
            broker.catch_up()
        if broker.behind_since is None:
            gateway.send({"energy_kwh": 1000 + minute / 5})
    gateway.run_until(T0 + 6 * HOUR)
    assert gateway.hours() == [(0, 4), (1, 12), (2, 12), (3, 12), (4, 12)]  # hour 0 had gone


def test_an_outage_within_one_bucket_loses_no_energy(gateway):
    gateway.config = output("4424")
    run_for_twenty_minutes(gateway, {"energy_kwh": 1000})
    gateway.stop()
    broker = gateway.start(T0 + 5 * HOUR).connect()
    gateway.send({"energy_kwh": 1002}, sent_after=broker.behind_since)
    broker.catch_up()
    gateway.run_until(T0 + 6 * HOUR)
    gateway.send({"energy_kwh": 1005})
    gateway.run_until(T0 + 24 * HOUR)
    assert gateway.hours() == [(-9, 5)]
