"""The OPC UA services that the input uses, for any number of nodes. None of them writes.

Requests are split into batches, within the operation limits that the server states. A server that
refuses a batch all the same gets smaller ones from then on.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from asyncua import ua
from asyncua.client.ua_client import UaClient

from sensegate_common.errors import UserError
from sensegate_edge.inputs.opcua.connection import status_name

Request = TypeVar("Request")
Result = TypeVar("Result")

MAX_REFERENCES = 250_000  # in the answers to one call of `browse`
_MAX_BATCH = 500  # decoding a larger answer would hold up the agent's other work
_MAX_REFERENCES_PER_ANSWER = 500  # for each node
_MAX_EMPTY_PAGES = 100
_LIMIT_NODES = {
    "read": ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    "browse": ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse,
    "monitor": ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall,
}
_TOO_LARGE = {
    "BadTooManyOperations",
    "BadRequestTooLarge",
    "BadResponseTooLarge",
    "BadEncodingLimitsExceeded",
}
# The node has gone since it was listed, or this user may not see into it.
_NO_CHILDREN = {"BadNodeIdUnknown", "BadNodeIdInvalid", "BadUserAccessDenied", "BadNotReadable"}


def standard_node(identifier: int) -> ua.NodeId:
    """The node with one of `ua.ObjectIds`."""
    return ua.NodeId(ua.Int32(identifier))


class Services:
    """Read, Browse and CreateMonitoredItems on one session."""

    def __init__(self, client: UaClient) -> None:
        self.client = client
        self._batch_sizes = dict.fromkeys(_LIMIT_NODES, _MAX_BATCH)

    async def learn_limits(self) -> None:
        """Read the server's operation limits. Zero or no value means that there is none."""
        limits = await self.read_values(list(map(standard_node, _LIMIT_NODES.values())))
        for service, limit in zip(_LIMIT_NODES, limits, strict=True):
            if isinstance(limit, int) and limit > 0:
                self._batch_sizes[service] = min(limit, _MAX_BATCH)

    async def read(
        self, nodes: Sequence[ua.NodeId], attribute: ua.AttributeIds = ua.AttributeIds.Value
    ) -> list[ua.DataValue]:
        """One attribute of each node, with its status code and times."""

        async def call(batch: Sequence[ua.NodeId]) -> list[ua.DataValue]:
            return await self.client.read(
                ua.ReadParameters(
                    TimestampsToReturn=ua.TimestampsToReturn.Source,
                    NodesToRead=[ua.ReadValueId(node, ua.UInt32(attribute)) for node in batch],
                )
            )

        return await self._in_batches("read", nodes, call)

    async def read_values(
        self, nodes: Sequence[ua.NodeId], attribute: ua.AttributeIds = ua.AttributeIds.Value
    ) -> list[object]:
        """One attribute of each node, or None where it has none."""
        return [one.to_python() for one in await self.read(nodes, attribute)]

    async def browse(
        self, nodes: Sequence[ua.NodeId], direction: ua.BrowseDirection = ua.BrowseDirection.Forward
    ) -> list[list[ua.ReferenceDescription]]:
        """The objects and variables directly below each node, or above it."""
        total = 0

        async def call(batch: Sequence[ua.NodeId]) -> list[list[ua.ReferenceDescription]]:
            nonlocal total
            children = await self._browse_to_the_end(batch, direction, MAX_REFERENCES - total)
            total += sum(map(len, children))
            return children

        return await self._in_batches("browse", nodes, call)

    async def monitor(
        self, subscription_id: int, nodes: Sequence[ua.NodeId], seconds: float
    ) -> list[bool]:
        """Monitor each node's value, with its index as the handle. Says which were accepted."""

        async def call(handles: Sequence[int]) -> list[bool]:
            items = [
                ua.MonitoredItemCreateRequest(
                    ua.ReadValueId(nodes[handle], ua.UInt32(ua.AttributeIds.Value)),
                    ua.MonitoringMode.Reporting,
                    ua.MonitoringParameters(
                        ua.UInt32(handle), ua.Double(seconds * 1000), QueueSize=ua.UInt32(1)
                    ),
                )
                for handle in handles
            ]
            request = ua.CreateMonitoredItemsParameters(
                ua.UInt32(subscription_id), ua.TimestampsToReturn.Source, items
            )
            try:
                results = await self.client.create_monitored_items(request)
            except ua.uaerrors.BadTooManyMonitoredItems:
                return [False] * len(handles)
            return [one.StatusCode.is_good() for one in results or ()]

        return await self._in_batches("monitor", range(len(nodes)), call)

    async def _in_batches(
        self,
        service: str,
        requests: Sequence[Request],
        call: Callable[[Sequence[Request]], Awaitable[list[Result]]],
    ) -> list[Result]:
        results: list[Result] = []
        while batch := requests[len(results) : len(results) + self._batch_sizes[service]]:
            try:
                results += _one_for_each(batch, await call(batch))
            except ua.UaStatusCodeError as error:
                if status_name(error) not in _TOO_LARGE or len(batch) == 1:
                    raise
                self._batch_sizes[service] = len(batch) // 2
        return results

    async def _browse_to_the_end(
        self, nodes: Sequence[ua.NodeId], direction: ua.BrowseDirection, allowance: int
    ) -> list[list[ua.ReferenceDescription]]:
        """Follow continuation points. A node for which the server had none left is asked again."""
        children: list[list[ua.ReferenceDescription]] = [[] for _ in nodes]
        waiting, empty_pages = list(range(len(nodes))), 0
        while waiting:
            asked, waiting = waiting, []
            request = ua.BrowseParameters(
                RequestedMaxReferencesPerNode=ua.UInt32(_MAX_REFERENCES_PER_ANSWER),
                NodesToBrowse=[_neighbours(nodes[index], direction) for index in asked],
            )
            results, count = await self.client.browse(request), len(asked)
            while asked:
                continued, allowance_before = {}, allowance
                for index, result in zip(asked, _one_for_each(asked, results), strict=True):
                    status = result.StatusCode
                    if status.name == "BadNoContinuationPoints" and len(waiting) + 1 < count:
                        waiting.append(index)
                        allowance += len(children[index])
                        children[index] = []
                    elif not status.is_bad():
                        children[index] += result.References or ()
                        allowance -= len(result.References or ())
                        if result.ContinuationPoint:
                            continued[index] = result.ContinuationPoint
                    elif status.name not in _NO_CHILDREN:
                        status.check()
                empty_pages += bool(continued) and allowance == allowance_before
                if allowance < 0 or empty_pages > _MAX_EMPTY_PAGES:
                    raise UserError(
                        f"The server lists over {MAX_REFERENCES:,} nodes on one level, or its list "
                        "does not end. Set node to the part that you need."
                    )
                if asked := list(continued):
                    more = ua.BrowseNextParameters(False, list(continued.values()))
                    results = await self.client.browse_next(more)
        return children


def _neighbours(node: ua.NodeId, direction: ua.BrowseDirection) -> ua.BrowseDescription:
    return ua.BrowseDescription(
        node,
        direction,
        standard_node(ua.ObjectIds.HierarchicalReferences),
        IncludeSubtypes=True,
        NodeClassMask=ua.UInt32(ua.NodeClass.Object | ua.NodeClass.Variable),
        ResultMask=ua.UInt32(ua.BrowseResultMask.All),
    )


def _one_for_each(requests: Sequence[object], results: list[Result] | None) -> list[Result]:
    if results is None or len(results) != len(requests):
        raise ua.UaError(f"it has {len(results or ())} results for {len(requests)} nodes")
    return results
