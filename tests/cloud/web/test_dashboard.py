"""The dashboard's pages in a real browser."""

import asyncio
import re
from contextlib import ExitStack

import pytest
from playwright.async_api import expect

from sensegate_cloud.server import AUTHORITY_FILE
from sensegate_cloud.server.authority import Authority
from sensegate_cloud.store import runs
from sensegate_edge.core.alerts import ReleasedAlert
from sensegate_edge.core.readings import Place
from sensegate_edge.pipeline.delivery.output import Batch
from sensegate_proto.v1.gateway_pb2 import Hello
from sensegate_proto.v1.runs_pb2 import StartRunRequest
from support import big_fleet
from support.cloud import NINE, cloud_output, operated_cloud, release, until
from support.commands import cloud
from support.pages import MARKUP, browser_page, chart_data, look_at, refreshed
from support.tls_proxy import tls_proxy

# The number of time ticks where two fit, for spans from a minute to ten years.
_TICKS_ON_A_PHONE = """import("/static/times.js").then(({ timeTicks }) => Array.from(
    { length: 160 }, (_, n) => timeTicks(1.7e9 + 999 * n, 1.7e9 + 999 * n + 60 * 1.1 ** n, 2).length
))"""
EMPTY = {
    "": "No gateways yet",
    "alerts": "No open alerts",
    "readings": "No readings yet",
    "training": "No training yet",
    "policies": "No gateways yet",
}


async def login_link(operated, url):
    command = ("dashboard", "--state-dir", operated.folder / "cloud", "--url", url)
    return (await asyncio.to_thread(cloud, *command)).stdout.strip()


async def log_in(page, operated):
    url = f"http://{operated.cloud.web}"
    await page.goto(await login_link(operated, url), wait_until="commit")
    await page.wait_for_url(url + "/")
    return url


@pytest.mark.slow
async def test_a_new_cloud_then_markup_from_a_gateway_then_logging_out(tmp_path):
    async with operated_cloud(tmp_path) as operated, browser_page() as page:
        assert "Log in" in await look_at(page, f"http://{operated.cloud.web}", "login")
        url = await log_in(page, operated)
        for path, words in EMPTY.items():
            assert words in await look_at(page, f"{url}/{path}", f"empty-{path or 'fleet'}")

        place = Place(MARKUP, MARKUP, MARKUP)
        alert = ReleasedAlert(
            NINE, "untrusted", "raised", "ab12", MARKUP, place, "co2", None, MARKUP
        )
        values = [400.0, 410, True, None, MARKUP]
        async with cloud_output(await operated.enrolled("lab")) as output:
            sent = [release(value, MARKUP, NINE + at) for at, value in enumerate(values)]
            await output.write(Batch("readings", 0, sent))
            await output.alert(Batch("alerts", 0, [alert]))
            assert "alerting" in await look_at(page, url, "markup-fleet")
        for path in ("alerts", "readings", "node?name=lab", "series?id=1"):
            assert MARKUP in await look_at(page, f"{url}/{path}", f"markup-{path.split('?')[0]}")
        await page.goto(f"{url}/readings")
        await page.fill("[name=q]", MARKUP)
        await page.click("text=Search")
        await page.wait_for_url("**?q=*")
        await expect(page.locator("[name=q]")).to_have_value(MARKUP)
        await expect(page.locator(".card")).to_have_count(1)

        await page.click("text=Log out")
        await page.wait_for_url("**/login")
        assert "Log in" in await look_at(page, url, "login")


