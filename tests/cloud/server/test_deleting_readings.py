import asyncio

import grpc
import pytest
from click.testing import CliRunner
from sqlalchemy import select

from sensegate_cloud.cli.main import sensegate
from sensegate_cloud.store import deletions, schema
from sensegate_edge.pipeline.delivery.output import Batch
from sensegate_proto.v1 import operator_pb2 as api
from support.cloud import NINE, cloud_output, operated_cloud, release

RELEASES = [release(n, f"lab-{n % 2}", NINE + 60 * n) for n in range(10)]


async def operate(fleet, line, answer=None):
    words = ["readings", "delete", *line.split(), "--state-dir", str(fleet.folder / "cloud")]
    return await asyncio.to_thread(CliRunner().invoke, sensegate, words, answer)


async def send(state_dir, stream, releases=RELEASES):
    async with cloud_output(state_dir) as output:
        assert not await output.write(Batch(stream, 0, releases))


async def values(fleet, node):
    return sorted(one["value"] for one in await fleet.readings(node=node))


async def test_what_is_deleted_is_audited_and_stays_deleted(tmp_path, either_store, monkeypatch):
    monkeypatch.setattr(deletions, "MAX_ROWS_PER_DELETE", 2)
    async with operated_cloud(tmp_path) as fleet:
        north, south = await fleet.enrolled("north"), await fleet.enrolled("south")
        await send(north, "n")
        await send(south, "s")

        declined = await operate(fleet, "--node north --device lab-1", "n\n")
        assert "Delete 5 readings of 1 node for good?" in declined.stderr
        assert (await operate(fleet, "--yes")).exit_code == 2
        with pytest.raises(grpc.RpcError, match="Say which"):
            await fleet.operator.DeleteReadings(api.DeleteReadingsRequest())
        assert len(await fleet.readings()) == 20

        done = await operate(fleet, "--node north --device lab-1", "y\n")
        assert "Deleted 5 readings" in done.stderr
        await operate(fleet, "--since 2026-01-01T09:02 --until 2026-01-01T09:05 --yes")
        assert await values(fleet, "north") == [0, 6, 8]
        assert await values(fleet, "south") == [0, 1, 5, 6, 7, 8, 9]

        await send(north, "n")  # under the same numbers
        await send(north, "restored", RELEASES[1:6])  # and under new ones
        assert await values(fleet, "north") == [0, 6, 8]
        names = select(schema.series.c.device).where(schema.series.c.node == "north")
        assert await fleet.cloud.database.read(lambda c: c.scalars(names).all()) == ["lab-0"]
        await send(north, "later", [release(11, "lab-1", NINE + 660)])
        assert await values(fleet, "north") == [0, 6, 8, 11]

        await operate(fleet, "--node north --accept-again --yes")
        await send(north, "corrected")
        await send(south, "corrected", RELEASES[2:5])
        assert await values(fleet, "north") == list(range(10))
        assert await values(fleet, "south") == [0, 1, 5, 6, 7, 8, 9]

        audit = [one async for one in fleet.operator.ListAudit(api.ListAuditRequest(limit=50))]
        lines = [f"{one.action} {one.request} {one.outcome}" for one in audit]
        assert 'DeleteReadings matching { node: "north" device: "lab-1" } done' in lines
        assert "ReadingsDeleted readings: 5 nodes: 1 done" in lines
