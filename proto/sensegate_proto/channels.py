"""gRPC channels to the cloud: credentials, channel options, and limits that both ends share.

grpcio is imported only to open a channel, because an agent with no cloud need not load it.

"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sensegate_common.files import write_private

if TYPE_CHECKING:
    import grpc

# The cloud is known by its own CA and this name, so any address that reaches it will do.
CLOUD_NAME = "cloud.sensegate.invalid"
MAX_MESSAGE_BYTES = 32 * 2**20
MAX_BATCH_BYTES = 8 * 2**20
MAX_QUERY_ITEMS = 10_000  # ranges in a GapQuery, or handles in an AlertSync
STREAM_MEMORY_SECONDS = 400 * 86400  # how long the cloud remembers a stream after its last use
PING_SECONDS = 60
_PING_MS = 1000 * PING_SECONDS

_BOTH_ENDS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", _PING_MS),
    ("grpc.keepalive_timeout_ms", _PING_MS),
    ("grpc.http2.max_pings_without_data", 0),
)
SERVER_OPTIONS = (
    *_BOTH_ENDS,
    ("grpc.http2.min_ping_interval_without_data_ms", _PING_MS // 2),
    ("grpc.max_concurrent_streams", 32),
    # A fixed window that holds a batch. Probing for one would ping a gateway for each message.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2**20),
    ("grpc.so_reuseport", 0),  # or a second server would quietly share the port
)
_CLIENT_OPTIONS = (
    *_BOTH_ENDS,
    ("grpc.ssl_target_name_override", CLOUD_NAME),
    ("grpc.use_local_subchannel_pool", 1),  # a new channel does not inherit an old one's back-off
    ("grpc.enable_retries", 0),
    # No proxy from the environment, and no look-up but that of the host's address.
    ("grpc.enable_http_proxy", 0),
    ("grpc.address_http_proxy_enabled_addresses", ""),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.dns_enable_srv_queries", 0),
)


@dataclass(frozen=True)
class Credentials:
    """A cloud's address and CA certificate, with a client's certificate and key, all in PEM."""

    address: str
    authority: str
    certificate: str
    key: str = field(repr=False)
    renewal: str = ""  # a node's second certificate, which is good only for renewal

    @classmethod
    def load(cls, path: Path) -> Self:
        """Raises ValueError if the file is damaged."""
        try:
            return cls(**json.loads(path.read_bytes()))
        except (TypeError, ValueError):
            raise ValueError(f"{path} is damaged") from None

    def save(self, path: Path) -> None:
        write_private(path, json.dumps(asdict(self), indent=2).encode())

    def channel(self) -> "grpc.Channel":
        """A blocking channel with mutual TLS."""
        import grpc

        return grpc.secure_channel(f"dns:///{self.address}", self._tls(), _CLIENT_OPTIONS)

    def aio_channel(self) -> "grpc.aio.Channel":
        """An asyncio channel with mutual TLS."""
        import grpc

        return grpc.aio.secure_channel(f"dns:///{self.address}", self._tls(), _CLIENT_OPTIONS)

    def _tls(self) -> "grpc.ChannelCredentials":
        import grpc

        return grpc.ssl_channel_credentials(
            self.authority.encode(), self.key.encode(), self.certificate.encode()
        )
