"""What a device has exchanged with one endpoint, and whether it does so at regular intervals.

An endpoint is one port on one peer.
"""

import math
from bisect import bisect
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from sensegate_models.traffic.connections import Connection

_MIN_CONTACT_GAP_SECONDS = 10  # connections closer together than this are one contact
_MIN_CONTACTS = 8  # before regularity is judged
_MAX_CONTACTS = 13
_MAX_SIZE_RATIO = 1.05  # between exchanges that count as alike


@dataclass(slots=True)
class Endpoint:
    """A device's history with one endpoint.

    Attributes:
        first_age: For how many seconds the device had been watched when it first went there.
        first_time: When that was.
        network: Its `network_key`.
        is_familiar: The device already used several addresses of that network, as it does for a
            cloud service whose name resolves to many.
        contacts: The start times of the latest contacts, in order.
        count: The contacts ever made.
        answers: The connections that were answered.
        log_sent: A running mean of the log of their bytes, as is `log_received`.
        period: The median seconds between contacts, or 0 before there are three.
        regular_since: When the present run of regular contacts began, if there is one.
        is_beacon: The verdict on its regular contacts, once there is one.
        is_accepted: The operator has marked the device's contacts with it as good.
    """

    first_age: float
    first_time: float
    network: int
    is_familiar: bool
    contacts: list[float] = field(default_factory=list)
    count: int = 0
    answers: int = 0
    log_sent: float = 0
    log_received: float = 0
    period: float = 0
    regular_since: float | None = None
    is_beacon: bool | None = None
    is_accepted: bool = False

    def add(self, connection: Connection) -> bool:
        """Note a connection, and return whether it is a new contact."""
        start, contacts = connection.start, self.contacts
        if connection.is_answered:
            self.answers += 1
            weight = 1 / min(self.answers, _MAX_CONTACTS)
            self.log_sent += (math.log1p(connection.bytes_sent) - self.log_sent) * weight
            self.log_received += (
                math.log1p(connection.bytes_received) - self.log_received
            ) * weight
        elif not self.answers:
            self.log_sent = max(self.log_sent, math.log1p(connection.bytes_sent))
        at = bisect(contacts, start)
        if any(
            abs(start - t) < _MIN_CONTACT_GAP_SECONDS for t in contacts[max(at - 1, 0) : at + 1]
        ):
            return False
        if at == 0 and len(contacts) == _MAX_CONTACTS:  # the log has gone back in time
            contacts.clear()
        contacts.insert(at, start)
        del contacts[:-_MAX_CONTACTS]
        self.count += 1
        if len(contacts) >= 3:
            self._update_regularity()
        return True

    @property
    def regular_seconds(self) -> float:
        """For how long its contacts have been regular."""
        return 0 if self.regular_since is None else self.contacts[-1] - self.regular_since

    def takes_over_from(self, older: "Endpoint") -> bool:
        """Whether this looks like an older service at a new address.

        It does if it exchanges the same amounts. They may differ by a factor of two if the
        provider is the same, or if it took up the schedule just as the older one left it.
        """
        if not (older.period and older.answers and self.answers) or older.is_beacon:
            return False
        sent, received = self.log_sent - older.log_sent, self.log_received - older.log_received
        size_ratio = math.exp(max(abs(sent), abs(received)))
        is_handover = (
            2 / 3 < self.period / older.period < 1.5
            and -self.period < self.first_time - older.contacts[-1] < 3 * self.period
            and older.regular_since is not None
        )
        return size_ratio < (2 if is_handover or self.network == older.network else _MAX_SIZE_RATIO)

    def _update_regularity(self) -> None:
        gaps = [later - earlier for earlier, later in pairwise(self.contacts)]
        self.period = period = median(gaps)
        # The band allows for a jitter of 50%. Random times have 40% of their gaps in it.
        share = sum(0.45 * period <= gap <= 1.7 * period for gap in gaps) / len(gaps)
        if len(self.contacts) < _MIN_CONTACTS or share < 0.5 or max(gaps) > 10 * period:
            self.regular_since = None
        elif share >= 0.8 and self.regular_since is None:
            self.regular_since = self.contacts[0]
