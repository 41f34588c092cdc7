"""Turns a closed time bucket into releases, the aggregates that leave the gateway.

The bucket has a result for each stream (one device's attribute and channel). Streams that the
privacy policy does not tell apart, such as the rooms of a floor, are merged into one value if
they measure the same thing. Its channel is then the name of their sense, from a fixed list.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from math import fsum
from typing import NamedTuple, TypeVar

from sensegate_edge.core.readings import Field, Place, Released, Value, layout_of
from sensegate_edge.pipeline.release.aggregates import Aggregate, Stream
from sensegate_edge.pipeline.release.k_anonymity import group_rooms
from sensegate_edge.pipeline.release.like_streams import ADDS_UP_IN_A_DEVICE, channels_of
from sensegate_edge.pipeline.release.noise import PrivacyBudget
from sensegate_edge.pipeline.release.redactor import Redactor
from sensegate_models.attributes.vocabulary import OTHER

log = logging.getLogger(__name__)

_Key = TypeVar("_Key", bound=Hashable)

_HOW_TO_FIX_K = (
    "Give more devices a room in [[place]], lower k, or choose a policy that shows rooms, "
    'such as privacy = "3134".'
)


class _Result(NamedTuple):
    """One stream's figure for the bucket."""

    stream: Stream
    aggregate: Aggregate
    value: float


class _Group(NamedTuple):
    """The results that merge into one released value, and what that value is labelled with."""

    place: Place
    device: str | None
    channel: str | None
    results: list[_Result]


def summarise(
    redactor: Redactor, start: int, aggregates: Mapping[Stream, Aggregate], budget: PrivacyBudget
) -> list[Released]:
    """The releases of the bucket that begins at `start`: one for each place and device shown.

    The readings that no release counts as `summarised` are withheld.
    """
    rows: dict[tuple[Place, str | None], list[tuple[Field, Value]]] = defaultdict(list)
    summarised: Counter[tuple[Place, str | None]] = Counter()
    results = _results(redactor, start, aggregates)
    for alike in _group_by(
        results, lambda s: (s.attribute, s.unit, s.kind, s.path, s.channel)
    ).values():
        for group in _groups(redactor, start, alike):
            try:
                reading = _reading(redactor, group, budget)
            except Exception:
                log.exception("An aggregate of %s is withheld.", alike[0].stream.attribute)
                continue
            if reading:
                rows[group.place, group.device].append(reading)
                count = sum(result.aggregate.count for result in group.results)
                summarised[group.place, group.device] += count
    time = float(start) if redactor.policy.temporal else None
    releases = []
    for (place, device), readings in rows.items():
        fields, values = zip(*sorted(readings, key=repr), strict=True)
        layout, count = layout_of(fields), summarised[place, device]
        releases.append(Released(device, time, place, layout, list(values), None, summarised=count))
    return releases


def why_nothing(redactor: Redactor, streams: Iterable[Stream]) -> str:
    """Why a bucket released nothing. The recipient may see this, so it gives no count."""
    k = redactor.settings.k
    if not redactor.policy.groups_rooms:
        return "Its readings gave no usable aggregate."
    if not any(stream.place.room for stream in streams):
        return too_few_rooms(0, k)
    return (
        f"No attribute came from {k} rooms, each with a device of its own, which a group needs. "
        + _HOW_TO_FIX_K
    )


def too_few_rooms(rooms: int, k: int) -> str:
    """The message for an output whose site has fewer than k rooms."""
    return (
        f"It releases only groups of at least {k} rooms, and {rooms or 'no'} "
        f"{'room is' if rooms <= 1 else 'rooms are'} known. {_HOW_TO_FIX_K}"
    )


def public_order(released: Released) -> tuple[float, str]:
    """A sort key made only of what the recipient sees, so that the order tells it nothing."""
    shown = released.place, released.device, released.layout.fields, released.values
    return released.time or 0.0, repr(shown)


