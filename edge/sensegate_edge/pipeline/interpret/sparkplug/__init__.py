"""Sparkplug B, whose births describe the metrics that later messages may name only by an alias.

This module reads topics. The others are imported only when such a message arrives.
"""

import re
from typing import NamedTuple

from sensegate_edge.core.readings import Message

NAMESPACE = "spBv1.0/"
SNAPSHOT = "sparkplug births"
MAX_NODES = 10_000

_match_topic = re.compile(
    r"spBv1\.0/([^/]+)/(?:N(BIRTH|DATA|DEATH)/([^/]+)|D(BIRTH|DATA|DEATH)/([^/]+)/([^/]+))"
).fullmatch


class Topic(NamedTuple):
    """The parts of the topic of a birth, a death or data."""

    kind: str  # BIRTH, DATA or DEATH
    node: str  # "GROUP/NODE"
    device: str  # "GROUP/NODE/DEVICE", or `node` for the edge node's own metrics


def parse_topic(text: str) -> Topic | None:
    """None for any other topic, such as that of a command or of a host's state."""
    if not (match := _match_topic(text)):
        return None
    group, node_kind, own, device_kind, parent, device = match.groups()
    node = f"{group}/{own or parent}"
    return Topic(node_kind or device_kind, node, f"{node}/{device}" if device else node)


def sparkplug_topic(message: Message) -> Topic | None:
    """None unless it is Sparkplug. A payload that something has turned into JSON is not."""
    return None if message.payload[:1] == b"{" else parse_topic(message.topic)


def topic_of(device: str, kind: str) -> str:
    """The topic of a node's or a device's messages of one kind, such as DATA or CMD."""
    group, _, rest = device.partition("/")
    return f"{NAMESPACE}{group}/{'D' if '/' in rest else 'N'}{kind}/{rest}"
