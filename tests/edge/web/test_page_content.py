"""What the gateway's pages say, asked of an agent on a recorded clock."""

import csv
import html
import json
import random
import re
from contextlib import asynccontextmanager

import pytest
from yarl import URL

from sensegate_common.errors import UserError
from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.core.readings import Message, Place
from sensegate_edge.runtime.actions import handle_alerts
from sensegate_edge.runtime.actions.erase import erase
from sensegate_edge.runtime.actions.list_alerts import list_alerts
from sensegate_edge.runtime.opening import open_agent
from sensegate_edge.web import alert_rows, sensor_history, sensor_page
from sensegate_edge.web.server import PAGES
from sensegate_edge.web.streams import list_streams
from support.privacy import HOUR, T0, configured, output

DAY = 24 * HOUR
WEB = "[web]\n"


@asynccontextmanager
async def started(folder, text=WEB, crash=False):
    with open_agent(configured(folder, text), RecordedClock()) as agent:
        yield agent
        await agent.commit(snapshots=not crash)


def send(agent, device, at=T0, topic=None, place=None, **fields):
    agent.context.clock.advance(at)
    payload = json.dumps({"device": device, **fields}).encode()
    message = Message(topic or f"in/{device}", payload, at, place=place or Place())
    agent.accept(message, pytest.fail)


def as_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


async def markup_of(agent, address):
    url = URL(address)
    return (await PAGES[url.path](agent, url)).text


async def text_of(agent, address):
    return as_text(await markup_of(agent, address))


async def rows_of(agent, address):
    markup = await markup_of(agent, address)
    return [as_text(row) for row in re.findall(r"<tr[^>]*><td.*?</tr>", markup, re.S)]


async def csv_of(agent, address):
    url, parts = URL(address).update_query(format="csv"), []

    class Writer:
        async def write(self, part):
            parts.append(part)

    await (await PAGES[url.path](agent, url)).body.write(Writer())
    return list(csv.DictReader(b"".join(parts).decode().splitlines()))


async def values(agent):
    return {row.id[:3]: row.value for row in await list_streams(agent)}


@pytest.mark.parametrize(("first_config", "crash"), [(WEB, False), (WEB, True), ("", False)])
async def test_each_stream_shows_its_latest_by_own_time_after_a_restart(
    tmp_path, first_config, crash
):
    rng, expected = random.Random(1), {}
    async with started(tmp_path, first_config, crash) as agent:
        send(agent, "rare", temperature=-999)
        for number in range(2500):
            device, time = f"lab-{rng.randrange(20)}", int(T0) - rng.randrange(30 * DAY)
            fields = dict.fromkeys(rng.sample(["humidity", "battery"], 1), 40 + number / 1000)
            send(agent, device, T0 + number / 100, timestamp=time, **fields)
            for name, value in fields.items():
                key = device, name.replace("battery", "battery_level"), None
                expected[key] = max(expected.get(key, (0, 0)), (time, value))
            if number % 1000 == 0:
                await agent.commit(snapshots=number == 1000)
        assert bool(agent.pipeline.latest.position) == bool(first_config)
    async with started(tmp_path) as agent:
        assert agent.pipeline.latest.catch_up(60)
        rare = {("rare", "temperature", None): -999}
        assert await values(agent) == {key: one[1] for key, one in expected.items()} | rare
        assert (await rows_of(agent, "/"))[0].startswith("rare temperature")


async def test_the_latest_readings_are_bounded_and_can_be_erased(tmp_path, monkeypatch):
    async with started(tmp_path, f"{WEB}[trust]\nmax_streams = 100") as agent:
        for number in range(450):
            send(agent, f"phone-{number}", rssi=-60)
        await agent.commit(snapshots=True)
        assert {key[0] for key in await values(agent)} == {f"phone-{n}" for n in range(350, 450)}
    async with started(tmp_path, "") as agent:
        await erase(agent, ["phone-400"])
        assert b"phone-400" not in agent.context.journal.load("latest readings").data
        assert len(await values(agent)) == 99
        agent.pipeline.latest.save()
        monkeypatch.setattr("time.time", lambda: 2e10)
        agent.pipeline.latest.save()
        monkeypatch.undo()
        assert await values(agent) == {}


