"""The service that operators call. `Guard` has checked each caller, and audits each change."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator

from google.protobuf.timestamp_pb2 import Timestamp

from sensegate_cloud.server import LOCAL_OPERATOR
from sensegate_cloud.server.authority import Authority
from sensegate_cloud.server.callers import Context, refusing
from sensegate_cloud.server.connections import Connections
from sensegate_cloud.server.enrolment import create_operator, create_token
from sensegate_cloud.store import alerts, nodes, operators, readings, tokens
from sensegate_cloud.store.database import Database
from sensegate_models.errors import UserError
from sensegate_models.privacy.levels import Policy
from sensegate_proto.keys import certificate_pem
from sensegate_proto.v1 import operator_pb2 as api
from sensegate_proto.v1.gateway_pb2 import Directive
from sensegate_proto.v1.operator_pb2_grpc import OperatorServicer

_PAGE_ROWS = 2000


class OperatorService(OperatorServicer):
    def __init__(
        self, authority: Authority, database: Database, connections: Connections, address: str
    ) -> None:
        self._authority = authority
        self._database = database
        self._connections = connections
        self._address = address

    async def CreateToken(
        self, request: api.CreateTokenRequest, context: Context
    ) -> api.CreateTokenReply:
        lifetime = request.lifetime.ToTimedelta()
        async with refusing(context):
            token = await self._database.write(
                create_token, self._authority, self._address, request.name, lifetime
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
        reply = api.ListNodesReply()
        for node in await self._database.read(nodes.list_all):
            connected = node["name"] in self._connections
            reply.nodes.add(
                name=node["name"],
                connected=connected,
                revoked=node["revoked"] is not None,
                last_seen=_timestamp(time.time() if connected else node["last_seen"]),
                version=node["version"],
                machine=node["machine"],
                policy=node["policy"],
                own_policy=node["own_policy"],
                asked_policy=node["asked_policy"],
                problem=node["problem"],
                tasks=node["tasks"],
                readings_stored=node["readings_stored"],
            )
        return reply

    async def SetPolicy(
        self, request: api.SetPolicyRequest, context: Context
    ) -> api.SetPolicyReply:
        policy = request.policy if request.HasField("policy") else None
        async with refusing(context):
            try:
                Policy.parse("4444" if policy is None else policy)
            except ValueError as error:
                raise UserError(str(error)) from None
            asked = await self._database.write(nodes.ask_policy, request.nodes, policy)
        directive = Directive(policy=policy)
        await asyncio.gather(*(self._connections.direct(node, directive) for node in asked))
        return api.SetPolicyReply(nodes=len(asked))

    async def ListAlerts(
        self, request: api.ListAlertsRequest, context: Context
    ) -> api.ListAlertsReply:
        rows = await self._database.read(alerts.list_newest, request.with_cleared, request.limit)
        return api.ListAlertsReply(alerts=map(alerts.as_json, rows))

    async def ListReadings(
        self, request: api.ListReadingsRequest, context: Context
    ) -> AsyncIterator[api.ReadingPage]:
        # Stop at what is here now, or a busy fleet could keep the list going for ever.
        after, newest = await self._database.read(readings.id_range, request)
        allowed = request.limit if request.HasField("limit") else sys.maxsize
        while True:
            # Once the limit is reached, one more row says whether it cut anything.
            count = min(allowed, _PAGE_ROWS) or 1
            found, after = await self._database.read(
                readings.read_page, request, after, newest, count
            )
            if not found:
                return
            if not allowed:
                yield api.ReadingPage(cut_short=True)
                return
            yield api.ReadingPage(readings=found)
            allowed -= len(found)

    async def RevokeToken(self, request: api.RevokeRequest, context: Context) -> api.RevokeReply:
        async with refusing(context):
            await self._database.write(tokens.revoke, request.name, time.time())
        return api.RevokeReply()

    async def RevokeNode(self, request: api.RevokeRequest, context: Context) -> api.RevokeReply:
        async with refusing(context):
            await self._database.write(nodes.revoke, request.name, time.time())
        return api.RevokeReply()

    async def RevokeOperator(self, request: api.RevokeRequest, context: Context) -> api.RevokeReply:
        async with refusing(context):
            if request.name == LOCAL_OPERATOR:
                raise UserError("That is the state folder's own. Restart the cloud to replace it.")
            await self._database.write(operators.revoke, request.name, time.time())
        return api.RevokeReply()

    async def CreateOperator(
        self, request: api.CreateOperatorRequest, context: Context
    ) -> api.CreateOperatorReply:
        async with refusing(context):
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
        for row in await self._database.read(operators.newest_records, request.limit):
            told = {key: row[key] for key in ("caller", "peer", "action", "request", "outcome")}
            yield api.AuditEntry(time=_timestamp(row["time"]), **told)


def _timestamp(seconds: float | None) -> Timestamp | None:
    return None if seconds is None else Timestamp(seconds=int(seconds))
