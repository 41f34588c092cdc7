"""Sends new records to an output as they are appended, without waiting for each answer.

This is the low-latency path, for an output that keeps up with the journal. The live cursor marks
the last record that its recipient has confirmed.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sensegate_common.concurrency import until_one_ends
from sensegate_edge.pipeline.delivery.output import Streaming
from sensegate_edge.pipeline.delivery.sender import Sender
from sensegate_edge.store.cursors import Cursors
from sensegate_edge.store.log import Log, Record

_MAX_FINAL_WAIT_SECONDS = 1
_MAX_RECORDS, _MAX_READINGS = 2500, 20_000  # at once, since they are encoded on the event loop
_CONFIRM_EVERY_SECONDS = 0.1  # at most, so that steady traffic is confirmed in groups


async def stream(
    output: Streaming, log: Log[Record], cursors: Cursors, sender: Sender[Record]
) -> None:
    """Send from the live cursor on, and move it as the answers come.

    Returns when the next record must go in a batch: it has left the log's memory, it failed, or
    too much has come at once.
    """
    live, generation, any_sent = cursors.live, cursors.split.generation, asyncio.Event()
    # For each call of `send`: its receipts, its records, and their releases.
    unconfirmed: list[tuple[list[Any], list[Record], Sequence[Any]]] = []

    async def keep_sending() -> None:
        position, number, weight = live.position, live.number, live.weight
        while not sender.is_interrupted:
            if position == log.head:
                await log.changed()
                continue
            readings, weight = log.weight - weight, log.weight
            records = log.in_memory(position)
            if not 0 < len(records) <= _MAX_RECORDS or readings > _MAX_READINGS:
                return
            try:
                releases = sender.releases_of(position, number, records)
                unconfirmed.append((await output.send(releases), records, releases))
            except OSError:
                raise
            except Exception:
                return  # sending in batches finds the record at fault
            position, number = position + len(records), number + len(releases)
            any_sent.set()

    async def confirm() -> None:
        if not (steps := unconfirmed[:]):
            return
        refusals = await output.confirm([one for sent, _, _ in steps for one in sent])
        del unconfirmed[: len(steps)]
        if cursors.split.generation == generation:  # or else the cursor was moved
            records = [one for _, some, _ in steps for one in some]
            releases = [one for _, _, some in steps for one in some]
            sender.advance(live, records, releases, {r.number: r.reason for r in refusals})

    async def keep_confirming() -> None:
        while await any_sent.wait():
            any_sent.clear()
            await confirm()
            await asyncio.sleep(_CONFIRM_EVERY_SECONDS)

    try:
        await until_one_ends(keep_sending(), keep_confirming())
        await confirm()
    except asyncio.CancelledError:
        with suppress(OSError):  # unconfirmed releases would be sent again after a reload
            async with asyncio.timeout(_MAX_FINAL_WAIT_SECONDS):
                await confirm()
        raise
