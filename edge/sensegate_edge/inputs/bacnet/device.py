"""One BACnet device: when it is discovered again, and when all its objects are polled."""

import math
import re
import time
from contextlib import AsyncExitStack

from sensegate_common.errors import UserError
from sensegate_edge.core.points import PointSet
from sensegate_edge.inputs.bacnet.address import DeviceAddress
from sensegate_edge.inputs.bacnet.client import Client, connect
from sensegate_edge.inputs.bacnet.link import ListenError, Peer
from sensegate_edge.inputs.bacnet.objects import discover
from sensegate_edge.inputs.bacnet.reader import Reader
from sensegate_edge.inputs.bacnet.services import Property, Reference, ServiceError, primitive
from sensegate_edge.inputs.bacnet.subscriptions import Subscriptions
from sensegate_edge.inputs.bacnet.values import Values
from sensegate_edge.inputs.devices import Deliver, Device, DeviceContext
from sensegate_proto.addresses import Address

_FULL_POLL_SECONDS, _FULL_POLL_EVERY = 60.0, 6  # whichever comes first
_REDISCOVERY_SECONDS = 3600.0  # not every device shows that its objects have changed
_MAX_DISCOVERY_SHARE = 0.1  # of the time, for a device that keeps changing
_DEVICE_BYTES = 100
_NAME = Reference(Property.OBJECT_NAME)
# A change in these means that the objects have changed, or that the subscriptions are lost.
_REVISION = (
    Reference(Property.OBJECT_LIST, 0),
    Reference(Property.DATABASE_REVISION),
    Reference(Property.TIME_OF_DEVICE_RESTART),
)

_peer_by_name: dict[str, Peer] = {}  # of every input, since their readings meet in one pipeline


class BacnetDevice(Device):
    """A device that is named in `devices`."""

    def __init__(
        self,
        target: DeviceAddress,
        listen: Address,
        poll_seconds: float,
        use_cov: bool,
        context: DeviceContext,
    ) -> None:
        self.address = f"bacnet://{target.text}"
        self._target, self._listen, self._context = target, listen, context
        self._use_cov = use_cov and not context.is_one_read
        self._full_poll_every = max(
            1, min(_FULL_POLL_EVERY, int(_FULL_POLL_SECONDS / poll_seconds))
        )
        self._resources = AsyncExitStack()
        self._client: Client | None = None
        self._values: Values | None = None
        self._point_set: PointSet | None = None
        self._revision: list[object] = []  # as it was at the last discovery
        self._earliest_discovery = self._latest_discovery = -math.inf
        self._discovery_warning: str | None = None
        self._polls = 0

    async def read(self, deliver: Deliver) -> None:
        client = self._client = self._client or await self._connect()
        if self._values is None or await self._is_discovery_due(self._values):
            self._values = await self._discover(client, deliver)
        values = self._values
        await values.poll(is_full=self._polls % self._full_poll_every == 0)
        self._polls += 1
        if self._use_cov and values.subscriptions is None:
            client.on_notification = values.on_notification
            values.subscriptions = Subscriptions(client, [each.id for each in values.objects])
        self.warning = self._discovery_warning or _warning_of(values)

    async def close(self) -> None:
        await self._forget_values()
        self._client = None
        await self._resources.aclose()

    async def _connect(self) -> Client:
        try:
            return await self._resources.enter_async_context(connect(self._target, self._listen))
        except ListenError:
            if not self._context.is_one_read:
                raise
        any_port = self._listen._replace(port=0)  # the running agent may hold the configured one
        return await self._resources.enter_async_context(connect(self._target, any_port))

    async def _is_discovery_due(self, values: Values) -> bool:
        has_changed = await _read_revision(values.reader) != self._revision or values.units_changed
        return time.monotonic() >= (
            self._earliest_discovery if has_changed else self._latest_discovery
        )

    async def _discover(self, client: Client, deliver: Deliver) -> Values:
        started = time.monotonic()
        await self._forget_values()
        reader = await Reader.open(client, self._target.instance)
        self._revision = await _read_revision(reader)
        name = self._target.name or await _read_name(reader)
        self._claim(name, client.peer)
        objects, self._discovery_warning = await discover(reader)
        points, known = tuple(each.point for each in objects), self._point_set
        if known is None or (known.device, known.points) != (name, points):
            level = re.sub(r"[/+#]", "_", name)
            self._point_set = known = PointSet(f"bacnet/{level}", name, "BACnet", points)
        self._polls = 0
        self._earliest_discovery = started + (time.monotonic() - started) / _MAX_DISCOVERY_SHARE
        self._latest_discovery = max(self._earliest_discovery, started + _REDISCOVERY_SECONDS)
        return Values(reader, known, objects, deliver, self._context.now)

    async def _forget_values(self) -> None:
        if self._client:
            self._client.on_notification = None
        values, self._values = self._values, None
        if values:
            await values.close()

    def _claim(self, name: str, peer: Peer) -> None:
        """Two devices with their factory's name and instance must not pass for one."""
        if name not in _peer_by_name:
            _peer_by_name[name] = peer
            self._resources.callback(_peer_by_name.pop, name)
        elif _peer_by_name[name] != peer:
            raise UserError(
                f"The device at {_peer_by_name[name].udp[0]} is also called {name!r}. Give each a "
                "name of its own in devices, like 192.0.2.20?name=AHU-1."
            )


async def _read_revision(reader: Reader) -> list[object]:
    """This is also the proof that the device answers, and is still the same one."""
    results = await reader.read([(reader.device, _REVISION)], _DEVICE_BYTES)
    found = [results.get((reader.device, reference)) for reference in _REVISION]
    if isinstance(found[0], ServiceError) and found[0].reason == "unknown-object":
        raise UserError(f"It is no longer device {reader.device.instance}.")
    return [
        [bytes(tag.tag_data) for tag in tags] if isinstance(tags, list) else None for tags in found
    ]


async def _read_name(reader: Reader) -> str:
    """The instance is part of the name, since many devices keep the name of their model."""
    result = (await reader.read([(reader.device, (_NAME,))], _DEVICE_BYTES)).get(
        (reader.device, _NAME)
    )
    if isinstance(result, ServiceError) and result.is_transient:
        raise result
    name = primitive(result)
    return f"{name if name and isinstance(name, str) else 'device'}-{reader.device.instance}"


def _warning_of(values: Values) -> str | None:
    if not values.objects:
        return "It has no analog, binary, multi-state or accumulator objects."
    if not values.problems:
        return None
    example = values.problems[min(values.problems)]
    return f"{len(values.problems)} of its {len(values.objects)} objects give no value ({example})."