async def test_a_reading_that_the_journal_cannot_store_stops_no_snapshot(tmp_path):
    async with started(tmp_path) as agent:
        send(agent, "bad", co2=500)
        agent.pipeline.readings.uncommitted()[0].values[0] = 2**80
        send(agent, "good", co2=600)
        await agent.commit(snapshots=True)
        assert await values(agent) == {("good", "co2", None): 600}


async def test_erasing_a_room_takes_the_reading_of_a_device_that_has_moved_out(tmp_path):
    async with started(tmp_path, in_room("413") + WEB) as agent:
        send(agent, "sink", co2=500)
    async with started(tmp_path, in_room("414") + WEB) as agent:
        assert (await erase(agent, rooms=["413"]))["readings"] == 1
        assert await values(agent) == {}


async def test_a_search_finds_the_words_on_the_screen(tmp_path):
    places = '[[place]]\ntopic = "{floor}/{room}/#"\n'
    async with started(tmp_path, places + WEB) as agent:
        send(agent, "room-10", topic="2/413/a", co2=612, contact_open=True)
        send(agent, "room-2", topic="4/20/a", co2=700, energy_kwh=12345.678)
        send(agent, "Café", topic="4/21/a", temperature=-999)

        async def found(words):
            return [row.split()[0] for row in await rows_of(agent, f"/?q={words}")]

        assert await found("co2") == ["room-2", "room-10"]
        assert await found("floor 2 co2") == await found("room 413 open contact") == ["room-10"]
        assert await found("cafe") == await found("untrusted") == ["Café"]
        assert await found("trusted") == []
        page = await text_of(agent, "/")
        assert "12,345.678 kWh" in page and "True" not in page
        assert "only measured numbers are judged" in page and "too little evidence" in page
        assert [row["device"] for row in await csv_of(agent, "/?show=untrusted")] == ["Café"]


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        ('attribute = "distance", unit = "m"', {("distance", None)}),
        ('attribute = "temperature", unit = "degF"', {("temperature", None)}),
        ('attribute = "temperature", channel = "water"', {("temperature", "water")}),
        ('attribute = "other"', {("other", "temp")}),
        ("drop = true", set()),
    ],
)
async def test_a_corrected_field_loses_its_old_row(tmp_path, rule, left):
    async with started(tmp_path) as agent:
        send(agent, "tank", temp=21.5, co2=500)
        assert "sensegate-edge reload" in await text_of(agent, "/fields?q=tank")
        agent.switch_to(configured(tmp_path, f'field = [{{ path = "/temp", {rule} }}]\n{WEB}'))
        send(agent, "tank", T0 + 60, temp=21.5, co2=500)
    async with started(tmp_path, f'field = [{{ path = "/temp", {rule} }}]\n{WEB}') as agent:
        assert {key[1:] for key in await values(agent)} == left | {("co2", None)}


@pytest.mark.parametrize(("corrected", "left"), [("tank", {"sink"}), ("none", {"sink", "tank"})])
async def test_a_corrected_field_loses_its_alerts(tmp_path, corrected, left):
    rules = "".join(
        f'[[field]]\ndevice = "{corrected}"\nname = "{name}"\nattribute = "other"\n'
        for name in ("temperature", "water_leak")
    )
    async with started(tmp_path) as agent:
        for step in range(20):
            for device in ("tank", "sink"):
                send(agent, device, T0 + 1800 * step, temperature=-999, water_leak=True)
        await agent.commit(snapshots=True)
        agent.switch_to(configured(tmp_path, rules + WEB))
        agent.pipeline.tick(T0 + 1800 * 19 + 1)
        found = {(row["device"], row["attribute"]) for row in await csv_of(agent, "/alerts")}
    assert found == {(device, name) for device in left for name in ("temperature", "leak")}


