"""Decides which of a bucket's streams may be combined, and which would be counted twice.

Streams are combined only within one sense, such as room air or exported energy. Within a device, a
total stands for its phases, tariffs and daily counters. A device that is heard on two topics under
two names counts once.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import get_args

from sensegate_edge.core.senses import (
    Period,
    Sense,
    names_ducted_air,
    names_main_sense,
    names_room_air,
    sense_of,
)
from sensegate_edge.pipeline.release.aggregates import Aggregate, MeterIncrease, Stream
from sensegate_models.attributes.lexicon import terms

ADDS_UP_IN_A_DEVICE = ("power", "reactive_power", "apparent_power")
MAX_TOTAL_SILENCE = 3 * 3600  # after this, a device's parts and periods stand in for its total
_CLIMATE = frozenset(("humidity", "temperature_setpoint", "co2"))
_WEATHER = frozenset(("wind_speed", "wind_direction", "rain", "rain_rate"))
_PHASES = frozenset(frozenset((f"phase{number}",)) for number in (1, 2, 3))
_PERIODS = get_args(Period)


def channels_of(aggregates: Mapping[Stream, Aggregate]) -> dict[Stream, str | None]:
    """The channel under which each stream is combined with others. Those left out join none."""
    # What each device measures: its attributes, and the senses of its temperatures.
    measured: dict[str, set[str]] = defaultdict(set)
    for stream, aggregate in aggregates.items():
        measured[stream.device].add(stream.attribute)
        if stream.attribute == "temperature":
            name = sense_of(stream.attribute, stream.channel, aggregate.path).name
            measured[stream.device].add(f"{name} temperature")
    channels: dict[Stream, str | None] = {}
    additive: dict[object, dict[Stream, Sense]] = defaultdict(dict)
    currents: dict[object, dict[Stream, Sense]] = defaultdict(dict)
    for stream, aggregate in aggregates.items():
        sense = _sense_in_device(stream, aggregate.path, measured[stream.device])
        if stream.kind == "label":
            channels[stream] = None
        elif sense.statistic:
            if not (sense.name or stream.kind == "meter" or sense.statistic == "spread"):
                channels[stream] = sense.statistic
        elif stream.kind == "meter" or stream.attribute in ADDS_UP_IN_A_DEVICE:
            additive[stream._replace(channel=sense.name)][stream] = sense
        elif stream.attribute == "current":
            currents[stream._replace(channel=sense.name)][stream] = sense
        else:
            channels[stream] = sense.name
    for senses in currents.values():
        # Beside its phases, a device's own figure may be their sum or their mean.
        has_phases = _has_three_phases([sense.part for sense in senses.values()])
        channels |= {
            one: sense.name
            for one, sense in senses.items()
            if sense.part in _PHASES or not has_phases
        }
    _add_missing_meters(additive, aggregates, measured)
    for senses in additive.values():
        channels |= {one: senses[one].name for one in _disjoint(senses) if one in aggregates}
    _drop_combined(channels)
    meters = (one for one in map(aggregates.get, channels) if isinstance(one, MeterIncrease))
    for stream in list(_repeated(meters, channels)):
        del channels[stream]
    return channels


def _drop_combined(channels: dict[Stream, str | None]) -> None:
    """A hub's sum over other devices counts only in a room where none of them reports."""

    def group(stream: Stream) -> tuple[object, ...]:
        return stream.place[:3], stream.attribute, channels[stream]

    if sums := {one for one in channels if "combined" in sense_of(one.attribute, one.channel).part}:
        covered = {group(stream) for stream in channels if stream not in sums}
        for stream in sums:
            if group(stream) in covered:
                del channels[stream]


def _sense_in_device(stream: Stream, path: str | None, measured: set[str]) -> Sense:
    """A stream's sense. Where its own names give none, what else its device measures may."""
    attribute, channel = stream.attribute, stream.channel
    sense, own = (
        sense_of(attribute, channel, path, stream.device),
        sense_of(attribute, channel, path),
    )
    has_water = "supply_water temperature" in measured
    if own.name == "return" and has_water and not names_ducted_air(channel, path):
        return sense._replace(name="return_water")
    if own.name or names_main_sense(channel):
        return sense
    name = sense.name
    if attribute in ("energy", "power"):
        if has_water and "volume" in measured and measured.isdisjoint(("voltage", "current")):
            name = "heat"
    elif attribute in ("temperature", "humidity", "dew_point") and measured & _WEATHER:
        name = name if _is_extra_sensor(sense) else "outdoor"
    elif attribute == "temperature" and measured.isdisjoint(_CLIMATE):
        # A relay or plug that meters power reports its own temperature, unless it says otherwise.
        if "power" in measured and not names_room_air(channel, path):
            name = "device"
        elif "soil_moisture" in measured and not names_room_air(channel, path):
            name = "soil"
    return sense._replace(name=name)


