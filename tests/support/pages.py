"""Checks web pages in a real Chromium, and metrics with Prometheus's promtool."""

import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

from playwright.async_api import async_playwright
from prometheus_client.parser import text_string_to_metric_families

from support.needs import need

MARKUP = """<img src=x onerror="alert(1)"></td><script>alert('&amp;')</script>"""
DESKTOP, PHONE = {"width": 1200, "height": 760}, {"width": 320, "height": 740}
_OFF_THE_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
_OVERLAPPING_LABELS = """[...document.querySelectorAll("text.x")].filter((label, at, all) =>
    all[at - 1]?.parentNode === label.parentNode
    && all[at - 1].getBoundingClientRect().right > label.getBoundingClientRect().left
).map((label) => label.textContent)"""


@asynccontextmanager
async def browser_page(**context_options):
    """Fails if a page breaks its security policy, has a script error, or asks another host."""
    need(chromium := shutil.which("chromium"), "needs chromium")
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=_OFF_THE_NETWORK)
        page = await browser.new_page(viewport=DESKTOP, **context_options)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent))
        yield page
        await browser.close()
    assert faults == []


async def look_at(page, url, name):
    """The page's text, if it fits a phone. SENSEGATE_SCREENSHOTS names a folder for pictures."""
    assert (await page.goto(url)).ok
    for screen, size in (("phone", PHONE), ("desktop", DESKTOP)):
        await page.set_viewport_size(size)
        await page.evaluate(_TWO_FRAMES)  # charts are drawn again for the new width
        if folder := os.environ.get("SENSEGATE_SCREENSHOTS"):
            for scheme in ("dark", "light"):
                await page.emulate_media(color_scheme=scheme)
                await page.screenshot(path=Path(folder) / f"{name}-{screen}-{scheme}.png")
        assert await page.evaluate("document.documentElement.scrollWidth") <= size["width"], url
        assert await page.evaluate(_OVERLAPPING_LABELS) == [], url
    assert await page.locator("main img, main script").count() == 0
    return await page.inner_text("main")


async def refreshed(page):
    """Refresh an open page now, as its timer would, and return its text."""
    await page.evaluate("import('/static/live.js').then((live) => live.refresh())")
    return await page.inner_text("main")


async def chart_data(page):
    """What the page's first chart is drawn from."""
    return json.loads(await page.locator(".chart").first.get_attribute("data-chart"))


def checked_metrics(text):
    """Each sample's value by its name and label values, once promtool has passed them."""
    need(shutil.which("promtool"), "needs promtool")
    done = subprocess.run(
        ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
