"""Redacts alerts, so that they show no more of a device, a place or a time than readings do.

An incident is an alert with its handle, an opaque id. Under a policy with time buckets, alerts wait
for their bucket's end. If it also groups rooms, they name only places with k rooms or more.
The alerts of `[[alert]]` rules are the exception: an output that names the rule gets them at once.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from math import inf

from sensegate_common.alerts.kinds import KINDS
from sensegate_edge.core.alerts import Incident, ReleasedAlert
from sensegate_edge.core.readings import NOWHERE, Place
from sensegate_edge.pipeline.release.aggregates import Stream
from sensegate_edge.pipeline.release.k_anonymity import has_k_rooms
from sensegate_edge.pipeline.release.redactor import Redactor
from sensegate_models.privacy.buckets import Span

# The lowest Activity level at which each kind of alert may leave. A verdict says something about
# the value, so it needs level 1. Kinds that are not listed leave only if the policy hides nothing.
_MIN_ACTIVITY = {"silent": 0, "untrusted": 1}

# Each place and attribute that k rooms reported. The attribute None stands for any.
Groups = set[tuple[Place, str | None]]


def redact_alerts(
    redactor: Redactor,
    incidents: Sequence[Incident],
    span: Span | None = None,
    streams: Iterable[Stream] = (),
    is_limited: bool = False,
) -> list[ReleasedAlert]:
    """What may leave of some alerts. Those that may not leave at all are left out.

    Args:
        span: The bucket in which they were held, if the policy has buckets.
        streams: Those that were heard in that bucket.
        is_limited: They come from places that have a stricter policy than the output.
    """
    policy = redactor.policy
    if not incidents or redactor.settings.noise:  # an alert cannot be made differentially private
        return []
    groups = _k_anonymous_groups(streams, redactor.settings.k) if policy.groups_rooms else set()
    if policy.groups_rooms and is_limited and (NOWHERE, None) not in groups:
        return []  # even with no place, it could only be about those few rooms
    released = []
    for alert, handle, reported in incidents:
        attribute = alert.attribute
        about = [attribute] if attribute else reported
        if not (redactor.settings.hides_nothing or any(map(redactor.kind, about))):
            continue  # a silent motion sensor says that the room is empty
        if not (policy.hides_nothing or policy.activity >= _MIN_ACTIVITY.get(alert.kind, inf)):
            continue
        time = alert.time if span is None else float(span[0])
        place = _widened(alert.place, redactor, groups)
        if policy.groups_rooms and (place, attribute) not in groups:
            attribute = None
        named = redactor.shows_name(alert.device, alert.place, time)
        released.append(
            ReleasedAlert(
                time if policy.temporal else None,
                alert.kind,
                alert.state,
                handle,
                alert.device if named else None,
                place,
                attribute,
                alert.channel if named else None,
                alert.reason if policy.hides_nothing else None,
                time_end=float(span[1]) if span and policy.temporal else None,
            )
        )
    return released


def redact_rule_alert(
    redactor: Redactor, incident: Incident, groups: Callable[[], Groups]
) -> list[ReleasedAlert]:
    """An alert of an `[[alert]]` rule, if it may leave. `groups` gives the places with k rooms."""
    alert, policy = incident.alert, redactor.policy
    is_shown = policy.hides_nothing and redactor.lists(alert.attribute or "")
    if not (is_shown or alert.rule in redactor.settings.alerts):
        return []
    named = redactor.shows_name(alert.device, alert.place, alert.time)
    released = ReleasedAlert(
        alert.time if policy.temporal else None,
        alert.kind,
        alert.state,
        incident.handle,
        alert.device if named else None,
        _widened(alert.place, redactor, groups() if policy.groups_rooms else set()),
        alert.attribute,
        alert.channel if named else None,
        alert.reason if is_shown else None,  # it has the value
        alert.rule,
    )
    return [released]


def redact_gateway_fault(redactor: Redactor, incident: Incident) -> ReleasedAlert:
    """An alert about the gateway itself. It leaves at once, with a fixed text for its detail."""
    alert = incident.alert
    time = alert.time if redactor.policy.temporal else None
    reason = KINDS[alert.kind].what
    return ReleasedAlert(
        time, alert.kind, alert.state, incident.handle, None, NOWHERE, None, None, reason
    )


class RoomGroups:
    """The places in which k rooms have been heard lately, for alerts that cannot wait to see."""

    def __init__(self) -> None:
        self._outside: dict[tuple[Place, str], Stream] = {}  # of devices not in an open bucket
        self._groups: Groups = set()
        self._counted = -1  # streams, when `_groups` was worked out

    def note_closed(self, streams: Iterable[Stream]) -> None:
        """Keep one stream of each device in a bucket that has closed."""
        self._outside = {(one.place, one.device): one for one in streams}
        self._counted = -1

    def note_deferred(self, stream: Stream) -> None:
        """Count a device whose readings wait outside the buckets for the gateway's clock."""
        if (stream.place, stream.device) not in self._outside:
            self._outside[stream.place, stream.device] = stream
            self._counted = -1

    def find(self, open_buckets: Sequence[Collection[Stream]], k: int) -> Groups:
        if self._counted != (count := sum(map(len, open_buckets))):
            self._groups = _k_anonymous_groups(chain(self._outside.values(), *open_buckets), k)
            self._counted = count
        return self._groups


def alert_order(alert: ReleasedAlert) -> tuple[float, str, bool]:
    """A sort key that tells the recipient nothing, since handles are random to it."""
    return alert.time or 0.0, alert.handle, alert.state == "cleared"


def _widened(place: Place, redactor: Redactor, groups: Groups) -> Place:
    """As much of a place as the policy shows, and under grouping, as k rooms share."""
    place = redactor.place(place)
    if not redactor.policy.groups_rooms:
        return place
    wider = (Place(*place[:depth]) for depth in (2, 1))
    return next((one for one in wider if (one, None) in groups), NOWHERE)


def _k_anonymous_groups(streams: Iterable[Stream], k: int) -> Groups:
    members: dict[tuple[Place, str | None], set[tuple[Place, str]]] = defaultdict(set)
    for stream in streams:
        for depth in range(3):
            for attribute in (None, stream.attribute):
                members[Place(*stream.place[:depth]), attribute].add((stream.place, stream.device))
    return {key for key, within in members.items() if has_k_rooms(within, k)}
