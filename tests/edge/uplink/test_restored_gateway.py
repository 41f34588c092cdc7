"""A gateway runs on after its backup and dies. Its replacement then meets the same real cloud."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import pytest

from sensegate_cloud.server import OPERATOR_FILE
from sensegate_common.concurrency import cancel_and_wait
from sensegate_common.errors import UserError
from sensegate_edge.config import load_config
from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.core.readings import Message, Place
from sensegate_edge.runtime.backup import create, restore
from sensegate_edge.runtime.lifecycle import run_agent
from sensegate_edge.store.output_counts import OUTCOMES
from sensegate_edge.uplink import link
from sensegate_edge.uplink.enrolment import change_address, enrol
from sensegate_edge.uplink.identity import load_identity
from sensegate_edge.uplink.renewal import renew
from sensegate_proto.channels import Credentials
from sensegate_proto.v1 import operator_pb2 as api
from sensegate_proto.v1.operator_pb2_grpc import RolloutsStub
from support.cloud import NINE, operated_cloud, until

HOUR, DAY = 3600, 86400


class Site:
    def __init__(self, folder):
        self.folder, self.clock = folder, RecordedClock(NINE)
        self.config = folder / "old" / "edge.toml"
        self.serving = AsyncExitStack()

    async def start_cloud(self):
        await self.serving.aclose()
        self.fleet = await self.serving.enter_async_context(operated_cloud(self.folder))

    @asynccontextmanager
    async def agent(self, output=None):
        if output:
            self.config.write_text(f'[[output]]\ntype = "cloud"\n{output}\n')
        started = asyncio.Future()

        async def feed(agent):
            await until(
                lambda: agent.outputs and (agent.context.state_dir / "control.socket").exists()
            )
            started.set_result(agent)
            await asyncio.Future()

        running = asyncio.create_task(run_agent(load_config(self.config), self.clock, feed))
        await asyncio.wait([started, running], return_when=asyncio.FIRST_COMPLETED)
        self.running = running.result() if running.done() else started.result()
        try:
            yield self.running.pipeline.runners[0]
            counts = self.running.pipeline.runners[0].counts
            assert counts.readings == sum(getattr(counts, outcome) for outcome in OUTCOMES)
        finally:
            await cancel_and_wait([running])

    def accept(self, seconds, room="a", **fields):
        self.clock.advance(NINE + seconds)
        payload = json.dumps({"device_id": room, **fields}).encode()
        self.running.accept(Message(room, payload, NINE + seconds, place=Place("B", "1", room)))

    async def send(self, seconds, room="a", **fields):
        self.accept(seconds, room, **fields)
        await self.running.drain(30)
        await self.running.outputs[0].flush()
        await self.running.commit()

    async def back_up(self):
        config = load_config(self.config)
        await asyncio.to_thread(create.back_up, self.config, config, self.folder / "backup")

    async def restore(self, seconds, stopped=None):
        self.clock.advance(NINE + seconds)
        self.config = self.folder / "new" / "edge.toml"
        arguments = self.folder / "backup", self.config, None, stopped and NINE + stopped
        await asyncio.to_thread(restore.restore_gateway, *arguments)

    async def stored(self, attribute="co2"):
        found = await self.fleet.readings(attribute=attribute)
        return [(one["time"][11:16], one["value"]) for one in found]


@pytest.fixture
async def site(tmp_path, monkeypatch):
    site = Site(tmp_path)
    monkeypatch.setattr(link, "_FIRST_RETRY_SECONDS", 0.02)
    for module in (create, restore):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=site.clock.now))
    await site.start_cloud()
    await asyncio.to_thread(enrol, tmp_path / "old" / "state", await site.fleet.token(), "hall")
    yield site
    await site.serving.aclose()


async def test_new_readings_are_stored_once_with_certificates_that_were_renewed_since(site):
    async with site.agent('privacy = "4444"'):
        await site.send(0, co2=500)
        await site.back_up()
        for value in (501, 502, 503):
            await site.send(value, co2=value)
    renewed = await renew(site.folder / "old" / "state")
    await site.restore(3 * DAY)
    assert load_identity(site.folder / "new" / "state").certificate != renewed.certificate
    async with site.agent() as runner:
        for value in (504, 505):
            await site.send(3 * DAY + value, co2=value)
        assert (runner.counts.delivered, runner.counts.dropped) == (3, 0)
    assert [value for _, value in await site.stored()] == list(range(500, 506))
    assert list(await site.fleet.nodes()) == ["hall"]


@pytest.mark.parametrize("stopped", [None, HOUR + 600])
async def test_no_hour_is_released_twice_and_no_energy_is_counted_twice(site, stopped):
    async def run(minutes):
        for minute in minutes:
            site.accept(minute * 60, co2=500 + minute // 60, energy_kwh=1000 + minute / 10)
        await site.send(minutes[-1] * 60 + 1, humidity=40)

    async with site.agent('privacy = "4434"'):
        await run(range(0, 31, 5))
        await site.back_up()
        await run(range(35, 71, 5))
    await site.restore(3 * HOUR + 60, stopped)
    async with site.agent() as runner:
        await run(range(185, 306, 5))
        assert runner.counts.withheld >= 14  # what the backup had in its open bucket
    assert await site.stored() == [("09:00", 500), ("12:00", 503), ("13:00", 504)]
    used = await site.stored("energy")
    assert len(dict(used)) == len(used)
    # The meter counts 6 kWh an hour. The hours that the old gateway may have released stay out.
    wanted = {"09:00": 5.5, "12:00": 5.5, "13:00": 6} | (
        {"10:00": 6, "11:00": 6} if stopped else {}
    )
    assert dict(used) == pytest.approx(wanted, abs=0.6)


async def test_a_bucket_that_has_not_ended_yet_keeps_its_readings(site):
    async with site.agent('privacy = "4424"'):
        await site.send(0, co2=500)
        await site.back_up()
    await site.restore(5 * HOUR)
    async with site.agent():
        await site.send(5 * HOUR, co2=520)
        await site.send(DAY, co2=530)
    assert await site.stored() == [("00:00", 510)]


@pytest.mark.parametrize(("stopped", "left"), [(None, 0), (2.5 * HOUR, 2)])
async def test_each_bucket_that_may_have_left_is_charged_to_the_privacy_budget(site, stopped, left):
    async with site.agent('privacy = "2134"\nk = 1\nnoise = { epsilon = 1, budget = 4 }'):
        await site.send(600, co2=500)
        await site.back_up()
    await site.restore(4.5 * HOUR, stopped)
    for hours in ((5, 6), (7, 8, 9, 10)):  # a restart charges nothing more
        async with site.agent():
            for hour in hours:
                await site.send(hour * HOUR + 600, co2=500)
    assert len(await site.stored()) == left


async def test_a_policy_that_the_cloud_has_tightened_since_holds_from_the_first_reading(site):
    async with site.agent('privacy = "4444"') as runner:
        await site.send(0, co2=500)
        await site.back_up()
        async with Credentials.load(site.folder / "cloud" / OPERATOR_FILE).aio_channel() as channel:
            request = api.StartRolloutRequest(subject="policy", value="4144")
            await RolloutsStub(channel).StartRollout(request)
        await until(lambda: runner.privacy == "4144")
    await site.restore(DAY)
    async with site.agent():
        await site.send(DAY, co2=501)  # before the link is up
    found = await site.fleet.readings()
    assert [(one["value"], one["device"]) for one in found] == [(500, "a"), (501, None)]


async def test_the_cloud_s_open_alerts_follow_the_restored_gateway(site):
    async def open_alerts():
        await site.send(site.clock.now() - NINE + 2, "hall", co2=500)
        return sorted(one["device"] for one in await site.fleet.alerts())

    async with site.agent('privacy = "4444"'):
        await site.send(0, "cellar", leak=True)
        await site.send(1, "bath", leak=True)
        await site.back_up()
        await site.send(10, "cellar", leak=False)
        await site.send(11, "bath", leak=False)
        await site.send(12, "roof", leak=True)
        assert await open_alerts() == ["roof"]
    await site.restore(DAY)
    async with site.agent():
        await site.send(DAY, "cellar", leak=True)  # again, which must not go unnoticed
        await site.send(DAY + 1, "bath", leak=False)
        assert await open_alerts() == ["cellar"]
        await site.send(DAY + 5, "roof", leak=True)
        assert await open_alerts() == ["cellar", "roof"]


async def test_a_running_gateway_follows_its_cloud_to_another_name_and_port(site):
    state = site.folder / "old" / "state"
    async with site.agent('privacy = "4444"'):
        await site.send(0, co2=500)
        await site.serving.aclose()
        before = load_identity(state)
        with pytest.raises(UserError, match="does not answer"):
            await asyncio.to_thread(
                change_address, state, f"localhost:{site.fleet.cloud.listen.port}"
            )
        assert load_identity(state) == before
        await site.start_cloud()
        await asyncio.to_thread(change_address, state, f"localhost:{site.fleet.cloud.listen.port}")
        await site.send(60, co2=501)
    assert await site.stored() == [("09:00", 500), ("09:01", 501)]
