"""One meter, inverter or controller, as the agent, `check` and `probe` see it."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sensegate_edge.core.points import PointUpdate
from sensegate_edge.core.readings import Message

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
        must then prove that the device still answers, and need deliver nothing. An update may be
        processed later, so its lists must not be changed.

        Raises:
            OSError, UserError: The device does not answer, or answers wrongly. The text names the
                cause. Any other exception is logged as a fault in SenseGate.
        """
        raise NotImplementedError

    async def close(self) -> None:
        """Disconnect. It follows each failed or cancelled read, and a later read may follow it."""

    async def hints(self) -> Sequence[str]:
        """For `probe`, after a read: what looks wrong, each with its fix. It may read more."""
        return ()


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