def _results(
    redactor: Redactor, start: int, aggregates: Mapping[Stream, Aggregate]
) -> list[_Result]:
    """The streams' figures. A stream that will be merged has its sense for a channel."""
    # The allow-list may have shrunk since the bucket opened.
    allowed = {one: sums for one, sums in aggregates.items() if redactor.kind(one.attribute)}
    merged = {
        stream: aggregate
        for stream, aggregate in allowed.items()
        if redactor.policy.identity != 2
        and not redactor.shows_name(stream.device, stream.place, start)
    }
    channels, results = channels_of(merged), []
    for stream, aggregate in allowed.items():
        if (value := aggregate.result()) is None:
            continue
        if stream not in merged:
            results.append(_Result(stream, aggregate, value))
        elif stream in channels:
            results.append(_Result(stream._replace(channel=channels[stream]), aggregate, value))
    if not redactor.settings.noise:
        return results
    # The privacy budget covers one figure for each room and attribute: one unit, of the main sense.
    return [
        result._replace(stream=result.stream._replace(unit=unit))
        for result in results
        if result.stream.unit in (None, unit := redactor.usual_unit(result.stream.attribute))
        and result.stream.channel is None
    ]


def _groups(redactor: Redactor, start: int, results: list[_Result]) -> Iterator[_Group]:
    """Sort the results of one attribute and channel into groups. Each joins one at most."""

    def label(stream: Stream) -> tuple[Place, str | None, str | None]:
        place, device, channel = redactor.place(stream.place), stream.device, stream.channel
        if redactor.shows_name(device, stream.place, start):
            return place, device, channel
        if redactor.policy.identity != 2:
            return place, None, channel
        return place, redactor.pseudonym(start, device), redactor.pseudonym(start, device, channel)

    if not redactor.policy.groups_rooms:
        yield from (_Group(*shown, alike) for shown, alike in _group_by(results, label).items())
        return
    policy, settings = redactor.policy, redactor.settings
    for place, within in group_rooms(
        results, lambda one: (one.stream.place, one.stream.device), policy.spatial, settings.k
    ):
        yield _Group(place, None, within[0].stream.channel, within)


def _reading(
    redactor: Redactor, group: _Group, budget: PrivacyBudget
) -> tuple[Field, Value] | None:
    """A group's field and value, as the recipient sees them."""
    stream, aggregate, _ = group.results[0]
    if noise := redactor.settings.noise:
        rooms = [_merge(room) or 0.0 for room in _group_by(group.results, _room).values()]
        value = budget.noisy_mean(noise, group.place, stream.attribute, rooms)
    elif (merged := _merge(group.results)) is None:
        return None
    else:
        value = merged
    is_named = group.device == stream.device
    shows_path = redactor.shows_paths and (is_named or stream.attribute == OTHER)
    path = aggregate.path if shows_path else None
    unit_guessed = is_named and aggregate.unit_guessed
    field = Field(stream.attribute, group.channel, stream.unit, path, unit_guessed)
    return field, redactor.value(value, stream.kind)


def _merge(results: list[_Result]) -> float | None:
    """Merge channels into devices, devices into rooms and then rooms, so each weighs equally."""
    if len(results) == 1:
        return results[0].value
    kind = results[0].aggregate

    def merge(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return kind.merge(known) if known else None

    def merge_device(channels: list[_Result]) -> float | None:
        values = [one.value for one in channels]
        return fsum(values) if kind.stream.attribute in ADDS_UP_IN_A_DEVICE else kind.merge(values)

    return merge(
        merge(map(merge_device, _group_by(room, lambda stream: stream.device).values()))
        for room in _group_by(results, _room).values()
    )


def _room(stream: Stream) -> tuple[str | None, ...]:
    return stream.place[:3]


def _group_by(results: list[_Result], key: Callable[[Stream], _Key]) -> dict[_Key, list[_Result]]:
    groups: dict[_Key, list[_Result]] = defaultdict(list)
    for result in results:
        groups[key(result.stream)].append(result)
    return groups
