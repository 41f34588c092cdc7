"""Runs the nodes of a table emulation in this process, or on the workers of a Dask cluster.

In `sensegate emulate table`, simulated nodes (gateways) train a federated model, each on its own
part of one labelled table. A *shard* is a group of those nodes that one process holds.
"""

import asyncio
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from sensegate_cloud.lab.simulation.simulated_fleet import SimulatedFleet, Timing
from sensegate_cloud.lab.simulation.table_nodes import Shard
from sensegate_cloud.rounds.transport import TimedReply
from sensegate_common.errors import UserError
from sensegate_proto.v1.training_pb2 import TrainingReply, TrainingRequest

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")


class LocalFleet(SimulatedFleet):
    """A simulated fleet whose nodes are all in this process, as one shard."""

    def __init__(
        self,
        shard: Shard,
        timings: list[Timing],
        rng: np.random.Generator,
    ) -> None:
        super().__init__(
            {str(index): (node, timings[index]) for index, node in shard.nodes.items()}, rng
        )
        self._shard = shard

    def map_shards(
        self,
        work: Callable[Concatenate[Shard, Arguments], list[Item]],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Item]:
        """Call a method of `Shard` on every shard, and join the lists in the order of the nodes."""
        return work(self._shard, *args, **kwargs)


class _ShardActor:
    """A Dask actor that keeps one shard on one worker."""

    def __init__(self, shard: Shard) -> None:
        timings = [Timing()] * (max(shard.nodes) + 1)
        self._fleet = LocalFleet(shard, timings, np.random.default_rng(0))

    def map_shards(self, work: Callable[[Shard], list[Item]]) -> list[Item]:
        return self._fleet.map_shards(work)

    def answer(self, requests: dict[str, TrainingRequest]) -> list[tuple[str, TimedReply]]:
        if not requests:
            return []
        return list(asyncio.run(self._fleet.exchange(requests, None, math.inf)).items())


class DaskFleet(LocalFleet):
    """A simulated fleet whose nodes compute on Dask workers.

    Timing and drop-outs are still drawn in this process, so the results equal those of
    `LocalFleet`.
    """

    def distribute(self, client: Any) -> None:
        """Send one shard of the nodes to each of a Dask client's workers."""
        workers = list(client.nthreads())[: len(self._shard.nodes)]
        self._actors: list[tuple[Any, set[str]]] = []
        for worker, shard in zip(workers, self._shard.split(len(workers)), strict=True):
            sent = client.scatter(shard, workers=[worker], hash=False)
            actor = client.submit(_ShardActor, sent, actor=True, workers=[worker], pure=False)
            self._actors.append((actor.result(), set(map(str, shard.nodes))))

    def map_shards(
        self,
        work: Callable[Concatenate[Shard, Arguments], list[Item]],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Item]:
        return _gather(
            actor.map_shards(lambda shard: work(shard, *args, **kwargs))
            for actor, _ in self._actors
        )

    async def _prefetch(self, requests: Mapping[str, TrainingRequest]) -> None:
        self._replies: dict[str, TimedReply] = dict(
            _gather(
                actor.answer({node: requests[node] for node in names.intersection(requests)})
                for actor, names in self._actors
            )
        )

    async def _ask(self, node: str, request: TrainingRequest) -> TrainingReply:
        if node not in self._replies:  # it is needed after all, because another has failed
            await self._prefetch({node: request})
        return self._replies[node].reply


def _gather(calls: Iterable[Any]) -> list[Any]:
    try:
        return [item for call in list(calls) for item in call.result()]
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"A Dask worker has failed, and its nodes with it: {error}. Run the emulation again."
        ) from error