@pytest.mark.slow
async def test_a_thousand_nodes_are_paged_and_searched(tmp_path):
    async with operated_cloud(tmp_path) as operated, browser_page() as page:
        await operated.cloud.database.write(big_fleet.fill)
        url, rows = await log_in(page, operated), page.locator("tbody tr")
        with ExitStack() as connected:
            for name in big_fleet.NAMES[3:]:
                connected.enter_context(operated.cloud.connections.register(name, Hello()))
            assert "924\nHealthy" in await look_at(page, url, "full-fleet")
            await expect(rows).to_have_count(50)
            await expect(rows.first).to_contain_text("releases nothing")
            await page.click("text=Offline")
            await expect(rows).to_have_count(3)
            assert "Next" not in await look_at(page, f"{url}/?page=20", "last-page")
            await expect(rows).to_have_count(50)
            await page.goto(f"{url}/?q=SITE-077")
            await expect(rows).to_have_count(10)
            await page.goto(f"{url}/?q=site-077 region=north")
            await expect(rows).to_have_count(3)
            assert "degC" in await look_at(page, f"{url}/node?name=site-0999", "full-node")

        await look_at(page, f"{url}/alerts", "full-alerts")
        await page.click("text=Next")
        await expect(rows).to_have_count(22)
        assert "floors, no names, hourly" in await look_at(page, f"{url}/policies", "full-policies")
        tighten = ("policy", "set", "2124", "site-0001", "--state-dir", tmp_path / "cloud")
        await asyncio.to_thread(cloud, *tighten)
        await page.reload()
        await expect(rows.first).to_contain_text("2124 is not applied: it is offline")
        await look_at(page, f"{url}/readings", "full-readings")
        await expect(page.locator(".chart")).to_have_count(12)
        await look_at(page, f"{url}/series?id=1", "full-series")
        await page.click("text=Older")
        await expect(page.locator(".pager")).to_contain_text("51 to 100")
        assert "40 of 40" in await look_at(page, f"{url}/training", "full-training")
        await expect(rows.last.locator("a")).to_have_count(10)
        for path in ("node?name=none", "series?id=99999", "training?run=7", "?page=x"):
            assert (await page.goto(f"{url}/{path}")).status == 404


@pytest.mark.slow
async def test_a_chart_shows_a_gap_and_local_times_to_a_mouse_a_finger_and_keys(tmp_path):
    hours = [hour for hour in range(20 * 24) if not 8 * 24 <= hour < 10 * 24]
    browser = browser_page(timezone_id="Asia/Kolkata", has_touch=True)
    async with operated_cloud(tmp_path) as operated, browser as page:
        async with cloud_output(await operated.enrolled("lab")) as output:
            sent = [release(12345.678 + hour, time=NINE + 3600 * hour) for hour in hours]
            await output.write(Batch("readings", 0, sent))
        text = await look_at(page, f"{await log_in(page, operated)}/series?id=1", "gap-series")
        assert "2026-01-21 13:30:00\t12,824.678 ppm" in text
        await expect(page.locator("footer")).to_contain_text(re.compile("Kolkata|Calcutta"))
        assert (await page.locator("path.value").get_attribute("d")).count("M") == 2
        assert "3 Jan" in await page.locator("text.x").all_text_contents()

        chart, tooltip = page.locator(".chart"), page.locator(".tooltip")
        await chart.hover(position={"x": 1, "y": 50})
        await expect(tooltip).to_have_text("2026-01-01 14:3012,345.678 ppm trusted")
        await chart.press("ArrowRight")
        await expect(tooltip).to_contain_text("15:3012,346.678 ppm")
        await page.mouse.move(0, 0)
        await chart.tap(position={"x": (await chart.bounding_box())["width"] - 1, "y": 50})
        await expect(tooltip).to_contain_text("12,824.678 ppm")

        await page.click("nav >> text=Day")
        await page.click("text=Earlier")
        await expect(page.locator("tbody tr")).to_have_count(24)
        await expect(page.locator("tbody tr").first).to_contain_text("2026-01-20 13:30")
        assert len((await chart_data(page))["lines"][0]["runs"][0]) == 24
        assert "18:00" in await page.locator("text.x").all_text_contents()
        counts = await page.evaluate(_TICKS_ON_A_PHONE)
        assert min(counts) >= 2 and max(counts) <= 5