async def test_every_kind_of_stream_has_a_page(tmp_path):
    async with started(tmp_path) as agent:
        for step in range(3):
            fields = {"contact_open": step == 1, "note": "a&b", "zq": [1e305, None], "co2": -5}
            send(agent, "é/#?&= 1", T0 + step, energy_kwh=12345.678, **fields)
        agent.accept(Message("bare/x", b"7", T0 + 5, sent_after=0))
        await agent.commit()
        links = re.findall(r'href="(/sensor[^"]*)"', await markup_of(agent, "/"))
        assert len(links) == len(await list_streams(agent)) >= 6
        for link in map(html.unescape, links):
            assert len(await csv_of(agent, link)) == (1 if "bare" in link else 3)
            assert ("of unknown age" in await text_of(agent, link)) == ("bare" in link)


async def test_a_doubtful_unit_is_marked_and_explained(tmp_path):
    async with started(tmp_path) as agent:
        send(agent, "tank", temp=65)  # in either scale
        for address in ("/", "/?q=doubtful", "/sensor?device=tank", "/fields"):
            page = await text_of(agent, address)
            assert "unit doubtful" in page and "no aggregate and no alert rule" in page


async def test_quantities_that_take_turns_in_one_field_all_keep_their_rows(tmp_path):
    async with started(tmp_path) as agent:
        send(agent, "a", type="temperature", value=21)
        send(agent, "a", type="humidity", value=41)
        send(agent, "b", channel=1, temperature=20)
        send(agent, "b", channel=2, temperature=22)
        known = [value for key, value in (await values(agent)).items() if key[1] != "other"]
        assert sorted(known) == [20, 21, 22, 41]


async def test_readings_and_alerts_agree_on_untrusted_and_silent_sensors(tmp_path):
    async with started(tmp_path) as agent:
        rng = random.Random(0)
        for step in range(160):
            send(agent, "quiet", T0 + 300 * step, temperature=round(21 + rng.gauss(0, 0.1), 2))
        assert " trusted " in (await rows_of(agent, "/"))[0]
        for step in range(160, 180):
            agent.pipeline.tick(T0 + 300 * step)
        send(agent, "broken", T0 + 300 * 180, temperature=-999)
        broken, quiet = await rows_of(agent, "/")
        assert " untrusted " in broken and " silent its last reading was trusted" in quiet
        assert await rows_of(agent, "/?q=trusted") == []
        alerts = await text_of(agent, "/alerts")
        assert "1 stream has an untrusted reading and no alert yet" in alerts
        assert "Check its battery, power and network." in alerts
        assert "silent" in await text_of(agent, "/sensor?device=quiet")


async def test_an_alert_is_found_by_its_handle_whatever_became_of_it(tmp_path, monkeypatch):
    async with started(tmp_path) as agent:
        for number in range(3):
            send(agent, f"sink-{number}", water_leak=True)
        agent.pipeline.tick(T0 + 1)
        handles = {one["device"]: one["handle"] for one in list_alerts(agent)}
        await handle_alerts.acknowledge(agent, [handles["sink-0"]])
        await handle_alerts.silence(agent, [handles["sink-0"]], HOUR)
        await handle_alerts.close(agent, [handles["sink-1"]])
        send(agent, "sink-2", T0 + 60, water_leak=False)
        agent.pipeline.tick(T0 + 61)
        (still_open,) = await rows_of(agent, "/alerts")
        assert "acknowledged" in still_open and "silenced until" in still_open
        assert "shut off the water" in still_open
        cleared, closed = await rows_of(agent, "/alerts?show=ended")
        assert cleared.startswith("sink-2") and " cleared " in cleared and "by hand" in closed
        assert [row["state"] for row in await csv_of(agent, "/alerts?q=sink-2")] == ["cleared"]
        await agent.commit()
        monkeypatch.setattr(alert_rows, "MAX_RECORDS", 1)
        for device, handle in handles.items():
            (row,) = await rows_of(agent, f"/alerts?q={handle[:10].upper()}")
            assert row.startswith(device)


