"""Turns the scores of a table's flows into a `traffic_trust` reading for each device.

A device's trust is an exponential moving average, over about 20 flows, of the probability that a
flow is benign. It is held in memory only. The traffic monitor publishes by the same rules.
"""

from collections import OrderedDict
from dataclasses import dataclass
from math import inf

from sensegate_edge.core.readings import (
    UNKNOWN,
    Field,
    Judgement,
    Message,
    Place,
    Sample,
    layout_of,
)

ATTRIBUTE = "traffic_trust"
MAX_DEVICES = 10_000
_AVERAGED_FLOWS = 20
_MIN_FLOWS = 3  # with fewer, the verdict is unknown
PUBLISH_SECONDS = 60
_MIN_URGENT_CHANGE = 0.1  # a change in trust that is published at once
_LAYOUT = layout_of((Field(ATTRIBUTE, None, None, None),))


def judge(trust: float, flows: int) -> Judgement:
    """The verdict on a device of which this many flows have been scored."""
    if flows < _MIN_FLOWS:
        return UNKNOWN
    if trust < 0.5:
        return Judgement(trust, "untrusted", "its traffic looks like an attack")
    return Judgement(trust, "trusted")


def has_changed(judgement: Judgement, published: Judgement) -> bool:
    """Whether a judgement is so unlike the last that was published that it must not wait."""
    change = abs((judgement.trust or 0) - (published.trust or 0))
    return judgement.verdict != published.verdict or change >= _MIN_URGENT_CHANGE


def trust_sample(
    origin: tuple[str, str, Place], time: float, now: float, trust: float, judgement: Judgement
) -> Sample:
    """One `traffic_trust` reading. `origin` is the device's name, topic and place."""
    device, topic, place = origin
    return Sample(device, time, now, topic, _LAYOUT, [trust], judgements=(judgement,), place=place)


@dataclass(slots=True)
class _DeviceState:
    flows: int = 0
    trust: float = 1
    published: Judgement = UNKNOWN
    published_at: float = -inf


class DeviceTrust:
    """The trust of the `MAX_DEVICES` devices that were heard most recently."""

    def __init__(self) -> None:
        self._devices: OrderedDict[str, _DeviceState] = OrderedDict()
        self._unpublished: dict[str, Message] = {}  # each device's last flow, if it is new

    def observe(self, name: str, attack_probability: float, message: Message) -> None:
        """Update the trust of the device `name` with one scored flow."""
        if (device := self._devices.get(name)) is None:
            if len(self._devices) >= MAX_DEVICES:
                self._unpublished.pop(self._devices.popitem(last=False)[0], None)
            device = self._devices[name] = _DeviceState()
        self._devices.move_to_end(name)
        device.flows += 1
        device.trust += (1 - attack_probability - device.trust) / min(device.flows, _AVERAGED_FLOWS)
        self._unpublished[name] = Message(message.topic, b"", message.arrival, place=message.place)

    def samples(self, now: float) -> list[Sample]:
        """The readings that are due: one a minute for a device with new flows, or at once if its
        trust or verdict has changed.
        """
        samples = []
        for name, last in list(self._unpublished.items()):
            device = self._devices[name]
            trust = round(device.trust, 3)
            judgement = judge(trust, device.flows)
            if (
                has_changed(judgement, device.published)
                or now - device.published_at >= PUBLISH_SECONDS
            ):
                device.published, device.published_at = judgement, now
                del self._unpublished[name]
                origin = name, last.topic, last.place
                samples.append(trust_sample(origin, now, now, trust, judgement))
        return samples
