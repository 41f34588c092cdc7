"""A subscription to the values of variables, which notices when it has stopped working."""

import time
from collections.abc import Callable, Sequence
from math import ceil

from asyncua import ua

from sensegate_edge.inputs.opcua.connection import REQUEST_SECONDS
from sensegate_edge.inputs.opcua.services import Services

OnValues = Callable[[list[tuple[int, ua.DataValue]]], None]

_MAX_PUBLISHING_SECONDS = 1  # for which the server holds a change back
_KEEP_ALIVE_SECONDS = 5
_LIFETIME_KEEP_ALIVES = 12
_MAX_NOTIFICATIONS = 1000  # in one message, so that decoding it holds up nothing else for long
_SEMANTICS_CHANGED = 0x4000  # a status code's bit: a property such as the unit has changed
_REFUSALS = (
    ua.uaerrors.BadServiceUnsupported,
    ua.uaerrors.BadNotImplemented,
    ua.uaerrors.BadNotSupported,
    ua.uaerrors.BadTooManySubscriptions,
)


class Subscription:
    """Passes on the changes of some nodes, each with the node's index as its handle.

    Attributes:
        refused: The handles that the server does not monitor, which must be polled.
        has_missed_values: A message was lost, so all values must be read. The reader resets it.
        is_outdated: A variable's unit has changed, so nothing more is passed on.
    """

    def __init__(self, services: Services, nodes: Sequence[ua.NodeId], on_values: OnValues) -> None:
        self._services, self._nodes, self._on_values = services, nodes, on_values
        self.refused: Sequence[int] = range(len(nodes))
        self.has_missed_values = self.is_outdated = False
        self._id: int | None = None
        self._next_number: int | None = None
        self._ended_by: str | None = None
        self._heard_at = self._max_quiet_seconds = 0.0

    async def start(self, seconds: float) -> None:
        """Have the nodes sampled every so many seconds. The server first sends each value."""
        publishing_seconds = min(seconds, _MAX_PUBLISHING_SECONDS)
        keep_alive_count = ceil(_KEEP_ALIVE_SECONDS / publishing_seconds)
        request = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=ua.Double(publishing_seconds * 1000),
            RequestedLifetimeCount=ua.UInt32(keep_alive_count * _LIFETIME_KEEP_ALIVES),
            RequestedMaxKeepAliveCount=ua.UInt32(keep_alive_count),
            MaxNotificationsPerPublish=ua.UInt32(_MAX_NOTIFICATIONS),
        )
        try:
            granted = await self._services.client.create_subscription(request, self._on_message)
        except _REFUSALS:
            return
        keep_alive_ms = granted.RevisedPublishingInterval * max(granted.RevisedMaxKeepAliveCount, 1)
        self._max_quiet_seconds = 2 * keep_alive_ms / 1000 + REQUEST_SECONDS
        self._id = granted.SubscriptionId
        accepted = await self._services.monitor(self._id, self._nodes, seconds)
        self.refused = [handle for handle, is_accepted in enumerate(accepted) if not is_accepted]
        self._heard_at = time.monotonic()

    def check(self) -> None:
        """Raise ConnectionError if the server has ended it, or sends not even keep-alives."""
        if self._ended_by:
            raise ConnectionError(f"the subscription has ended ({self._ended_by})")
        if self._id is not None and time.monotonic() - self._heard_at > self._max_quiet_seconds:
            raise ConnectionError("the subscription's keep-alive messages have stopped")

    def _on_message(self, result: ua.PublishResult) -> None:
        self._heard_at = time.monotonic()
        message = result.NotificationMessage
        notifications: Sequence[object] = message.NotificationData or ()
        # A keep-alive carries the number that the next message with data will have.
        self.has_missed_values |= self._next_number not in (None, message.SequenceNumber)
        self._next_number = message.SequenceNumber + bool(notifications)
        for notification in notifications:
            if isinstance(notification, ua.StatusChangeNotification):
                self._ended_by = notification.Status.name
            elif isinstance(notification, ua.DataChangeNotification):
                values = [
                    (one.ClientHandle, one.Value) for one in notification.MonitoredItems or ()
                ]
                self.is_outdated |= any(
                    data.StatusCode and data.StatusCode.value & _SEMANTICS_CHANGED
                    for _, data in values
                )
                if not self.is_outdated:
                    self._on_values(list(values))
