"""Starts training runs for operators, carries them out, and reports on them."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from sensegate_cloud.rounds.federation import Federation, Plan, require_members
from sensegate_cloud.rounds.transport import Links, LiveTransport
from sensegate_cloud.selection.registry import open_selector
from sensegate_cloud.selection.selector import Selector
from sensegate_cloud.server.callers import Context, require_operator
from sensegate_cloud.store import runs
from sensegate_cloud.store.database import Database
from sensegate_models.errors import UserError
from sensegate_proto.v1 import runs_pb2 as wire
from sensegate_proto.v1 import runs_pb2_grpc

log = logging.getLogger(__name__)

_MAX_ROUNDS = _MAX_PER_ROUND = 10_000


@asynccontextmanager
async def training_service(
    server: grpc.aio.Server, database: Database, links: Links
) -> AsyncIterator[None]:
    """Enter it before the server starts, and leave it before the database closes."""
    await database.write(runs.fail_unfinished)
    service = TrainingService(database, links)
    runs_pb2_grpc.add_TrainingServiceServicer_to_server(service, server)
    try:
        yield
    finally:
        await service.close()


@asynccontextmanager
async def _operator_call(context: Context) -> AsyncIterator[None]:
    await require_operator(context)
    try:
        yield
    except UserError as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))


class TrainingService(runs_pb2_grpc.TrainingServiceServicer):
    def __init__(self, database: Database, links: Links) -> None:
        self._database = database
        self._transport = LiveTransport(links)
        self._running: dict[int, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()

    async def StartRun(self, request: wire.StartRunRequest, context: Context) -> wire.Run:
        async with _operator_call(context):
            if not (
                1 <= request.rounds <= _MAX_ROUNDS and 1 <= request.per_round <= _MAX_PER_ROUND
            ):
                raise UserError(f"Use 1 to {_MAX_ROUNDS:,} rounds, and as many nodes a round.")
            selector = await asyncio.to_thread(open_selector, request.selector)
            require_members(self._transport, request.task)
            # A caller who hangs up must not leave a run that is recorded and never begun.
            run = await asyncio.shield(self._launch(request, selector))
            return await self._database.read(runs.get, run)

    async def GetRun(self, request: wire.RunRequest, context: Context) -> wire.Run:
        async with _operator_call(context):
            return await self._database.read(runs.get, request.id)

    async def WatchRun(self, request: wire.RunRequest, context: Context) -> AsyncIterator[wire.Run]:
        async with _operator_call(context):
            run_id, seen = request.id, 0
            while True:
                changed = self._changed
                run = await self._database.read(runs.get, run_id, seen)
                run_id, seen = run.id, seen + len(run.rounds)
                yield run
                if run.state != "running":
                    return
                await changed.wait()

    async def StopRun(self, request: wire.RunRequest, context: Context) -> wire.Run:
        async with _operator_call(context):
            run = await self._database.read(runs.get, request.id)
            if run.state != "running":
                raise UserError(f"Run {run.id} has {run.state} already.")
            if task := self._running.get(run.id):
                task.cancel()
            await asyncio.shield(self._end(run.id, "stopped"))
            return await self._database.read(runs.get, run.id)

    async def ListRuns(
        self, request: wire.ListRunsRequest, context: Context
    ) -> AsyncIterator[wire.Run]:
        await require_operator(context)
        for run in await self._database.read(runs.list_all):
            yield run

    async def ListModels(
        self, request: wire.ListModelsRequest, context: Context
    ) -> AsyncIterator[wire.ModelVersion]:
        await require_operator(context)
        for run in await self._database.read(runs.list_all):
            if run.version:
                yield wire.ModelVersion(
                    task=run.plan.task, version=run.version, run=run.id, round=run.rounds[-1]
                )

    async def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    async def _launch(self, request: wire.StartRunRequest, selector: Selector) -> int:
        run = await self._database.write(runs.create, request, time.time())
        plan = Plan(run, request.task, request.rounds, request.per_round, request.seed)
        self._running[run] = asyncio.create_task(self._carry_out(plan, selector))
        self._running[run].add_done_callback(lambda _: self._running.pop(run))
        return run

    async def _carry_out(self, plan: Plan, selector: Selector) -> None:
        federation = Federation(plan, self._transport, time.monotonic, selector)
        try:
            await federation.open()
            for _ in range(plan.rounds):
                result = await federation.play_round()
                await self._database.write(runs.checkpoint, plan.run, result, federation.model())
                self._announce()
            await federation.deliver(await self._database.write(runs.publish, plan.run, plan.task))
        except UserError as error:
            await self._end(plan.run, "failed", str(error))
        except Exception as error:
            log.exception("Run %d failed", plan.run)
            await self._end(plan.run, "failed", f"{error!r}. The cloud's log has the details.")
        else:
            await self._end(plan.run, "finished")

    async def _end(self, run: int, state: str, error: str | None = None) -> None:
        await self._database.write(runs.end, run, state, error)
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
