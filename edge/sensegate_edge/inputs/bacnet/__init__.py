"""The BACnet/IP input, which reads the objects of named devices. It never writes or broadcasts."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from sensegate_edge.inputs.bacnet.address import DeviceAddress
from sensegate_edge.inputs.devices import Device, DeviceContext, PointInputSettings
from sensegate_proto.addresses import Address


@dataclass(frozen=True, kw_only=True)
class BacnetInputSettings(PointInputSettings):
    """An `[[input]]` with `type = "bacnet"`."""

    devices: tuple[str, ...]
    """Each device's address, such as "192.0.2.20:47808". One behind a router is the router's
    address with `?network=2001&mac=5`. `instance=1234` and `name=AHU-1` may be added too."""
    listen: str = "0.0.0.0:0"
    """The address and UDP port that requests are sent from. Port 0 is any free one."""
    cov: bool = True
    """Whether to subscribe to changes of value, where a device offers that."""

    extra = "bacnet"
    libraries = ("bacpypes3",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if ":" in Address.parse(self.listen).host:
            raise ValueError("listen must be an IPv4 address and a port, such as 0.0.0.0:47809.")
        if not self.devices:
            raise ValueError('devices is empty. Name one, such as ["192.0.2.20:47808"].')
        seen = set()
        for address in map(DeviceAddress.parse, self.devices):
            if (target := (address.host, address.port, address.route)) in seen:
                raise ValueError(f"devices has {address.text!r} twice. Remove one.")
            seen.add(target)

    @classmethod
    def keys_for_url(cls, url: str) -> dict[str, Any]:
        return {"devices": [DeviceAddress.parse(url).text]}

    @asynccontextmanager
    async def open_devices(self, context: DeviceContext) -> AsyncIterator[Sequence[Device]]:
        from sensegate_edge.inputs.bacnet.device import BacnetDevice

        listen = Address.parse(self.listen)
        yield [
            BacnetDevice(DeviceAddress.parse(text), listen, self.poll_seconds, self.cov, context)
            for text in self.devices
        ]
