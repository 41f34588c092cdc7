"""Reads each device of an input on its own schedule, so that a dead one delays no other."""

from sensegate_common.concurrency import until_one_ends
from sensegate_edge.core.points import PointUpdate
from sensegate_edge.core.readings import Message
from sensegate_edge.inputs import Intake
from sensegate_edge.inputs.devices import Device, DeviceContext, DeviceInputSettings
from sensegate_edge.inputs.polling import poll_forever


class DeviceLoop:
    """The `Input` of any `DeviceInputSettings`."""

    def __init__(self, settings: DeviceInputSettings, context: DeviceContext) -> None:
        self._settings, self._context = settings, context

    async def run(self, intake: Intake) -> None:
        """Read the devices until cancelled."""
        async with self._settings.open_devices(self._context) as devices:
            await until_one_ends(*(self._follow(device, intake) for device in devices))

    async def _follow(self, device: Device, intake: Intake) -> None:
        status = intake.register(device.address)

        def deliver(item: PointUpdate | Message) -> None:
            if isinstance(item, Message):
                intake.accept(item)
            else:
                intake.accept_points(item)

        async def poll() -> float:
            await intake.wait_for_capacity()
            try:
                await device.read(deliver)
            except Exception:
                await device.close()
                raise
            status.warning = device.warning
            return 0.0

        try:
            await poll_forever(poll, self._settings.poll_seconds, status.retry)
        finally:
            await device.close()
