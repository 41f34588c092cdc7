"""Limits, refusals, group commit, retention, backup and restore."""

import asyncio
import time

import grpc
import pytest
from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError

from sensegate_cloud.server import rate_limits
from sensegate_cloud.server.backups import back_up, restore
from sensegate_cloud.server.group_commit import GroupCommitter
from sensegate_cloud.store import alerts, ingest, retention, schema
from sensegate_cloud.store.batches import parse_batch
from sensegate_common.errors import UserError
from sensegate_edge.pipeline.delivery.output import Batch
from sensegate_edge.uplink.batch_encoding import pack
from sensegate_edge.uplink.enrolment import enrol
from sensegate_edge.uplink.identity import load_identity
from sensegate_edge.uplink.renewal import renew
from sensegate_proto.deflation import deflated
from sensegate_proto.v1.gateway_pb2 import AlertBatch, GatewayMessage, ProveRequest
from sensegate_proto.v1.gateway_pb2_grpc import GatewayStub
from support.cloud import cloud_output, operated_cloud, release

DAY = 86400


@pytest.fixture
async def fleet(tmp_path, either_store):
    async with operated_cloud(tmp_path) as fleet:
        yield fleet


def parsed(node, value, now, stream="s", device="lab-7"):
    return parse_batch(node, next(pack(stream, value, [release(value, device)])), now)


async def values(fleet, **filters):
    return [reading["value"] for reading in await fleet.readings(**filters)]


async def test_what_the_cloud_never_takes_is_set_aside_and_the_rest_goes_on(fleet):
    odd = "a\0\ufdd00b"
    releases = [
        release(0),
        release(1, "x" * 3000),
        release(2, odd),
        release("x" * 2**23),
        release(4),
    ]
    async with cloud_output(await fleet.enrolled("hall")) as output:
        aside = [refusal.reason for refusal in await output.write(Batch("s", 0, releases))]
    assert await values(fleet) == [0, 2, 4]
    assert [reading["device"] for reading in await fleet.readings(device=odd)] == [odd]
    assert len(aside) == 2 and "device is longer" in aside[0] and "larger than" in aside[1]


async def test_a_fast_node_waits_and_holds_up_no_other(fleet, monkeypatch):
    monkeypatch.setitem(rate_limits.RATES, "readings", rate_limits.Rate(0.001, 2))
    hall, annex = await fleet.enrolled("hall"), await fleet.enrolled("annex")
    async with cloud_output(hall) as fast, cloud_output(annex) as calm:
        await fast.write(Batch("s", 0, [release(1)] * 3))
        waiting = asyncio.create_task(fast.write(Batch("s", 3, [release(2)])))
        for number in range(2):
            await calm.write(Batch("s", number, [release(3)]))
        assert not waiting.done()
        waiting.cancel()
    assert await values(fleet) == [1, 1, 1, 3, 3]


async def test_a_slowed_node_loses_nothing(fleet, monkeypatch):
    monkeypatch.setitem(rate_limits.RATES, "readings", rate_limits.Rate(50, 1))
    async with cloud_output(await fleet.enrolled("hall")) as output:
        for number in range(9):
            await output.write(Batch("s", number, [release(number)]))
    assert await values(fleet) == list(range(9))


async def test_size_is_counted_after_decompression_and_calls_are_limited(fleet, monkeypatch):
    monkeypatch.setitem(rate_limits.RATES, "calls", rate_limits.Rate(0.001, 3.5))
    huge = GatewayMessage(batch={"values": [bytes(33 * 2**20)]})
    async with load_identity(await fleet.enrolled("hall")).aio_channel() as channel:
        stub = GatewayStub(channel)
        call = stub.Connect(iter([huge]), compression=grpc.Compression.Gzip)
        assert await call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        codes = [(await stub.Prove(ProveRequest()).code()).name for _ in range(6)]
    assert (codes[0], codes[-1]) == ("OK", "RESOURCE_EXHAUSTED")


