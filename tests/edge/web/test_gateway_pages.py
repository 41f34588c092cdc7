"""The gateway's pages, metrics and health checks, served by a real agent."""

import json
import math
import random
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import aiohttp
import pytest
from playwright.async_api import expect

from sensegate_common.errors import UserError
from support.broker import Mosquitto
from support.commands import edge, json_lines, running_agent
from support.pages import MARKUP, browser_page, chart_data, checked_metrics, look_at, refreshed
from support.privacy import T0, configured, output
from support.waiting import free_port, is_listening, wait_for

TOKEN = "0123456789abcdef"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@contextmanager
def gateway(folder, web='listen = "127.0.0.1:0"', outputs=""):
    """Gives the address of its input."""
    listen = f"127.0.0.1:{free_port()}"
    source = f'[[input]]\ntype = "http"\nlisten = "{listen}"\ntoken = "{TOKEN}"\n'
    place = '[[place]]\ntopic = "secret-wing/#"\nroom = "room-77"\n'
    configured(folder, f"{source}{place}{output('4444')}{outputs}\n[web]\n{web}")
    with running_agent(folder / "sensegate.toml"):
        yield f"http://{listen}/secret-wing/a"


def address_of(folder, what):
    log = folder / "sensegate.log"
    return wait_for(lambda: re.search(rf"{what} is at (http://[\d.:]+)", log.read_text()))[1]


async def fetch(url, headers=None, message=None):
    method = "POST" if message else "GET"
    async with aiohttp.request(method, url, headers=headers, json=message) as reply:
        return reply.status, await reply.text()


@pytest.mark.slow
async def test_an_open_page_follows_the_sensors_until_the_agent_stops(tmp_path):
    async with browser_page() as page:
        with gateway(tmp_path, outputs=output("2134", path="floors.jsonl")) as intake:
            url = address_of(tmp_path, "the page")
            assert "No readings" in await look_at(page, url, "gateway-empty")
            await page.focus("input[type=search]")
            message = {"device": MARKUP, "temperature": 21.5, "<b>zq</b>": "long " * 40}
            await fetch(intake, BEARER, message)
            text = await refreshed(page)
            assert "21.5 degC" in text and "2 streams from 1 device" in text and "…" in text

            many = [{"device": f"lab-{n}", "temperature": 20 + n / 500} for n in range(2100)]
            await fetch(intake, BEARER, message | {"temperature": -999.0})
            await fetch(intake, BEARER, many)
            async with aiohttp.request("POST", intake, headers=BEARER, data="{" + MARKUP):
                pass
            assert "1 to 50 of 2,102" in await look_at(page, url, "gateway-readings")
            await expect(page.locator("tbody tr").first).to_contain_text("untrusted")
            await page.get_by_role("link", name=MARKUP).first.click()
            await expect(page.locator("h1")).to_have_text(f"{MARKUP}: temperature")
            for path, words in (
                ("fields?q=zq", "<b>zq"),
                ("set-aside", MARKUP),
                ("outputs", "1 of 5"),
                ("alerts", "1 stream has an untrusted reading"),
            ):
                name = f"gateway-{path.partition('?')[0]}"
                assert words in await look_at(page, f"{url}/{path}", name)
            assert (await page.goto(f"{url}/nothing")).status == 404
            await page.get_by_role("link", name="See all readings").click()
            await page.fill("input[type=search]", "LAB-777")
            await page.keyboard.press("Enter")
            await expect(page.locator("tbody tr")).to_have_count(1)
            await page.locator("tbody a").focus()
        assert "The agent does not answer" in await refreshed(page)
        await expect(page.locator("#live")).to_have_css("filter", "grayscale(1)")


def write_week_of_rooms(path, end=T0):
    """Five simulated rooms, with a day missing. Room 413's sensor drifts on the last two days."""
    rng, lines = random.Random(3), []
    for step in range(-9 * 144, 0):
        if -5 * 144 < step < -4 * 144:
            continue
        shared = 21.5 + 1.4 * math.sin(step * math.tau / 144) + 0.5 * math.sin(step / 61)
        for room in range(411, 416):
            drift = max(step + 220, 0) / 32 if room == 413 else 0
            value = round(shared + (room - 413) * 0.35 + drift + rng.gauss(0, 0.05), 2)
            humidity = round(45 - (shared - 21.5) * 2 + rng.gauss(0, 0.3), 1)
            fields = {"device": f"wall-{room}", "temperature_c": value, "humidity": humidity}
            topic = f"site/Annex/4/{room}/climate"
            lines.append({"topic": topic, "payload": json.dumps(fields), "time": end + 600 * step})
    path.write_text("\n".join(map(json.dumps, lines)))


