"""Gets new certificates for the gateway's key. The old ones work until they expire."""

import asyncio
from dataclasses import replace
from pathlib import Path

from sensegate_edge.uplink.identity import identity_path, load_identity
from sensegate_proto.channels import Credentials
from sensegate_proto.v1.gateway_pb2 import ProveRequest, RenewRequest
from sensegate_proto.v1.gateway_pb2_grpc import GatewayStub

_TIMEOUT_SECONDS = 10


async def renew(state_dir: Path) -> Credentials:
    """Saves them only once the cloud has accepted both. Raises AioRpcError or OSError."""
    old = load_identity(state_dir)
    async with replace(old, certificate=old.renewal).aio_channel() as channel:
        issued = await GatewayStub(channel).Renew(RenewRequest(), timeout=_TIMEOUT_SECONDS)
    for certificate in (issued.node, issued.renewal):
        async with replace(old, certificate=certificate).aio_channel() as channel:
            await GatewayStub(channel).Prove(ProveRequest(), timeout=_TIMEOUT_SECONDS)
    new = replace(old, certificate=issued.node, renewal=issued.renewal)
    if load_identity(state_dir) != old:
        raise OSError("the gateway has been enrolled again meanwhile")
    await asyncio.to_thread(new.save, identity_path(state_dir))
    return new
