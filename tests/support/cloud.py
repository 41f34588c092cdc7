"""A real cloud on the test's own event loop, with gateways and an operator."""

import asyncio
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import orjson

from sensegate_cloud.server import OPERATOR_FILE
from sensegate_cloud.service import Cloud, running_cloud
from sensegate_cloud.store.database import Database
from sensegate_edge.core.readings import Field, Judgement, Place, Released, layout_of
from sensegate_edge.outputs import OutputContext
from sensegate_edge.outputs.cloud import CloudOutputSettings
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.output_counts import OutputCounts
from sensegate_edge.uplink.enrolment import enrol
from sensegate_edge.uplink.startup import open_link
from sensegate_proto.addresses import Address
from sensegate_proto.channels import Credentials
from sensegate_proto.v1 import operator_pb2 as api
from sensegate_proto.v1.operator_pb2_grpc import OperatorStub

ANY_PORT = Address("127.0.0.1", 0)
NINE = 1_767_258_000  # 2026-01-01T09:00:00Z
CO2 = layout_of((Field("co2", None, "ppm", "/co2"),))


def url_for(folder):
    """None means SQLite. The `either_store` fixture replaces this."""


def open_database(folder):
    return Database.open(folder, url_for(folder))


def release(value, device="lab-7", time=NINE, room="413"):
    return Released(
        device, time, Place("SDH", "4", room), CO2, [value], (Judgement(0.98, "trusted"),)
    )


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def cloud_output(state_dir, **tasks):
    """A cloud output and its link, with no pipeline behind them."""
    settings = CloudOutputSettings()
    runner = SimpleNamespace(
        settings=settings,
        privacy=settings.privacy,
        blocked_reason=None,
        tightened=None,
        tighten=lambda _: None,
        counts=OutputCounts(),
        stage=SimpleNamespace(terms=None),
        open_alert_handles=set,
    )
    mappings = SimpleNamespace(follow=lambda _: None)
    alerts = SimpleNamespace(open_alerts=list, open_handles=set)
    pipeline = SimpleNamespace(mappings=mappings, alerts=alerts, tasks=tasks)
    with TemporaryDirectory() as scratch, closing(Journal(Path(scratch))) as journal:
        context = SimpleNamespace(state_dir=state_dir, journal=journal)
        link = open_link(context, runner, pipeline, lambda: None)
        try:
            yield settings.open(OutputContext(None, "cloud", link))
        finally:
            await link.close()


@dataclass
class Operated:
    """A running cloud, with an admin's stub."""

    folder: Path
    cloud: Cloud
    operator: OperatorStub

    async def token(self, name="", lifetime=None):
        request = api.CreateTokenRequest(name=name, lifetime=lifetime or {"seconds": 600})
        return (await self.operator.CreateToken(request)).token

    async def enrolled(self, name):
        """The state folder of a new gateway."""
        await asyncio.to_thread(enrol, self.folder / name, await self.token(), name)
        return self.folder / name

    async def nodes(self):
        return {n.name: n for n in (await self.operator.ListNodes(api.ListNodesRequest())).nodes}

    async def alerts(self, with_cleared=False):
        request = api.ListAlertsRequest(with_cleared=with_cleared, limit=1000)
        return list(map(orjson.loads, (await self.operator.ListAlerts(request)).alerts))

    async def readings(self, **filters):
        pages = self.operator.ListReadings(api.ListReadingsRequest(**filters))
        return [orjson.loads(reading) async for page in pages for reading in page.readings]


@asynccontextmanager
async def operated_cloud(folder, listen=ANY_PORT, **options):
    options.setdefault("database_url", url_for(folder))
    async with (
        running_cloud(folder / "cloud", listen, ANY_PORT, **options) as cloud,
        Credentials.load(folder / "cloud" / OPERATOR_FILE).aio_channel() as channel,
    ):
        yield Operated(folder, cloud, OperatorStub(channel))