@pytest.mark.slow
async def test_an_alert_leads_to_the_page_of_its_distrusted_sensor(tmp_path):
    places = '[[place]]\ntopic = "site/{building}/{floor}/{room}/#"\n'
    configured(tmp_path, places + output("4444"))
    write_week_of_rooms(tmp_path / "week.jsonl")
    config = ("--config", tmp_path / "sensegate.toml")
    edge("replay", tmp_path / "week.jsonl", *config)
    (alert,) = json.loads(edge("alerts", "--json", *config).stdout)
    with gateway(tmp_path, outputs=places):
        url = address_of(tmp_path, "the page")
        async with browser_page(timezone_id="Asia/Kolkata", has_touch=True) as page:
            text = await look_at(page, f"{url}/alerts?q={alert['handle']}", "gateway-alert")
            assert "Annex, floor 4, room 413" in text and "recalibrate or replace it" in text
            await page.get_by_role("link", name="wall-413").click()
            await page.get_by_role("link", name="Week").click()
            text = await look_at(page, f"{page.url}&whole=1", "gateway-sensor")
            assert alert["handle"] in text and "Why it was distrusted" in text
            assert "wall-412" in text and "UTC" not in text
            lines = (await chart_data(page))["lines"]
            styles = {one["style"] for one in lines}
            assert styles == {
                "value",
                "untrusted",
                "expected",
                "neighbour",
            }
            assert [len(one["runs"]) for one in lines if one["style"] == "value"] == [2]
            await page.locator(".chart").tap()
            await expect(page.locator(".tooltip")).to_contain_text("degC")
            await page.get_by_role("link", name="All", exact=True).click()
            async with page.expect_download() as download:
                await page.get_by_role("link", name="Download CSV").click()
            rows = (await (await download.value).path()).read_text().splitlines()
            assert len(rows) == 1 + 8 * 144 + 1 and ",untrusted," in rows[-1]
            await page.get_by_role("link", name="wall-412").click()
            await expect(page.locator("h1")).to_have_text("wall-412: temperature")
            await expect(page.get_by_role("heading", name="Neighbours")).to_be_visible()


@pytest.mark.slow
async def test_an_unreachable_broker_shows_until_it_is_back(tmp_path):
    broker = Mosquitto(tmp_path / "broker")
    source = f'[[input]]\ntype = "mqtt"\nurl = "{broker.url}"\ntopics = ["a/#"]\n'
    with gateway(tmp_path, outputs=source):
        url, log = address_of(tmp_path, "the page"), tmp_path / "sensegate.log"
        wait_for(lambda: "Trying again" in log.read_text())
        advice = "An input fails. See: sensegate-edge status\n"
        assert await fetch(f"{url}/readyz") == (503, advice)
        for path in ("", "alerts", "outputs"):
            assert f"input {broker.url}" in (await fetch(f"{url}/{path}"))[1]
        with broker:
            wait_for(lambda: "working again" in log.read_text())
            assert await fetch(f"{url}/readyz") == (200, "ok\n")
            assert "Failing" not in (await fetch(url))[1]


async def test_metrics_name_no_sensor_and_leave_loopback_only_with_a_token(tmp_path, monkeypatch):
    monkeypatch.setenv("SENSEGATE_LOG", "json")
    web = f'listen = "127.0.0.1:0"\nmetrics_listen = "127.0.0.1:0"\nmetrics_token = "{TOKEN}"'
    away = f'[[output]]\ntype = "http"\nurl = "http://127.0.0.1:{free_port()}"\nprivacy = "4444"'
    with gateway(tmp_path, web, away) as intake:
        local, remote = (address_of(tmp_path, what) for what in ("the page", "the metrics port"))
        assert await fetch(f"{local}/readyz") == (200, "ok\n")
        await fetch(intake, BEARER, {"device": "lab-7", "temperature": 21.5, "humidity": 40})
        wait_for(lambda: "Trying again" in (tmp_path / "sensegate.log").read_text())
        assert (await fetch(f"{local}/readyz"))[0] == 503

        _, page = await fetch(local)
        assert "21.5 degC" in page and "room room-77" in page
        _, page = await fetch(f"{local}/outputs")
        assert "Failing:</b> output http" in page and "<b>2</b>Waiting" in page

        _, text = await fetch(f"{remote}/metrics", BEARER)
        metrics = checked_metrics(text)
        assert metrics["sensegate_edge_readings_total",] == 2
        assert metrics["sensegate_edge_output_backlog", "http"] == 1
        assert [metrics["sensegate_edge_output_up", name] for name in ("file", "http")] == [1, 0]
        assert not re.search("lab-7|room-77|secret-wing|temperature", text)

        assert await fetch(f"{remote}/healthz") == (200, "ok\n")
        assert (await fetch(f"{remote}/metrics"))[0] == 401
        assert (await fetch(f"{remote}/metrics", {"Authorization": "Bearer é"}))[0] == 401
        assert (await fetch(f"{remote}/", BEARER))[0] == 404
        assert (await fetch(f"{local}/metrics", {"Host": "localhost:9"}))[0] == 200
        for host in ("example.org", "127.0.0.1.example.org", "["):
            for path in ("/", "/metrics"):
                assert (await fetch(local + path, {"Host": host}))[0] in (400, 403)
    entries = json_lines((tmp_path / "sensegate.log").read_text())
    assert {entry["level"] for entry in entries} == {"info", "warning"}
    assert TOKEN not in json.dumps(entries)


async def test_readings_flow_while_the_port_is_taken_and_a_reload_closes_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with gateway(tmp_path, f'listen = "127.0.0.1:{port}"') as intake:
            assert (await fetch(intake, BEARER, {"temperature": 21.5}))[0] < 300
            taken.close()
            assert wait_for(lambda: is_listening(port))
            config = tmp_path / "sensegate.toml"
            config.write_text(config.read_text().partition("[web]")[0])
            edge("reload", "--config", config)
            assert wait_for(lambda: not is_listening(port))


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ('listen = "0.0.0.0:7081"', "must be on loopback"),
        ('listen = "7081"', "not HOST:PORT"),
        ('metrics_listen = "0.0.0.0:7082"', "needs a metrics_token"),
        ('lisen = "127.0.0.1:7081"', "Did you mean 'listen'"),
    ],
)
def test_a_wrong_web_table_is_explained(tmp_path, line, advice):
    with pytest.raises(UserError, match=advice):
        configured(tmp_path, f"[web]\n{line}")


def test_an_agent_without_the_table_loads_no_web_code():
    code = "import sys, sensegate_edge.cli.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "sensegate_edge.runtime.lifecycle" in loaded
    assert not re.search(r"aiohttp|jinja2|prometheus|edge\.web\.(?!supervisor)", loaded)
