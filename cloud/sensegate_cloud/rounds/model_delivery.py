"""Sends each node (gateway) the version of a finished federated model that it should use."""

from collections.abc import Mapping
from hashlib import blake2b

from sensegate_cloud.rounds.transport import MAX_WAIT_SECONDS, Transport
from sensegate_proto.v1 import training_pb2 as wire


def with_digest(quantized: bytes) -> wire.Weights:
    """Quantized weights, with the hash by which nodes and the cloud refer to them."""
    digest = int.from_bytes(blake2b(quantized, digest_size=8).digest())
    return wire.Weights(digest=digest, quantized=quantized)


async def deliver_models(
    transport: Transport, task: str, wanted: Mapping[str, wire.AdoptStep], mid_run: bool = False
) -> dict[str, str]:
    """Have each node adopt its model in `wanted`, and return the error of each that did not.

    Only the version and digest are sent at first. The weights follow for the nodes that lack them.

    Args:
        mid_run: Tells the nodes that a run is in progress, so that they keep their rows loaded.
    """

    async def offer(steps: Mapping[str, wire.AdoptStep]) -> dict[str, wire.TrainingReply]:
        requests = {
            node: wire.TrainingRequest(task=task, adopt=step, mid_run=mid_run)
            for node, step in steps.items()
        }
        answers = await transport.exchange(requests, None, MAX_WAIT_SECONDS)
        no_reply = wire.TrainingReply(error="it did not answer")
        return {node: answers[node].reply if node in answers else no_reply for node in steps}

    replies = await offer(
        {
            node: wire.AdoptStep(
                version=step.version,
                weights=wire.Weights(digest=step.weights.digest),
                unless_worse=step.unless_worse,
            )
            for node, step in wanted.items()
        }
    )
    replies |= await offer({node: wanted[node] for node in replies if replies[node].lacks_model})
    return {node: reply.error for node, reply in replies.items() if reply.error}
