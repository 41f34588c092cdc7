"""Implements the Operator gRPC service: tokens, nodes, readings, alerts and operators.

`AuthInterceptor` has authorised each caller, and writes each change to the audit log.
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Collection, Sequence

import orjson
from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import Connection

from sensegate_cloud.server import LOCAL_OPERATOR
from sensegate_cloud.server.alert_destinations import AlertDestination
from sensegate_cloud.server.alert_notifier import send_test
from sensegate_cloud.server.authority import Authority
from sensegate_cloud.server.callers import Context, caller_of
from sensegate_cloud.server.dispatcher import Dispatcher
from sensegate_cloud.server.enrolment import create_operator, create_token
from sensegate_cloud.store import (
    alert_actions,
    alerts,
    audit_log,
    deletions,
    nodes,
    operators,
    readings,
    rollout_progress,
    silences,
    tokens,
)
from sensegate_cloud.store.database import Database
from sensegate_common.errors import UserError
from sensegate_proto.keys import certificate_pem
from sensegate_proto.v1 import operator_pb2 as api
from sensegate_proto.v1.operator_pb2_grpc import OperatorServicer

_MAX_PAGE_ROWS = 2000
_NODE_FIELDS = (
    "name",
    "labels",
    "version",
    "machine",
    "policy",
    "own_policy",
    "asked_policy",
    "held_policy",
    "problem",
    "tasks",
    "training",
    "readings_stored",
)


class OperatorService(OperatorServicer):
    """The methods are described in operator.proto. `address` goes into tokens and credentials."""

    def __init__(
        self,
        authority: Authority,
        database: Database,
        dispatcher: Dispatcher,
        address: str,
        alerts_to: Sequence[AlertDestination],
    ) -> None:
        self._alerts_to = alerts_to
        self._authority = authority
        self._database = database
        self._dispatcher = dispatcher
        self._address = address

    async def CreateToken(
        self, request: api.CreateTokenRequest, context: Context
    ) -> api.CreateTokenReply:
        lifetime = request.lifetime.ToTimedelta()
        token = await self._database.write(
            create_token, self._authority, self._address, request.name, lifetime, request.labels
        )
        taken = await self._database.read(nodes.exists, request.name)
        return api.CreateTokenReply(token=token, address=self._address, replaces_node=taken)

    async def ListTokens(
        self, request: api.ListTokensRequest, context: Context
    ) -> api.ListTokensReply:
        return api.ListTokensReply(
            tokens=[
                api.TokenStatus(
                    id=token.fingerprint[: tokens.ID_LENGTH],
                    name=token.name or "",
                    state=token.state(time.time()),
                    created=_timestamp(token.created),
                    expires=_timestamp(token.expires),
                    used_by=token.used_by or "",
                )
                for token in await self._database.read(tokens.list_all)
            ]
        )

    async def ListNodes(
        self, request: api.ListNodesRequest, context: Context
    ) -> api.ListNodesReply:
        return await self._database.read(_list_nodes, request, self._dispatcher.connected())

    async def GetNode(self, request: api.GetNodeRequest, context: Context) -> api.NodeStatus:
        named = api.ListNodesRequest(nodes=api.Nodes(names=[request.name]))
        (node,) = (await self.ListNodes(named, context)).nodes
        connected = self._dispatcher.connected()
        node.rollouts.extend(
            await self._database.read(rollout_progress.of_node, node.name, connected)
        )
        return node

    async def LabelNodes(
        self, request: api.LabelNodesRequest, context: Context
    ) -> api.ChangedNodes:
        names = await self._database.write(nodes.label, request)
        self._dispatcher.wake()
        return api.ChangedNodes(names=names)

    async def ListAlerts(
        self, request: api.ListAlertsRequest, context: Context
    ) -> api.ListAlertsReply:
        rows = await self._database.read(
            alerts.list_newest, request.with_cleared, request.limit, request.nodes
        )
        ends = await self._database.read(silences.in_force, time.time())
        return api.ListAlertsReply(
            alerts=(orjson.dumps(alerts.as_dict(row, silences.end_for(row, ends))) for row in rows),
            silences=len(ends),
            silenced_until=_timestamp(max(ends.values(), default=None)),
        )

    async def AcknowledgeAlerts(self, request: api.Alerts, context: Context) -> api.ChangedAlerts:
        name = caller_of(context).name
        count = await self._database.write(alert_actions.acknowledge, request, name, time.time())
        return api.ChangedAlerts(count=count)

    async def CloseAlerts(self, request: api.Alerts, context: Context) -> api.ChangedAlerts:
        name = caller_of(context).name
        count = await self._database.write(alert_actions.close, request, name, time.time())
        return api.ChangedAlerts(count=count)

    async def SilenceAlerts(
        self, request: api.SilenceAlertsRequest, context: Context
    ) -> api.ChangedAlerts:
        count = await self._database.write(alert_actions.silence, request, time.time())
        return api.ChangedAlerts(count=count)

    async def TestAlerts(
        self, request: api.TestAlertsRequest, context: Context
    ) -> api.TestAlertsReply:
        if not self._alerts_to:
            raise UserError("The cloud has no destination. Restart it with: serve --alerts-to URL")
        problems = await asyncio.gather(*map(send_test, self._alerts_to))
        reply = api.TestAlertsReply()
        for destination, problem in zip(self._alerts_to, problems, strict=True):
            reply.destinations.add(name=str(destination), problem=problem)
        return reply

    async def ListReadings(
        self, request: api.ListReadingsRequest, context: Context
    ) -> AsyncIterator[api.ReadingPage]:
        listing = await self._database.read(readings.Listing, request)
        allowed = request.limit if request.HasField("limit") else sys.maxsize
        while True:
            # Once the limit is reached, one more row says whether it cut anything.
            found = await self._database.read(listing.next_page, min(allowed, _MAX_PAGE_ROWS) or 1)
            if not found:
                return
            if not allowed:
                yield api.ReadingPage(cut_short=True)
                return
            yield api.ReadingPage(readings=found)
            allowed -= len(found)

    async def GetReadingCount(
        self, request: api.ListReadingsRequest, context: Context
    ) -> api.ReadingCount:
        return await self._database.read(deletions.count, request)

    async def DeleteReadings(
        self, request: api.DeleteReadingsRequest, context: Context
    ) -> api.ReadingCount:
        wanted = request.matching
        if wanted.HasField("limit") or not wanted.ListFields():
            raise UserError("Say which readings to delete, with a filter and no limit.")
        gone = await deletions.delete(self._database, wanted, time.time(), request.accept_again)
        # The interceptor has recorded the request. This adds its outcome.
        await self._database.write(
            audit_log.record,
            time.time(),
            caller=f"operator:{caller_of(context).name}",
            peer=context.peer(),
            action="ReadingsDeleted",
            request=f"readings: {gone.readings} nodes: {gone.nodes}",
            outcome="done",
        )
        return gone

    async def RevokeToken(self, request: api.RevokeRequest, context: Context) -> api.RevokeReply:
        await self._database.write(tokens.revoke, request.name, time.time())
        return api.RevokeReply()

    async def RevokeNodes(self, request: api.Nodes, context: Context) -> api.ChangedNodes:
        names = await self._database.write(alerts.revoke_nodes, request, time.time(), retire=False)
        return api.ChangedNodes(names=names)

    async def RetireNodes(self, request: api.Nodes, context: Context) -> api.ChangedNodes:
        names = await self._database.write(alerts.revoke_nodes, request, time.time(), retire=True)
        return api.ChangedNodes(names=names)

    async def RevokeOperator(self, request: api.RevokeRequest, context: Context) -> api.RevokeReply:
        if request.name == LOCAL_OPERATOR:
            raise UserError("That is the state folder's own. Restart the cloud to replace it.")
        await self._database.write(operators.revoke, request.name, time.time())
        return api.RevokeReply()

    async def CreateOperator(
        self, request: api.CreateOperatorRequest, context: Context
    ) -> api.CreateOperatorReply:
        certificate = await self._database.write(create_operator, self._authority, request)
        return api.CreateOperatorReply(
            address=self._address,
            authority=certificate_pem(self._authority.certificate),
            certificate=certificate,
        )

    async def ListOperators(
        self, request: api.ListOperatorsRequest, context: Context
    ) -> api.ListOperatorsReply:
        reply = api.ListOperatorsReply()
        for one in await self._database.read(operators.list_all):
            state = "active" if one["expires"] > time.time() else "expired"
            reply.operators.add(
                name=one["name"],
                role=one["role"],
                state=state if one["revoked"] is None else "revoked",
                expires=_timestamp(one["expires"]),
            )
        return reply

    async def ListAudit(
        self, request: api.ListAuditRequest, context: Context
    ) -> AsyncIterator[api.AuditEntry]:
        for row in await self._database.read(audit_log.newest_records, request.limit):
            fields = {key: row[key] for key in ("caller", "peer", "action", "request", "outcome")}
            yield api.AuditEntry(time=_timestamp(row["time"]), **fields)


def _list_nodes(
    connection: Connection, request: api.ListNodesRequest, connected: Collection[str]
) -> api.ListNodesReply:
    rows = nodes.list_all(connection, request.nodes, request.with_retired)
    now, reply = time.time(), api.ListNodesReply()
    for row in rows:
        name = row["name"]
        reply.nodes.add(
            connected=name in connected,
            revoked=row["revoked"] is not None,
            retired=row["retired"] is not None,
            enrolled=_timestamp(row["enrolled"]),
            last_seen=_timestamp(now if name in connected else row["last_seen"]),
            **{key: row[key] for key in _NODE_FIELDS},
        )
    return reply


def _timestamp(seconds: float | None) -> Timestamp | None:
    return None if seconds is None else Timestamp(seconds=int(seconds))