def in_room(room):
    return f'[[place]]\ndevice = "sink"\nroom = "{room}"\n' if room else ""


@pytest.mark.parametrize("new_room", ["414", None])
@pytest.mark.parametrize("by_reload", [True, False])
async def test_an_open_alert_follows_its_device_to_a_new_place(tmp_path, new_room, by_reload):
    async def check(agent):
        if not (by_reload or new_room):  # only a reading shows that no recording gave the room
            send(agent, "sink", T0 + 60, place=Place("Annex"), water_leak=True)
        agent.pipeline.tick(T0 + 61)
        assert [(one["building"], one["room"]) for one in list_alerts(agent)] == [
            ("Annex", new_room)
        ]
        for address in ("/", "/alerts"):
            (row,) = await rows_of(agent, address)
            assert "room 413" not in row and ("room 414" in row) == bool(new_room)

    async with started(tmp_path, in_room("413") + WEB) as agent:
        send(agent, "sink", place=Place("Annex"), water_leak=True)
        agent.pipeline.tick(T0 + 1)
        await agent.commit()
        if by_reload:
            agent.switch_to(configured(tmp_path, in_room(new_room) + WEB))
            await check(agent)
    async with started(tmp_path, in_room(new_room) + WEB) as agent:
        await check(agent)


async def test_a_floor_under_k_is_explained(tmp_path):
    places = '[[place]]\ntopic = "{building}/{floor}/{room}/#"\n'
    async with started(tmp_path, places + output("2134") + WEB) as agent:
        floors = {"A/1": 5, "A/2": 2, "B/1": 3, "B/2": 3}
        for floor, rooms in floors.items():
            for room in range(rooms):
                send(agent, f"{floor}-{room}", topic=f"{floor}/{room}/x", co2=600)
        send(agent, "loose", topic="x", co2=600)
        assert await rows_of(agent, "/outputs") == [
            "No building or floor none These devices have no room in [[place]] . co2 withheld",
            "A, floor 2 2 of 5 co2 withheld",
            "B, floor 1 3 of 5 co2 pooled with others of B",
            "B, floor 2 3 of 5 co2 pooled with others of B",
        ]
        agent.pipeline.close_buckets()
        assert "3 Withheld" in await text_of(agent, "/outputs")


async def test_what_was_set_aside_is_shown_once_with_its_reason(tmp_path):
    async with started(tmp_path) as agent:
        reasons = []
        agent.accept(Message("in/cut", b'{"temperature": 2', T0), reasons.append)
        (reason,) = reasons
        for _ in ("before its commit", "after"):
            (row,) = await rows_of(agent, "/set-aside")
            assert "in/cut" in row and reason in row and '{"temperature": 2' in row
            await agent.commit()


@pytest.mark.slow
async def test_every_reading_of_a_sensor_can_be_reached(tmp_path, monkeypatch):
    monkeypatch.setattr(sensor_page, "_QUICK", sensor_history.Limits(60, 100))
    monkeypatch.setattr(sensor_history, "_MAX_POINTS_IN_A_BATCH", 50)
    address = "/sensor?device=lab&attribute=co2&span=all"
    async with started(tmp_path) as agent:
        for step in range(480):
            send(agent, "lab", T0 + step * HOUR, co2=500 + step, humidity=40)
            if step % 10 == 9:
                await agent.commit()
        assert "more than can be read quickly" in await text_of(agent, address)
        by_default = await text_of(agent, "/sensor?device=lab")
        assert "0 of 24 Readings untrusted" in by_default and "read quickly" not in by_default
        paged = []
        for page in range(1, 11):
            paged += await rows_of(agent, f"{address}&whole=1&page={page}")
        shown = [int(found[1]) for row in paged if (found := re.search(r"UTC (\d+) ppm", row))]
        assert shown == list(range(979, 499, -1))
        assert [float(row["value"]) for row in await csv_of(agent, address)] == shown[::-1]
        for wrong in ("/sensor", "/sensor?device=lab&attribute=ph", f"{address}&page=x"):
            with pytest.raises(UserError):
                await text_of(agent, wrong)
