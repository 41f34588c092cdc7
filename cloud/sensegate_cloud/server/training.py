"""The operator's calls about training runs and models."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from sensegate_cloud.rounds.federation import require_members
from sensegate_cloud.server.callers import Context, require_operator
from sensegate_cloud.server.connections import Connections
from sensegate_cloud.server.dispatcher import Dispatcher
from sensegate_cloud.server.trainer import Trainer
from sensegate_cloud.store import models, runs
from sensegate_cloud.store.database import Database
from sensegate_models.errors import UserError
from sensegate_proto.v1 import runs_pb2 as wire
from sensegate_proto.v1 import runs_pb2_grpc

_MAX_ROUNDS = _MAX_PER_ROUND = 10_000


@asynccontextmanager
async def training_service(
    server: grpc.aio.Server, database: Database, connections: Connections, dispatcher: Dispatcher
) -> AsyncIterator[None]:
    """Enter it before the server starts, and leave it before the database closes."""
    trainer = Trainer(database, connections)
    dispatcher.on_change(trainer.offer)
    runs_pb2_grpc.add_TrainingServiceServicer_to_server(TrainingService(database, trainer), server)
    try:
        for run in await database.read(runs.unfinished):
            trainer.begin(run.id, run.plan, resuming=True)
        yield
    finally:
        await trainer.close()


@asynccontextmanager
async def _operator_call(context: Context) -> AsyncIterator[None]:
    await require_operator(context)
    try:
        yield
    except UserError as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))


class TrainingService(runs_pb2_grpc.TrainingServiceServicer):
    def __init__(self, database: Database, trainer: Trainer) -> None:
        self._database = database
        self._trainer = trainer

    async def StartRun(self, request: wire.StartRunRequest, context: Context) -> wire.Run:
        async with _operator_call(context):
            if not (
                1 <= request.rounds <= _MAX_ROUNDS and 1 <= request.per_round <= _MAX_PER_ROUND
            ):
                raise UserError(f"Use 1 to {_MAX_ROUNDS:,} rounds, and as many nodes a round.")
            await self._trainer.selector(request.selector)
            require_members(self._trainer.transport, request.task)
            if not (await self._trainer.transport_for(request)).members(request.task):
                raise UserError(
                    f"None of the chosen nodes is connected and has joined {request.task}. "
                    "See: sensegate nodes list"
                )
            # A caller who hangs up must not leave a run that is recorded and never begun.
            run = await asyncio.shield(self._launch(request))
            return await self._database.read(runs.get, run)

    async def GetRun(self, request: wire.RunRequest, context: Context) -> wire.Run:
        async with _operator_call(context):
            return await self._database.read(runs.get, request.id)

    async def WatchRun(self, request: wire.RunRequest, context: Context) -> AsyncIterator[wire.Run]:
        async with _operator_call(context):
            run_id, seen = request.id, 0
            while True:
                changed = self._trainer.changed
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
            await asyncio.shield(self._trainer.stop(run.id, run.plan.task))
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
        for version in await self._database.read(models.list_all):
            yield version

    async def _launch(self, request: wire.StartRunRequest) -> int:
        run = await self._database.write(runs.create, request, time.time())
        self._trainer.begin(run, request)
        return run
