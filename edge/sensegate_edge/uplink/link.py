"""The one stream that a gateway holds to its cloud."""

import asyncio
import logging
import platform
import random
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from time import monotonic
from typing import Protocol

import grpc

from sensegate_edge.jobs import until_one_ends
from sensegate_edge.tasks import Task
from sensegate_proto.channels import Credentials
from sensegate_proto.exchange import Exchange
from sensegate_proto.v1.gateway_pb2 import CloudMessage, Directive, GatewayMessage, Hello, Report
from sensegate_proto.v1.gateway_pb2_grpc import GatewayStub
from sensegate_proto.v1.training_pb2 import TrainingReply, TrainingRequest

log = logging.getLogger(__name__)

CloudExchange = Exchange[GatewayMessage, CloudMessage]

WAIT_SECONDS = 5.0  # for a link that is coming up
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_MAX_ANSWERS = 8
_REPORT_SECONDS = 5


class Governed(Protocol):
    """The gateway, as its link sees it."""

    @property
    def privacy(self) -> str: ...

    def report(self) -> Report: ...

    def follow(self, directive: Directive) -> None: ...


class Link:
    """Starts dialling at once, and dials again whenever the stream ends."""

    def __init__(
        self, credentials: Credentials, gateway: Governed, tasks: Mapping[str, Task]
    ) -> None:
        self._credentials = credentials
        self._version = version("sensegate")
        self._gateway = gateway
        self._tasks = tasks
        self._exchange: CloudExchange = Exchange()
        self._up = asyncio.Event()
        self._trouble = f"No answer yet from the cloud at {credentials.address}"
        self._answers: set[asyncio.Task[None]] = set()
        self._dialling = asyncio.create_task(self._keep_dialling())

    async def deliver(self, message: GatewayMessage, cut_under: str) -> None:
        """Return once the cloud has stored it. Raises ConnectionError."""
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                await self._up.wait()
        if not self._up.is_set():
            raise ConnectionError(self._trouble)
        if cut_under != self._gateway.privacy:
            raise ConnectionError("the policy has changed, so the batch must be cut again")
        await self._exchange.ask(message)

    async def close(self) -> None:
        running = [self._dialling, *self._answers]
        for task in running:
            task.cancel()
        await asyncio.wait(running)

    async def _keep_dialling(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            began, known = monotonic(), self._trouble
            reason = "the stream has ended"
            self._exchange = Exchange()
            try:
                await until_one_ends(self._hold(self._exchange), self._report(self._exchange))
            except grpc.aio.AioRpcError as error:
                reason = error.details() or error.code().name
            finally:
                was_up = self._up.is_set()
                self._up.clear()
                self._trouble = f"No link to the cloud at {self._credentials.address}: {reason}"
                self._exchange.close(self._trouble)
                for answer in self._answers:
                    answer.cancel()
            if was_up or self._trouble != known:
                log.warning("%s", self._trouble)
            if was_up and monotonic() - began > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            # The jitter keeps a fleet from returning all at once.
            await asyncio.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _hold(self, exchange: CloudExchange) -> None:
        hello = Hello(
            version=self._version,
            machine=platform.machine(),
            report=self._gateway.report(),
            tasks=sorted(self._tasks),
        )
        await exchange.send(GatewayMessage(hello=hello))
        async with self._credentials.aio_channel() as channel:
            connect = GatewayStub(channel).Connect
            async for message in connect(exchange.outgoing(), compression=grpc.Compression.Gzip):
                if message.HasField("stored"):
                    exchange.answered(message)
                elif message.HasField("training_request"):
                    await self._begin_answer(message, exchange)
                elif message.HasField("welcome"):
                    log.info("Connected to the cloud at %s", self._credentials.address)
                    self._gateway.follow(message.welcome.directive)
                    self._up.set()
                elif message.HasField("directive"):
                    self._gateway.follow(message.directive)
                    await exchange.send(GatewayMessage(report=self._gateway.report()))

    async def _report(self, exchange: CloudExchange) -> None:
        told = self._gateway.report()  # in the hello
        await self._up.wait()
        while True:
            if (report := self._gateway.report()) != told:
                await exchange.send(GatewayMessage(report=report))
                told = report
            await asyncio.sleep(_REPORT_SECONDS)

    async def _begin_answer(self, message: CloudMessage, exchange: CloudExchange) -> None:
        if len(self._answers) >= _MAX_ANSWERS:
            busy = TrainingReply(error="The gateway is busy with earlier requests.")
            await exchange.send(GatewayMessage(id=message.id, training_reply=busy))
            return

        async def answer() -> None:
            reply = await self._reply_to(message.training_request)
            await exchange.send(GatewayMessage(id=message.id, training_reply=reply))

        task = asyncio.create_task(answer())
        self._answers.add(task)
        task.add_done_callback(self._answers.discard)

    async def _reply_to(self, request: TrainingRequest) -> TrainingReply:
        if request.task not in self._tasks:
            return TrainingReply(error="The gateway has not joined this task.")
        try:
            return await self._tasks[request.task].answer(request)
        except Exception:
            # An error's text can quote the site's data, so it stays here.
            log.exception("The task %s has failed", request.task)
            return TrainingReply(error="The task failed. The gateway's log says why.")
