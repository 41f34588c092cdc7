"""Calls to the cloud. They use grpclib, since grpcio would take a sixth of the agent's memory."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from grpclib.client import Channel, Stream
from grpclib.config import Configuration
from grpclib.exceptions import GRPCError, StreamTerminatedError
from grpclib.protocol import H2Protocol
from h2.exceptions import H2Error

from sensegate_proto.addresses import Address
from sensegate_proto.channels import CLOUD_NAME, MAX_MESSAGE_BYTES, PING_SECONDS, Credentials
from sensegate_proto.v1.gateway_grpc import GatewayStub

_CONNECT_SECONDS = 20
_KEEP_ALIVE = Configuration(
    _keepalive_time=PING_SECONDS,
    _keepalive_timeout=PING_SECONDS,
    _http2_max_pings_without_data=0,
    _http2_min_sent_ping_interval_without_data=PING_SECONDS / 2,
)


class RefusedError(ConnectionError):
    """The cloud was reached, and ended the call with this reason."""


@asynccontextmanager
async def calling(credentials: Credentials) -> AsyncIterator[GatewayStub]:
    """Whatever goes wrong with a call comes out as a ConnectionError."""
    try:
        address, tls = Address.parse(credentials.address), _tls(credentials)
        async with _Channel(*address, ssl=tls, config=_KEEP_ALIVE) as channel:
            yield GatewayStub(channel)
    except GRPCError as error:
        raise RefusedError(error.message or error.status.name) from error
    except (OSError, StreamTerminatedError, H2Error) as error:
        raise ConnectionError(str(error) or "no answer in time") from error


def limit_size(stream: Stream[Any, Any]) -> None:
    """grpclib would take in a message of any length."""
    read = stream._stream.recv_data

    async def read_unless_too_long(size: int) -> bytes:
        if size > MAX_MESSAGE_BYTES:
            raise ConnectionError(f"a message has more than {MAX_MESSAGE_BYTES:,} bytes")
        return await read(size)

    stream._stream.recv_data = read_unless_too_long  # type: ignore[method-assign]


class _Channel(Channel):
    async def _create_connection(self) -> H2Protocol:
        """Unlike grpclib's own, this does not wait minutes on an address that is silent."""
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, protocol = await self._loop.create_connection(
                self._protocol_factory,
                str(self._host),
                self._port or 0,
                ssl=self._ssl,
                server_hostname=CLOUD_NAME,
                happy_eyeballs_delay=0.25,
            )
        return protocol


def _tls(credentials: Credentials) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    context.load_verify_locations(cadata=credentials.authority)
    with _piped(credentials.certificate) as certificate, _piped(credentials.key) as key:
        context.load_cert_chain(certificate, key)
    return context


@contextmanager
def _piped(pem: str) -> Iterator[str]:
    """ssl reads keys only from paths. A pipe leaves no copy behind, and works on a full disk."""
    outlet, inlet = os.pipe()
    try:
        with os.fdopen(inlet, "w") as pipe:
            pipe.write(pem)
        yield f"/dev/fd/{outlet}"
    finally:
        os.close(outlet)