@pytest.mark.parametrize("fault", ["too long", "cut short", "garbled"])
async def test_a_deflated_message_is_checked(fleet, fault):
    size = 33 * 2**20 if fault == "too long" else 1000
    sent = deflated(GatewayMessage(batch={"values": [bytes(size)]}))
    sent.deflated = {"cut short": sent.deflated[:-2], "garbled": b"\xff"}.get(fault, sent.deflated)
    async with load_identity(await fleet.enrolled("hall")).aio_channel() as channel:
        call = GatewayStub(channel).Connect(iter([GatewayMessage(hello={}), sent]))
        with pytest.raises(grpc.RpcError, match="compressed message cannot be read"):
            _ = [message async for message in call]


async def test_a_batch_that_fails_does_not_fail_its_group(fleet):
    await fleet.enrolled("hall")
    committer = GroupCommitter(fleet.cloud.database)
    batches = [parsed(node, n, 0) for node, n in (("hall", 0), ("hall", 0), ("x", 1), ("hall", 2))]
    storing = asyncio.gather(*map(committer.store, batches), return_exceptions=True)
    running = asyncio.create_task(committer.run())
    assert [isinstance(one, IntegrityError) for one in await storing] == [False, False, True, False]
    running.cancel()
    assert await values(fleet) == [0, 2]


async def test_batches_wait_their_turn_to_be_parsed():
    committer, entered, leave = GroupCommitter(None), [], asyncio.Event()

    async def enter(rows):
        async with committer.reserve_rows(rows):
            entered.append(rows)
            await leave.wait()

    entering = asyncio.gather(*map(enter, (10, 20, 200_000, 30)))
    await asyncio.sleep(0)
    assert entered == [10, 20]
    leave.set()
    await entering
    assert entered == [10, 20, 200_000, 30]


async def test_retention_deletes_by_arrival_and_only_when_asked(fleet, monkeypatch):
    monkeypatch.setattr(retention.deletions, "MAX_ROWS_PER_DELETE", 7)
    await fleet.enrolled("hall")
    database, now = fleet.cloud.database, time.time()
    then = now - 500 * DAY
    words = [("open", "raised"), ("shut", "raised"), ("shut", "cleared")]
    told = AlertBatch(stream="a", alerts=[{"handle": h, "state": s} for h, s in words])
    old = [parsed("hall", n, then, f"s{n}", "gone") for n in range(120)]
    await database.write(ingest.store, [*old, parse_batch("hall", told, then)], then)
    await database.write(ingest.store, [parsed("hall", 999, now)], now)

    def count(connection, table):
        return connection.scalar(select(func.count()).select_from(table))

    await retention.prune(database, None, now)
    assert (len(await values(fleet)), await database.read(count, schema.streams)) == (121, 100)
    await retention.prune(database, 30, now)
    await database.write(ingest.store, [parsed("hall", 999, now)], now)
    assert (await values(fleet), await database.read(count, schema.series)) == ([999], 1)
    assert [row["handle"] for row in await database.read(alerts.list_newest, True, 9)] == ["open"]


async def test_a_gateway_carries_on_with_a_cloud_restored_from_an_older_backup(tmp_path):
    file, new = tmp_path / "cloud.backup", tmp_path / "new"
    async with operated_cloud(tmp_path, database_url=None) as fleet:
        hall, token = await fleet.enrolled("hall"), await fleet.token()
        async with cloud_output(hall) as output:
            await output.write(Batch("s", 0, [release(0)]))
            back_up(tmp_path / "cloud", file)
            await output.write(Batch("s", 1, [release(1)]))
        await renew(hall)
    with pytest.raises(UserError, match="holds a cloud"):
        restore(file, tmp_path / "cloud")
    (tmp_path / "cut").write_bytes(file.read_bytes()[:20_000])
    with pytest.raises(UserError, match="whole file"):
        restore(tmp_path / "cut", new / "cloud")
    restore(file, new / "cloud")
    for path in (file, new / "cloud" / "cloud.db", new / "cloud" / "authority.pem"):
        assert path.stat().st_mode & 0o077 == 0
    restored = operated_cloud(new, fleet.cloud.listen, database_url=None)
    async with restored as fleet, cloud_output(hall) as output:
        await output.write(Batch("s", 2, [release(2)]))
        assert await values(fleet) == [0, 2]
        with pytest.raises(UserError, match="revoked"):
            await asyncio.to_thread(enrol, tmp_path / "late", token)