@pytest.mark.slow
async def test_an_open_page_follows_a_gateway_on_another_replica(postgres, tmp_path):
    for name in "ab":
        (tmp_path / name / "cloud").mkdir(parents=True)
    Authority.open(tmp_path / "a/cloud" / AUTHORITY_FILE)
    (tmp_path / "b/cloud" / AUTHORITY_FILE).hardlink_to(tmp_path / "a/cloud" / AUTHORITY_FILE)
    shared = {"database_url": postgres.url_for(tmp_path)}
    async with operated_cloud(tmp_path / "b", **shared) as other, browser_page() as page:
        async with operated_cloud(tmp_path / "a", **shared) as shown:
            url, connections = await log_in(page, shown), shown.cloud.connections
            await other.enrolled("hall")
            async with cloud_output(gateway := await other.enrolled("lab")):
                await until(lambda: "lab" in connections)
                await page.clock.install()
                await page.goto(f"{url}/node?name=lab")
                await expect(page.locator("#heading .badge")).to_have_text("healthy")
                await page.focus("text=Cleared alerts")
                await page.evaluate(
                    "getSelection().selectAllChildren(document.querySelector('h1'))"
                )
            await until(lambda: "lab" not in connections)
            await page.clock.run_for(10_000)
            await expect(page.locator("#heading .badge")).to_have_text("offline")
            await expect(page.locator("text=Cleared alerts")).to_be_focused()
            assert await page.evaluate("getSelection().toString()") == "lab"

            await page.goto(url)
            await page.focus("tbody >> text=hall")
            async with cloud_output(other.folder / "hall"):
                await until(lambda: "hall" in connections)
                await refreshed(page)
                await expect(page.locator("tbody a")).to_have_text([gateway.name, "hall"])
                await expect(page.locator("tbody >> text=hall")).to_be_focused()

            plan = StartRunRequest(task="sensor-trust", rounds=3, per_round=1, selector="random")
            await shown.cloud.database.write(_add_run, plan, "finished")
            assert "finished Run 1" in await look_at(page, f"{url}/training", "one-run")
            await shown.cloud.database.write(_add_run, plan, "stopped")
            assert "stopped Run 2" in await refreshed(page)
            await page.focus("text=Run 1")
        assert "The cloud does not answer" in await refreshed(page)


def _add_run(connection, plan, state):
    runs.end(connection, runs.create(connection, plan, NINE), state)


@pytest.mark.slow
async def test_a_double_click_through_a_slow_tls_proxy_opens_the_page_asked_for(tmp_path):
    async with (
        operated_cloud(tmp_path) as operated,
        tls_proxy(f"http://{operated.cloud.web}", tmp_path) as proxy,
        browser_page(ignore_https_errors=True) as page,
    ):
        wanted = f"{proxy.url}/alerts?state=cleared&q=caf%C3%A9"
        await page.goto(wanted)
        await page.fill("[name=code]", link := await login_link(operated, proxy.url))
        button = await page.locator("button").bounding_box()
        # The second click comes once the cloud has used the code, and its reply is still held.
        proxy.hold_next_post()
        await page.mouse.click(button["x"] + 5, button["y"] + 5)
        await until(lambda: proxy.posts == 1)
        await page.mouse.click(button["x"] + 5, button["y"] + 5)
        await until(lambda: page.url == wanted)  # wait_for_url fails at the aborted first POST
        assert proxy.posts == 2
        assert [cookie["secure"] for cookie in await page.context.cookies()] == [True]
        assert (await page.goto(f"{proxy.url}/metrics")).status == 401
        assert (await page.goto(f"{proxy.url}/nowhere")).status == 404
        await expect(page.locator("main")).to_contain_text("There is no page at this address")

        await page.click("text=Log out")
        await page.wait_for_url("**/login")
        await page.goto(link, wait_until="commit")
        await expect(page.locator("[role=alert]")).to_contain_text("has been used")
