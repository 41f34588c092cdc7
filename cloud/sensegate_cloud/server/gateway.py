"""The service that gateways call."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator

import grpc
from sqlalchemy.exc import DBAPIError

from sensegate_cloud.server.authority import Authority
from sensegate_cloud.server.callers import Context, refusing, require
from sensegate_cloud.server.connections import Connections, NodeExchange
from sensegate_cloud.server.enrolment import redeem_token
from sensegate_cloud.store import nodes
from sensegate_cloud.store.alerts import store_alerts
from sensegate_cloud.store.database import Database
from sensegate_cloud.store.ingest import store_batch
from sensegate_models.errors import UserError
from sensegate_proto.v1.gateway_pb2 import (
    CloudMessage,
    EnrolReply,
    EnrolRequest,
    GatewayMessage,
    Stored,
    Welcome,
)
from sensegate_proto.v1.gateway_pb2_grpc import GatewayServicer

log = logging.getLogger(__name__)

_MAX_HELLO_BYTES = 4096


class GatewayService(GatewayServicer):
    def __init__(self, authority: Authority, database: Database, connections: Connections) -> None:
        self._authority = authority
        self._database = database
        self._connections = connections

    async def Enrol(self, request: EnrolRequest, context: Context) -> EnrolReply:
        token = await require("token", context)
        async with refusing(context):
            reply = await self._database.write(
                redeem_token, self._authority, token.fingerprint, request
            )
        self._connections.drop(reply.name)  # a node that this one replaces
        log.info("%s has enrolled", reply.name)
        return reply

    # The stubs describe only handlers that yield, whose clean-up would wait for the collector.
    async def Connect(  # type: ignore[override]
        self, messages: AsyncIterator[GatewayMessage], context: Context
    ) -> None:
        node, fingerprint = await require("node", context)
        first = await anext(messages, GatewayMessage())
        if not first.HasField("hello") or first.ByteSize() > _MAX_HELLO_BYTES:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Begin with a short hello.")
        directive = await self._database.write(
            nodes.greet, node, fingerprint, first.hello, time.time()
        )
        if directive is None:
            await context.abort(
                grpc.StatusCode.PERMISSION_DENIED,
                f"This certificate no longer speaks for {node}. Enrol the gateway again.",
            )
        log.info("%s has connected", node)
        try:
            with self._connections.hold(node, first.hello) as exchange:
                await exchange.send(CloudMessage(welcome=Welcome(directive=directive)))
                async with refusing(context):
                    await self._converse(node, messages, exchange, context)
        finally:
            log.info("%s has disconnected", node)
            await self._database.write(nodes.mark_seen, node, time.time())

    async def _converse(
        self,
        node: str,
        messages: AsyncIterator[GatewayMessage],
        exchange: NodeExchange,
        context: Context,
    ) -> None:
        listening = asyncio.create_task(self._listen(node, messages, exchange))
        listening.add_done_callback(lambda _: exchange.close(f"{node} has disconnected"))
        try:
            async for message in exchange.outgoing():
                await context.write(message)
            if listening.done():
                listening.result()
        finally:
            listening.cancel()

    async def _listen(
        self, node: str, messages: AsyncIterator[GatewayMessage], exchange: NodeExchange
    ) -> None:
        async for message in messages:
            if message.HasField("training_reply"):
                exchange.answered(message)
            elif message.HasField("report"):
                await self._database.write(nodes.note_report, node, message.report)
            else:
                try:
                    if message.HasField("alerts"):
                        await self._database.write(store_alerts, node, message.alerts, time.time())
                    else:
                        await self._database.write(store_batch, node, message.batch, time.time())
                except DBAPIError as error:
                    log.error("Cannot store the readings of %s: %s", node, error.orig)
                    raise UserError("The cloud cannot store readings. See its log.") from error
                await exchange.send(CloudMessage(id=message.id, stored=Stored()))