def _is_extra_sensor(sense: Sense) -> bool:
    """A weather station's numbered or named extra sensors may be indoors."""
    return any(
        word.isdigit() or any(term.concept == "place.room" for term in terms(word))
        for word in sense.part
    )


def _add_missing_meters(
    additive: dict[object, dict[Stream, Sense]],
    aggregates: Mapping[Stream, Aggregate],
    measured: Mapping[str, set[str]],
) -> None:
    """A total that misses this bucket brings its increase to a later one, so it still counts."""
    meter = next((one for one in aggregates.values() if isinstance(one, MeterIncrease)), None)
    for stream, known in meter.meters.series.items() if meter else ():
        if meter and stream not in aggregates and known[0].time > meter.span[0] - MAX_TOTAL_SILENCE:
            sense = _sense_in_device(stream, None, measured.get(stream.device, set()))
            additive.get(stream._replace(channel=sense.name), {})[stream] = sense


def _disjoint(senses: Mapping[Stream, Sense]) -> list[Stream]:
    """Of one device's streams of one sense, those that cover everything once."""
    if len(senses) == 1:
        return list(senses)

    def rank(stream: Stream) -> tuple[int, bool, str]:
        """Beside what was imported, a plain total may also count what was exported."""
        channel = stream.channel or ""
        return _PERIODS.index(senses[stream].period), "import" not in channel, channel

    best: dict[frozenset[str], Stream] = {}
    for stream in sorted(senses, key=rank):
        if senses[stream].period != "past":
            best.setdefault(senses[stream].part, stream)
    containing = defaultdict(list)
    for part in best:
        containing[min(part, default="")].append(part)
    parts = [
        part
        for part in best
        if not any(other < part for word in ("", *part) for other in containing.get(word, ()))
    ]
    # What comes from the grid is also in what the loads take.
    parts = [part for part in parts if "grid" not in part] or parts
    # Phases and tariffs each divide the whole, so only one of the two is used.
    if any(_has(part, "tariff") for part in parts):
        parts = [part for part in parts if _has(part, "tariff") or not _has(part, "phase")]
    if _has_three_phases(parts):  # they cover the device, whatever it calls their total
        parts = [part for part in parts if part in _PHASES]
    return [best[part] for part in parts]


def _has_three_phases(parts: list[frozenset[str]]) -> bool:
    """Beside another number or letter, as in outlets A to D, the first three are no phases."""
    is_series = any(word.isdigit() or len(word) == 1 for part in parts for word in part)
    return _PHASES.issubset(parts) and not is_series


def _has(part: frozenset[str], prefix: str) -> bool:
    return any(word.startswith(prefix) for word in part)


def _repeated(
    meters: Iterable[MeterIncrease], channels: Mapping[Stream, str | None]
) -> Iterable[Stream]:
    """The meters that show the same total and increase as another one in their room or device."""
    alike: dict[object, list[MeterIncrease]] = defaultdict(list)
    for meter in meters:
        stream = meter.stream
        if meter.last_value and meter.result() and not meter.meters.is_per_interval(stream):
            quantity = stream.attribute, stream.unit, channels[stream]
            alike[quantity, stream.place[:3]].append(meter)
            alike[quantity, stream.device, stream.channel].append(meter)
    repeated: set[Stream] = set()
    for group in alike.values():
        group.sort(key=lambda meter: (meter.last_value, repr(meter.stream)))
        for first, second in pairwise(group):
            if _is_same_meter(first, second):
                repeated.add(second.stream)
    return repeated


def _is_same_meter(first: MeterIncrease, second: MeterIncrease) -> bool:
    one, other = first.stream, second.stream
    if one.device == other.device:
        if one.place == other.place:
            return False  # two of its channels
    elif first.path == second.path and _are_siblings(one.device, other.device):
        return False
    increases = abs(first.result() or 0.0), abs(second.result() or 0.0)
    step = 1.5 * max(increases[0] / max(first.count, 1), increases[1] / max(second.count, 1))
    total = first.last_value or 0.0
    tolerance = step if abs(total) > 50 * step else 1e-9
    is_same_total = abs(total - (second.last_value or 0.0)) <= tolerance
    return is_same_total and abs(increases[0] - increases[1]) <= step


def _are_siblings(first: str, second: str) -> bool:
    """Whether two names differ in one level, as those of two devices of one model do."""
    levels, others = first.split("/"), second.split("/")
    return len(levels) == len(others) and sum(map(str.__ne__, levels, others)) == 1
