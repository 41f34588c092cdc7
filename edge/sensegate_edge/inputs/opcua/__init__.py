"""The OPC UA input: browses a server's variables, and subscribes to their values. It never writes.

This module has the settings. The others need the `opcua` extra.
"""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from sensegate_edge.inputs.devices import Device, DeviceContext, PointInputSettings

CLIENT_IDENTITY_FILE = "opcua-client.pem"  # in the state folder: the agent's key and certificate
_DEFAULT_PORT = 4840


@dataclass(frozen=True, kw_only=True)
class OpcUaInputSettings(PointInputSettings):
    """An `[[input]]` with `type = "opcua"`."""

    url: str
    """The server's address: `opc.tcp://HOST:PORT`, with a path if the server has one."""
    node: str | None = None
    """Where to start browsing: a path of browse names below Objects, such as `"Plant/Boiler1"`, or
    a node id, such as `"nsu=urn:plant;s=Boiler1"` or `"ns=2;i=5001"`. Without it, all of Objects
    is read."""
    name: str | None = None
    """The server's name, with which the names of its devices start. Without it, they start with
    the host, and the port unless that is 4840."""
    security: Literal["encrypt", "sign", "none"] = "encrypt"
    """`encrypt` signs and encrypts, and `sign` only signs. Both check the server's certificate,
    and need `server_fingerprint` or `ca_file`."""
    server_fingerprint: str | None = None
    """The SHA-256 fingerprint of the server's certificate, as `probe` shows it."""
    ca_file: Path | None = None
    """The authorities that may sign the server's certificate, or that certificate itself, in PEM
    or DER."""
    cert_file: Path | None = None
    """A client certificate, in PEM or DER. Without it, the agent makes one and keeps it."""
    key_file: Path | None = None
    """The RSA private key of the client certificate."""
    username: str | None = None
    """The name with which to log in. Without it, the login is anonymous."""
    password: str | None = field(default=None, repr=False)
    """The password with which to log in."""
    allow_clear_password: bool = False
    """Send the password even if neither the connection nor the login encrypts it."""

    extra: ClassVar[str] = "opcua"
    libraries: ClassVar[tuple[str, ...]] = ("asyncua",)

    def __post_init__(self) -> None:
        super().__post_init__()
        parts = urlsplit(self.url)
        if parts.username is not None:
            raise ValueError("url holds a login. Move it to the keys username and password.")
        if parts.scheme != "opc.tcp" or not parts.hostname:
            raise ValueError(f"url {self.url!r} is not a server's. Write opc.tcp://HOST:PORT.")
        try:
            _ = parts.port
        except ValueError:
            raise ValueError(f"url {self.url!r} needs a port from 1 to 65535.") from None
        if self.pinned_fingerprint and not re.fullmatch("[0-9A-F]{64}", self.pinned_fingerprint):
            raise ValueError(
                "server_fingerprint must have 64 hexadecimal digits. Copy it from: "
                f"sensegate-edge probe {self.url}"
            )
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("cert_file and key_file belong together. Give both, or neither.")
        if self.password is not None and not self.username:
            raise ValueError("password needs a username.")
        if self.name is not None and not re.fullmatch("[^+#]+", self.name):
            raise ValueError("name becomes part of a topic, so it needs some text, and no + or #.")

    @property
    def pinned_fingerprint(self) -> str:
        """`server_fingerprint` in capitals and without separators, or empty text."""
        return re.sub(r"[\s:-]", "", self.server_fingerprint or "").upper()

    @property
    def url_with_port(self) -> str:
        parts = urlsplit(self.url)
        if parts.port:
            return self.url
        return parts._replace(netloc=f"{parts.netloc.rstrip(':')}:{_DEFAULT_PORT}").geturl()

    @property
    def server_name(self) -> str:
        """What the names of the server's devices start with."""
        return self.name or urlsplit(self.url).netloc.removesuffix(f":{_DEFAULT_PORT}")

    @asynccontextmanager
    async def open_devices(self, context: DeviceContext) -> AsyncIterator[Sequence[Device]]:
        from sensegate_edge.inputs.opcua.server import OpcUaServer

        yield [OpcUaServer(self, context)]
