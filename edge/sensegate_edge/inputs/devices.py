"""The contract of the inputs that read meters, inverters and controllers.

Such an input has a subclass of `DeviceInputSettings`, and a `Device` that is read once at each
call. The agent, `check` and `probe` all use these. The schedule, the back-off, the timeout and the
`silent` alert are in `device_loop.py`.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from sensegate_common.errors import UserError
from sensegate_edge.core.points import PointUpdate
from sensegate_edge.core.readings import Message
from sensegate_edge.inputs import Input
from sensegate_edge.inputs.polling import PolledInputSettings
from sensegate_edge.pipeline.context import AgentContext

Deliver = Callable[[PointUpdate | Message], None]


@dataclass(frozen=True)
class DeviceContext:
    """What the agent, `check` or `probe` gives to the devices of an input."""

    state_dir: Path  # which may not exist yet
    now: Callable[[], float]  # for the arrival of an update
    # For `check` and `probe`: there is one read, so nothing is subscribed to. A running agent may
    # hold the input's own port.
    is_one_read: bool = False


class Device:
    """One device, which fails and recovers apart from the others."""

    address: str  # such as "tcp://192.0.2.10:502 unit 2". It is shown, so it holds no secret.
    warning: str | None = None  # shown by `status`, `check` and `probe`, although the read works

    async def read(self, deliver: Deliver) -> None:
        """Connect and discover if need be, and deliver the values.

        With a subscription, `deliver` may also be called between reads, with `is_held` set. A read
        must then prove that the device still answers, and need deliver nothing.

        Raises:
            OSError, UserError: The device does not answer, or answers wrongly. The text names the
                cause. Any other exception is logged as a fault in SenseGate.
        """
        raise NotImplementedError

    async def close(self) -> None:
        """Disconnect. It follows each failed or cancelled read, and a later read may follow it."""

    async def hints(self) -> Sequence[str]:
        """For `probe`, after a read: what looks wrong, each with its mend. It may read more."""
        return ()

    def suggested_keys(self) -> Mapping[str, Any]:
        """For `probe`, after a read: keys to add to the config that it prints."""
        return {}


class SlowReadError(TimeoutError):
    """A read took too long as a whole."""


async def read_within(seconds: float, device: Device, deliver: Deliver) -> None:
    """Read a device. Raises SlowReadError if that takes longer."""
    try:
        async with asyncio.timeout(seconds) as limit:
            await device.read(deliver)
    except TimeoutError:
        if limit.expired():
            raise SlowReadError(f"the read has not ended after {seconds:g} s") from None
        raise


@dataclass(frozen=True, kw_only=True)
class DeviceInputSettings(PolledInputSettings):
    """The keys that every input of devices has."""

    poll_seconds: float = 10.0
    """Seconds between two reads of a device."""

    # The extra that the input needs, and the modules that it brings. Only `open_devices` may
    # import them, so that a config can be read without them.
    extra: ClassVar[str] = ""
    libraries: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def keys_for_url(cls, url: str) -> dict[str, Any]:
        """The config keys that `probe URL` stands for. Its options add the others."""
        return {"url": url}

    def open_devices(self, context: DeviceContext) -> AbstractAsyncContextManager[Sequence[Device]]:
        """Make the devices, and open what they share, such as a UDP port. It contacts none.

        Raises OSError or UserError, after which the agent tries again.
        """
        raise NotImplementedError

    @property
    def has_libraries(self) -> bool:
        """Whether the input's extra is installed."""
        return all(map(find_spec, self.libraries))

    def require_libraries(self) -> None:
        """Raises UserError unless the input's extra is installed."""
        if not self.has_libraries:
            raise UserError(
                f"The {self.extra} input needs an extra. Install it with: "
                f"pip install 'sensegate[{self.extra}]'"
            )

    def open(self, context: AgentContext) -> Input:
        from sensegate_edge.inputs.device_loop import DeviceLoop

        self.require_libraries()
        return DeviceLoop(self, DeviceContext(context.state_dir, context.clock.now))
