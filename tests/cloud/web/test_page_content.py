"""What the dashboard's pages and downloads say about a given store, on each database."""

import asyncio
import csv
import html
import io
import json
import re
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest

from sensegate_cloud.server import gateway_service
from sensegate_cloud.server.callers import fingerprint_of
from sensegate_cloud.store import alerts, ingest, models, nodes, operators, rollouts, runs
from sensegate_cloud.store.batches import parse_batch
from sensegate_cloud.store.schema import nodes as node_rows
from sensegate_cloud.store.schema import readings, series
from sensegate_cloud.web import series_pages
from sensegate_cloud.web.operator_tokens import sign_token
from sensegate_edge.core.readings import Field, Judgement, Place, Released, layout_of
from sensegate_edge.pipeline.delivery.output import Batch
from sensegate_edge.uplink.batch_encoding import pack
from sensegate_proto.keys import new_key
from sensegate_proto.v1.gateway_pb2 import AlertBatch, Hello
from sensegate_proto.v1.operator_pb2 import Nodes, StartRolloutRequest
from sensegate_proto.v1.runs_pb2 import Round, StartRunRequest
from sensegate_proto.v1.training_pb2 import AdoptStep
from support.cloud import NINE, cloud_output, operated_cloud, release, until

pytestmark = pytest.mark.usefixtures("either_store")
DAY = 86400
ROOM = Place("SDH", "4", "413")


class Dashboard:
    """A cloud with the node `lab`, and an operator who is logged in to it."""

    def __init__(self, operated, session):
        self.operated, self.write, self._session = operated, operated.cloud.database.write, session
        self._streams = map(str, range(999))

    async def send(self, *releases, node="lab"):
        for batch in pack(next(self._streams), 0, releases):
            await self.write(ingest.store, [parse_batch(node, batch, NINE)], NINE)

    async def alert(self, handle, state="raised", node="lab", **fields):
        alert = {"handle": handle, "state": state, "kind": "untrusted", **fields}
        batch = AlertBatch(stream=next(self._streams), alerts=[alert])
        await self.write(ingest.store, [parse_batch(node, batch, NINE + 9 * DAY)], NINE)

    async def source(self, path):
        async with self._session.get(path) as reply:
            assert reply.status == 200
            return await reply.text()

    async def text(self, path):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", await self.source(path))).split())

    async def csv(self, path):
        return list(csv.DictReader(io.StringIO(await self.source(f"{path}&format=csv"))))

    async def chart(self, path):
        return json.loads(re.search("data-chart='(.*?)'", await self.source(path))[1])


@asynccontextmanager
async def dashboard(folder):
    jar, key = aiohttp.CookieJar(unsafe=True), new_key()
    async with (
        operated_cloud(folder) as operated,
        aiohttp.ClientSession(f"http://{operated.cloud.web}", cookie_jar=jar) as session,
    ):
        made = Dashboard(operated, session)
        await made.write(operators.put, "ann", fingerprint_of(key.public_key()), "admin", 2**40)
        await made.write(nodes.enrol, "lab", "", NINE)
        (await session.post("/login", data={"code": sign_token(key, "login", time.time())})).close()
        yield made


def reading(field, value, device="lab-7", place=ROOM, judgement=None):
    judgements = (judgement or Judgement(None, "unknown"),)
    return Released(device, NINE, place, layout_of((field,)), [value], judgements)


