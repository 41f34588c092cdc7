"""Implements the Gateway gRPC service: enrolment, renewal, and the cloud's end of the link.

The link is one bidirectional stream for each gateway (a node). It carries batches of readings and
alerts, status reports, and the requests and replies of federated training.

`AuthInterceptor` has authenticated each caller before a method here runs.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import cast

import grpc
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from sensegate_cloud.server.authority import Authority
from sensegate_cloud.server.callers import Context, caller_of, certificate_of
from sensegate_cloud.server.connections import Connections, NodeExchange
from sensegate_cloud.server.dispatcher import Dispatcher, read_desired_states
from sensegate_cloud.server.enrolment import NODE_LIFETIME, certify_node, redeem_token
from sensegate_cloud.server.forgotten_alerts import ForgottenAlerts
from sensegate_cloud.server.group_commit import GroupCommitter
from sensegate_cloud.server.rate_limits import RateLimiter
from sensegate_cloud.store import (
    alerts,
    audit_log,
    nodes,
    policy_holds,
    rollout_progress,
    shared_keys,
    streams,
)
from sensegate_cloud.store.batches import parse_batch
from sensegate_cloud.store.database import Database
from sensegate_common.errors import UserError
from sensegate_proto.channels import MAX_MESSAGE_BYTES, MAX_QUERY_ITEMS, PING_SECONDS
from sensegate_proto.deflation import inflated
from sensegate_proto.rollout_subjects import MAPPINGS, POLICY
from sensegate_proto.v1.gateway_pb2 import (
    Certificates,
    CloudMessage,
    EnrolReply,
    EnrolRequest,
    GatewayMessage,
    Hello,
    ProveReply,
    ProveRequest,
    Refused,
    RenewalDue,
    RenewRequest,
    Report,
    Stored,
    Welcome,
)
from sensegate_proto.v1.gateway_pb2_grpc import GatewayServicer

log = logging.getLogger(__name__)

_MAX_STATUS_BYTES = 4096  # of a hello or a report
_HELLO_TIMEOUT_SECONDS = 60
_REMINDER_SECONDS = 3600
_MAX_INLINE_BYTES = 4096  # quicker to parse than to hand to a thread


class GatewayService(GatewayServicer):
    """The methods are described in gateway.proto."""

    def __init__(
        self,
        authority: Authority,
        database: Database,
        connections: Connections,
        committer: GroupCommitter,
        dispatcher: Dispatcher,
    ) -> None:
        self._authority = authority
        self._database = database
        self._connections = connections
        self._committer = committer
        self._dispatcher = dispatcher
        # Rate limits are kept by node, so that reconnecting does not reset a limit.
        self._limiters: defaultdict[str, RateLimiter] = defaultdict(RateLimiter)
        self._last_message_times: dict[str, float] = {}

    async def Enrol(self, request: EnrolRequest, context: Context) -> EnrolReply:
        token = caller_of(context)
        reply = await self._database.write(
            redeem_token, self._authority, token.fingerprint, request
        )
        log.info("%s has enrolled", reply.name)
        return reply

    async def Renew(self, request: RenewRequest, context: Context) -> Certificates:
        node = caller_of(context).name
        key = cast(EllipticCurvePublicKey, certificate_of(context).public_key())
        log.info("%s is renewing its certificate", node)
        return certify_node(self._authority, node, key)

    async def Prove(self, request: ProveRequest, context: Context) -> ProveReply:
        return ProveReply()

    # The stubs expect an async generator, but its clean-up would wait for garbage collection.
    async def Connect(  # type: ignore[override]
        self, messages: AsyncIterator[GatewayMessage], context: Context
    ) -> None:
        node, first = caller_of(context).name, GatewayMessage()
        with suppress(TimeoutError):
            async with asyncio.timeout(_HELLO_TIMEOUT_SECONDS):
                first = await anext(messages, first)
        if not first.HasField("hello") or first.ByteSize() > _MAX_STATUS_BYTES:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Begin with a short hello.")
        if held := await self._database.write(
            policy_holds.hold_forgotten_policy, node, first.hello
        ):
            log.warning("%s keeps the policy %s, of which this cloud has no record", node, held)
        await self._database.write(_store_hello, node, first.hello)
        desired = await self._database.read(read_desired_states, [node])
        log.info("%s has connected", node)
        self._last_message_times[node] = time.time()
        forgotten = ForgottenAlerts(self._database, node, is_contested=node in self._connections)
        try:
            with self._connections.register(node, first.hello) as exchange:
                directive = self._dispatcher.welcome(node, desired[node])
                welcome = Welcome(directive=directive, time=time.time())
                await exchange.send(CloudMessage(welcome=welcome))
                await self._serve_stream(node, messages, exchange, forgotten, context)
        finally:
            log.info("%s has disconnected", node)
            now = time.time()
            heard = _last_known_alive(self._last_message_times[node], now)
            await self._database.write(nodes.mark_seen, [node], now, heard)

    async def _serve_stream(
        self,
        node: str,
        messages: AsyncIterator[GatewayMessage],
        exchange: NodeExchange,
        forgotten: ForgottenAlerts,
        context: Context,
    ) -> None:
        """Write outgoing messages and handle incoming ones, until either side ends the stream."""
        receiving = asyncio.create_task(self._receive(node, messages, exchange, forgotten))
        receiving.add_done_callback(lambda _: exchange.close(f"{node} has disconnected"))
        reminding = asyncio.create_task(_remind_to_renew(caller_of(context).expires, exchange))
        clearing = asyncio.create_task(forgotten.clear_when_uncontested())
        try:
            async for message in exchange.outgoing():
                await context.write(message)
            if receiving.done():
                receiving.result()
        finally:
            receiving.cancel()
            reminding.cancel()
            clearing.cancel()

    async def _receive(
        self,
        node: str,
        messages: AsyncIterator[GatewayMessage],
        exchange: NodeExchange,
        forgotten: ForgottenAlerts,
    ) -> None:
        """Handle each message from a node, no faster than its rate limits allow."""
        limiter = self._limiters[node]
        await limiter.wait()
        async for sent in messages:
            self._last_message_times[node] = time.time()
            try:
                message = inflated(sent)
            except ValueError as error:
                limiter.spend(bytes=MAX_MESSAGE_BYTES)
                raise UserError(f"A compressed message cannot be read: {error}.") from None
            size = message.ByteSize()
            limiter.spend(messages=1, bytes=max(size, len(sent.deflated)))
            if message.HasField("training_reply"):
                exchange.answered(message)
            elif message.HasField("report"):
                if size > _MAX_STATUS_BYTES:
                    raise UserError(f"A report may have {_MAX_STATUS_BYTES:,} bytes at most.")
                limiter.spend(reports=1)
                await self._database.write(_store_report, node, message.report)
            elif message.HasField("batch") or message.HasField("alerts"):
                rows = len(message.batch.judgement_indexes) + len(message.alerts.alerts)
                async with self._committer.reserve_rows(rows):
                    answer = await self._store(node, message, size)
                await exchange.send(answer)
            elif message.HasField("gap_query") or message.HasField("alert_sync"):
                limiter.spend(reports=1)
                await exchange.send(await self._answer_query(node, message, forgotten))
            else:
                raise UserError("The cloud does not know this kind of message. Upgrade the cloud.")
            await limiter.wait()

    async def _answer_query(
        self, node: str, message: GatewayMessage, forgotten: ForgottenAlerts
    ) -> CloudMessage:
        """Say which releases the cloud lacks, or which of the node's alerts it holds open."""
        ranges, sync = message.gap_query.acknowledged, message.alert_sync
        if len(ranges) + len(sync.ended) + len(sync.still_open) > MAX_QUERY_ITEMS:
            raise UserError(f"A query may have {MAX_QUERY_ITEMS:,} items at most.")
        if message.HasField("gap_query"):
            gaps = await self._database.read(streams.find_gaps, ranges, time.time())
            return CloudMessage(id=message.id, gaps=gaps)
        forgotten.hold_back(sync)
        run = self._database.write if sync.ended or sync.still_open else self._database.read
        handles = await run(alerts.sync, node, sync, time.time())
        return CloudMessage(id=message.id, alert_handles=handles)

    async def _record_loss(self, node: str, count: int) -> None:
        """Tell the operator, in the log and the audit log, of a gap that cannot be filled."""
        loss = f"{count:,} releases that the cloud lacks are no longer in the gateway's journal"
        log.warning("%s: %s", node, loss)
        entry = {"caller": f"node:{node}", "action": "Resend", "outcome": f"failed: {loss}"}
        await self._database.write(audit_log.record, time.time(), peer="", request="", **entry)

    async def _store(self, node: str, message: GatewayMessage, size: int) -> CloudMessage:
        """Validate and commit a batch of readings or alerts. Returns the reply for the node."""
        limiter, arrival = self._limiters[node], time.time()
        batch = message.alerts if message.HasField("alerts") else message.batch
        try:
            if size <= _MAX_INLINE_BYTES:
                parsed = parse_batch(node, batch, arrival)
            else:
                parsed = await asyncio.to_thread(parse_batch, node, batch, arrival)
        except UserError as error:
            limiter.spend(readings=len(message.batch.judgement_indexes))
            return CloudMessage(id=message.id, refused=Refused(reason=str(error)))
        kind = "alerts" if parsed.holds_alerts else "readings"
        limiter.spend(bytes=max(parsed.size - size, 0), **{kind: parsed.rows})
        if message.batch.lost:
            limiter.spend(reports=1)
            await self._record_loss(node, parsed.end - parsed.first)
        try:
            added = await self._committer.store(parsed)
        except DBAPIError as error:
            log.error("Cannot store the readings of %s: %s", node, error.orig)
            raise UserError("The cloud cannot store readings. See its log.") from error
        limiter.spend(series=added.series[node], streams=added.streams[node])
        stored = Stored(time=arrival, follows_gap=(node, parsed.stream) in added.after_gap)
        return CloudMessage(id=message.id, stored=stored)


def _last_known_alive(last_message: float, ended: float) -> float:
    """When a node was last certainly there, given when its stream ended.

    A stream that ends after a long silence may have timed out. gRPC does not say so, and takes one
    ping interval and one ping timeout to notice.
    """
    if ended - last_message < PING_SECONDS:
        return ended
    return max(last_message, ended - 2 * PING_SECONDS)


def _store_hello(connection: Connection, node: str, hello: Hello) -> None:
    nodes.store_hello(connection, node, hello, time.time())
    _store_report(connection, node, hello.report)
    shared_keys.note_instance(connection, node, hello.instance, time.time())


def _store_report(connection: Connection, node: str, report: Report) -> None:
    nodes.store_report(connection, node, report)
    directed = {one.subject: one for one in report.outcomes if one.subject in (POLICY, MAPPINGS)}
    rollout_progress.store_outcomes(connection, node, directed.values())


async def _remind_to_renew(expires: float, exchange: NodeExchange) -> None:
    while True:
        if expires - time.time() < NODE_LIFETIME.total_seconds() / 2:
            await exchange.send(CloudMessage(renewal_due=RenewalDue()))
        await asyncio.sleep(_REMINDER_SECONDS)
