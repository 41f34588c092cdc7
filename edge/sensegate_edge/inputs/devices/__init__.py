"""The contract of the inputs that read meters, inverters and controllers.

Such an input has a subclass of `DeviceInputSettings`, and a `Device` that is read once at each
call. The agent, `check` and `probe` all use these. The schedule, the back-off, the timeout and the
`silent` alert are in `loop.py`.
"""

import re
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, ClassVar

from sensegate_common.errors import UserError
from sensegate_edge.inputs import Input
from sensegate_edge.inputs.devices.device import (
    Deliver,
    Device,
    DeviceContext,
    SlowReadError,
    read_within,
)
from sensegate_edge.inputs.devices.loop import DeviceLoop
from sensegate_edge.inputs.devices.subdevices import SubdeviceSplitter
from sensegate_edge.inputs.polling import PolledInputSettings
from sensegate_edge.pipeline.context import AgentContext

__all__ = [
    "Deliver",
    "Device",
    "DeviceContext",
    "DeviceInputSettings",
    "PointInputSettings",
    "SlowReadError",
    "read_within",
]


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

    def deliver_to(self, deliver: Deliver) -> Deliver:
        """What one of its devices is to deliver to, so that its values reach `deliver`."""
        return deliver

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
        self.require_libraries()
        shared = DeviceContext(context.state_dir, context.clock.now)
        return DeviceLoop(
            self.extra,
            self.open_devices,
            self.deliver_to,
            shared,
            context.journal,
            self.poll_seconds,
        )


@dataclass(frozen=True, kw_only=True)
class PointInputSettings(DeviceInputSettings):
    """The keys of the inputs whose devices have named points."""

    subdevices: str | None = None
    """A regular expression, such as `'VAV-[0-9]+'`. Points whose names have the same match are a
    device of their own, with the match as one more level of its name and topic."""

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            re.compile(self.subdevices or "")
        except re.error as error:
            raise ValueError(f"subdevices is no regular expression: {error}.") from None

    def deliver_to(self, deliver: Deliver) -> Deliver:
        return SubdeviceSplitter(self.subdevices, deliver) if self.subdevices else deliver