async def test_readings_go_by_their_own_time_and_each_can_be_reached(tmp_path, monkeypatch):
    monkeypatch.setattr(series_pages, "_ROWS_PER_CSV_BATCH", 7)
    async with dashboard(tmp_path) as pages:
        await pages.send(release(999.5, time=NINE + 30 * DAY), release(5.5, time=None))
        await pages.send(*(release(n + 0.25, time=NINE + n // 3 * 600) for n in range(120)))
        assert (
            "999.5 ppm lab · lab-7 · SDH, floor 4, room 413 2026-01-31 09:00"
            in await pages.text("/readings")
        )
        listed = []
        for number in (1, 2, 3):
            text = await pages.text(f"/series?id=1&page={number}")
            listed += map(float, re.findall(r":\d\d:\d\d UTC ([\d.]+) ppm", text))
        wanted = [n + 0.25 for n in range(120)] + [999.5]
        assert listed == wanted[::-1] and "Older" not in text
        rows = await pages.csv("/series?id=1&span=all")
        assert [float(row["value"]) for row in rows] == [*wanted, 5.5]
        assert (rows[0]["time"], rows[-1]["time"]) == ("2026-01-01T09:00:00Z", "")
        assert "time hidden by the policy" in await pages.text("/series?id=1&untimed=1")

        monkeypatch.setattr(series_pages, "MAX_CHARTED_READINGS", 100)
        assert "may miss a spike" not in await pages.text("/series?id=1")
        assert "may miss a spike" in await pages.text("/series?id=1&span=all")
        before, after = (await pages.chart("/series?id=1&span=all"))["lines"][0]["runs"]
        assert 5 < len(before) < 10 and after[0][2] == "999.5 ppm"


async def test_values_are_whole_marked_and_safe_in_a_spreadsheet(tmp_path):
    formula = "=1+2 " + "long " * 999
    async with dashboard(tmp_path) as pages:
        await pages.send(
            reading(Field("other", None, None, "/note"), formula, device="@sum"),
            reading(Field("contact", None, None, "/door"), True),
            reading(Field("energy", None, "kWh", "/e", True, True), 12345.678),
        )
        text = await pages.text("/readings")
        for words in ("contact open", "12,345.678 kWh unit doubtful", "…", "too little evidence"):
            assert words in text
        for words in ("only measured numbers are", "not recognised is not", "A unit is guessed if"):
            assert words in text
        assert "1 series" in await pages.text("/readings?q=open")
        (row,) = await pages.csv("/series?id=1")
        assert (row["value"], row["device"]) == (f"'{formula}", "'@sum")
        assert "is withheld" not in text
        await pages.write(lambda held: held.execute(node_rows.update().values(policy="2134")))
        text = await pages.text("/readings")
        assert (
            "is withheld, which leaves a gap" in text and "2134 (floors, no names, hourly" in text
        )


async def test_a_silent_device_is_not_trusted_and_its_alert_leads_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr(series_pages, "_SERIES_PER_CSV_BATCH", 1)
    co2, trusted = Field("co2", None, "ppm", "/c"), Judgement(1, "trusted")
    async with dashboard(tmp_path) as pages:
        await pages.send(*(reading(co2, 1.0, name, judgement=trusted) for name in ("a&1", "a&2")))
        await pages.alert("gone", kind="silent", origin={"device": "a&1"})
        (link,) = re.findall(r'href="(/readings\?[^"]*)"', await pages.source("/alerts"))
        for path in (html.unescape(link), "/readings?q=silent", "/series?id=1"):
            text = await pages.text(path)
            assert "silent its last reading was trusted" in text and "a&2" not in text
        assert "a&1" not in await pages.text("/readings?q=trusted")
        rows = [(row["device"], row["silent"]) for row in await pages.csv("/readings?q=")]
        assert rows == [("a&1", "true"), ("a&2", "false")]
        await pages.alert("gone", "cleared", kind="silent")
        assert "2 series" in await pages.text("/readings?q=trusted")


async def test_an_untrusted_alert_is_worded_for_what_it_is_about(tmp_path):
    async with dashboard(tmp_path) as pages:
        await pages.alert("sensor", attribute="co2")
        await pages.alert("camera", attribute="traffic_trust")
        assert await pages.csv("/alerts?q=trusted") == []
        (row,) = await pages.csv("/alerts?q=suspicious")
        assert row["handle"] == "camera" and row["advice"].startswith("Disconnect the device")


async def test_series_are_found_by_what_their_cards_show_and_sorted_by_number(tmp_path):
    co2, stuck = Field("co2", None, "ppm", "/c"), Judgement(0.1, "untrusted", "stuck")

    async def found(words):
        return re.findall(r"· (room-\d+) ·", await pages.text(f"/readings?q={words}"))

    async with dashboard(tmp_path) as pages:
        await pages.send(
            reading(co2, 1.0, "room-10", Place("Café", "2"), stuck),
            reading(co2, 1.0, "room-1", Place("Café", "10", "2"), Judgement(1, "trusted")),
        )
        assert await found("cafe") == ["room-10", "room-1"]
        await pages.send(reading(co2, 1.0, "room-2", Place("Café", "2")))
        assert await found("floor 2 co2") == ["room-2", "room-10"]
        assert (await found("stuck"), await found("trusted")) == (["room-10"], ["room-1"])
        for table, key in ((readings, "series_id"), (series, "id")):
            await pages.write(
                lambda held, t=table, k=key: held.execute(t.delete().where(t.c[k] == 3))
            )
        await pages.send(reading(co2, 1.0, "room-3", Place("Café", "3")))
        assert await found("floor 2") == ["room-10"] and await found("floor 3") == ["room-3"]


async def test_an_alert_says_what_to_do_and_how_exact_its_times_are(tmp_path):
    midnight = NINE - 9 * 3600
    async with dashboard(tmp_path) as pages:
        await pages.write(lambda held: held.execute(node_rows.update().values(policy="2124")))
        await pages.alert("daily", time=midnight, time_end=midnight + DAY, origin={"room": "413"})
        await pages.alert("released", time=midnight + 2 * DAY)
        await pages.alert("hidden", kind="silent")
        await pages.alert("exact", time=NINE + 5, kind="rule", rule="stuffy")
        text = await pages.text("/alerts")
        for words in (
            "between 2026-01-01 00:00 UTC and 2026-01-02 00:00 UTC the policy hides the exact time",
            "between 2026-01-03 00:00 UTC and 2026-01-04 00:00 UTC",
            "by 2026-01-10 09:00:00 UTC",
            "exact 2026-01-01 09:00:05 UTC",
            'alert "stuffy"',
            "Check its battery",
            "sensegate-edge alerts daily",
        ):
            assert words in text
        await pages.alert("daily", "cleared", time=midnight + DAY, time_end=midnight + 2 * DAY)
        (row,) = await pages.csv("/alerts?state=cleared&q=room 413")
        days = [row[key][:10] for key in ("began", "began_by", "ended", "ended_by")]
        assert days == ["2026-01-01", "2026-01-02", "2026-01-02", "2026-01-03"]

        for at in (10, 20):
            await pages.write(alerts.add_own, "offline", {"lab": "Gone."}, "raised", at)
            await pages.write(alerts.clear_own, "offline", ["lab"], "Back.", at + 1)
        rows = await pages.csv("/alerts?state=cleared&q=offline")
        assert [(row["began"][-3:], row["ended"][-3:]) for row in rows] == [
            ("20Z", "21Z"),
            ("10Z", "11Z"),
        ]


async def test_the_fleet_ranks_alerts_and_counts_what_retired_nodes_sent(tmp_path):
    async with dashboard(tmp_path) as pages:
        for name in ("hall-10", "hall-2", "old"):
            await pages.write(nodes.enrol, name, "", NINE)
        await pages.send(release(1.0), release(2.0), node="old")
        await pages.write(nodes.revoke, Nodes(names=["old"]), NINE, True)
        await pages.alert("h")
        connect = pages.operated.cloud.connections.register
        with connect("lab", Hello()), connect("hall-2", Hello()), connect("hall-10", Hello()):
            rows = [(row["name"], row["state"]) for row in await pages.csv("/?q=")]
        assert rows == [("lab", "alerting"), ("hall-2", "healthy"), ("hall-10", "healthy")]
        assert "2 Readings received" in await pages.text("/")
        assert "old retired" in await pages.text("/?state=retired")
        assert "revoked" not in await pages.text("/node?name=old")


async def test_last_seen_leaves_out_the_wait_for_a_dead_connection(tmp_path, monkeypatch):
    assert gateway_service._last_known_alive(990, 1000) == 1000
    assert gateway_service._last_known_alive(0, 1000) == 880
    monkeypatch.setattr(gateway_service, "_last_known_alive", lambda _, ended: ended - 7200)
    async with dashboard(tmp_path) as pages:
        async with cloud_output(await pages.operated.enrolled("hall")) as output:
            await output.write(Batch("readings", 0, [release(1.0)]))
        async with asyncio.timeout(60):
            while "2 h ago Last seen" not in await pages.text("/node?name=hall"):
                await asyncio.sleep(0.02)


async def test_an_idle_gateway_that_stops_was_last_seen_as_it_stopped(tmp_path, monkeypatch):
    last_messages = []
    monkeypatch.setattr(
        gateway_service, "_last_known_alive", lambda at, _: last_messages.append(at)
    )
    async with operated_cloud(tmp_path) as operated:
        async with cloud_output(await operated.enrolled("hall")) as output:
            await output.write(Batch("readings", 0, [release(1.0)]))
            await asyncio.sleep(0.2)  # for the queries that follow a new connection
            stopped = time.time()
        await until(lambda: last_messages)
    assert last_messages[0] >= stopped


async def test_a_model_shows_what_became_of_it(tmp_path):
    def train(connection):
        run = runs.create(connection, StartRunRequest(task="sensor-trust", rounds=1), NINE)
        best = Round(before={"false_alarms": 3, "misses": 9}, after={"false_alarms": 7})
        models.add(connection, "sensor-trust", run, AdoptStep(), best)
        runs.end(connection, run, "finished")

    async with dashboard(tmp_path) as pages:
        await pages.write(train)
        assert "Version 1 rejected" in await pages.text("/training")
        assert "false alarms 3 → 7, misses 9 → 0" in await pages.text("/training")
        by_hand = StartRolloutRequest(subject="sensor-trust", value="1")
        rollout = await pages.write(rollouts.start, by_hand, [], NINE)
        assert "Version 1 in use" in await pages.text("/training")
        await pages.write(rollouts.change_state, rollout.id, rollouts.ROLLED_BACK)
        assert "Version 1 rolled back" in await pages.text("/training")
