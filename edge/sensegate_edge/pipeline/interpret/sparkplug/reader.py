"""Turns Sparkplug B messages into updates of typed points, and deaths into notices.

An alias is applied only while the node's sequence numbers show that no message was missed since
the birth that defined it. A metric that has its name needs no birth.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from zlib import crc32

import orjson

from sensegate_edge.core.points import MAX_POINTS, MAX_POINTS_IN_ALL, PointUpdate
from sensegate_edge.core.readings import BadMessageError, Message
from sensegate_edge.pipeline.interpret.limits import MAX_TOPIC_LENGTH
from sensegate_edge.pipeline.interpret.sources.availability import Notice
from sensegate_edge.pipeline.interpret.sparkplug import MAX_NODES, SNAPSHOT, Topic, payloads
from sensegate_edge.pipeline.interpret.sparkplug.births import SEQUENCE_NUMBERS, Birth, EdgeNode
from sensegate_edge.store.journal import Journal
from sensegate_proto.sparkplug_pb2 import Metric, Payload

log = logging.getLogger(__name__)

MAX_EXTENSIONS = 100  # of one birth, since each has all of its points planned again
# After a longer stop, a sequence number that seems to follow on is too likely to be chance.
MAX_STOP_SECONDS = 3600
# A snapshot apart from the births, since each message changes it.
_SEQUENCES = "sparkplug sequences"
_FIX = "Make the node send its births again, or set request_rebirth = true on the input"


class SparkplugReader:
    """Keeps the births of all nodes, in the journal too.

    Args:
        on_notice: Is told when a node or device goes online or offline.
        on_set_aside: Is given a message of which only a part could be read, and the reason.
    """

    def __init__(
        self, on_notice: Callable[[Notice], None], on_set_aside: Callable[[Message, str], None]
    ) -> None:
        self._on_notice, self._on_set_aside = on_notice, on_set_aside
        self._nodes: dict[str, EdgeNode] = {}
        self._size = 0  # the births and their metrics, in all
        self._has_new_births = self._has_new_numbers = False

    def read(self, topic: Topic, message: Message) -> PointUpdate | None:
        """The message's values. Raises BadMessageError if none can be read."""
        try:
            return self._read(topic, message)
        except BadMessageError:
            self.forget_values(topic.node)  # it may have changed any of them, or been a death
            raise

    def resting(self, node_name: str, now: float) -> list[PointUpdate]:
        """The values of a node and its devices that hold, and have not come since the last call."""
        node = self._nodes.get(node_name)
        births = node.births.values() if node else ()
        updates = (update for birth in births for update in birth.held.resting(lambda: now))
        return [replace(update, omits_meters=True) for update in updates]

    def forget_values(self, node_name: str) -> None:
        """Stop repeating the values of a node and its devices, since they may have changed."""
        if node := self._nodes.get(node_name):
            for birth in node.births.values():
                birth.held.clear()

    def _read(self, topic: Topic, message: Message) -> PointUpdate | None:
        is_retained = message.sent_after == 0
        node = self._node(topic)
        if is_retained and (topic.kind != "BIRTH" or topic.device in node.births):
            return None  # the specification retains none of these, so it is of any age
        checksum = crc32(message.payload, crc32(message.topic.encode()))
        earlier, node.last_checksum = node.last_checksum, checksum
        if checksum == earlier and topic.kind == "DATA" and node.last_seq is not None:
            return None  # a second copy, as from overlapping subscriptions
        if topic.kind == "BIRTH":  # before the decoding, which may fail
            self._outdate(self._births_under(topic, node))
        payload = payloads.decode(message.payload)
        was_in_order = not node.awaited
        self._follow_sequence(topic, node, payload)
        if node.awaited:
            self.forget_values(topic.node)
        if topic.kind == "DEATH":
            self._note_death(topic, node, payload)
            return None
        if topic.kind == "BIRTH":
            named = ((payloads.text(one.name), one) for one in payload.metrics if one.name)
            metrics = payloads.flatten(named)
            birth = self._replace(node, Birth.of(topic.device, metrics))
        else:
            birth, metrics = self._resolve(topic, node, payload, message)
        if topic.kind == "BIRTH" or not birth.is_online:
            self._announce(birth, is_online=True)
        update = _update(birth, metrics, payload.timestamp, message.arrival)
        is_in_order = not node.awaited and (was_in_order or topic.kind == "BIRTH")
        if update and birth.is_current and is_in_order and not is_retained:
            _hold(birth, metrics, update)
        return update

    def skip(self, topic: Topic) -> None:
        """Count an excluded message, so that it leaves no gap in the sequence of its node."""
        if not (node := self._nodes.get(topic.node)):
            return
        self._has_new_numbers = True
        if topic.kind != "DATA":
            self._outdate(self._births_under(topic, node))
        if node.last_seq is not None:
            node.last_seq = (node.last_seq + 1) % SEQUENCE_NUMBERS

    def needs_birth(self, topic: Topic) -> bool:
        """Whether the last birth of a node or device may not be the one that is known."""
        node = self._nodes.get(topic.node)
        birth = node and node.births.get(topic.device)
        return not (node and birth and birth.is_current and not node.awaited)

    def erase(self, matches: Callable[[str, str], bool]) -> None:
        """Drop the births that `matches` selects by a device's name and topic."""
        for name, node in list(self._nodes.items()):
            for device, birth in list(node.births.items()):
                if matches(device, birth.point_set.topic):
                    self._size -= 1 + len(node.births.pop(device).datatypes)
                    self._has_new_births = self._has_new_numbers = True
            if not node.births:
                del self._nodes[name]

    def save(self, journal: Journal, now: float, everything: bool) -> None:
        """Add what has changed to the commit that holds the messages which changed it."""
        if self._has_new_births:
            births = {
                name: {device: birth.state() for device, birth in node.births.items()}
                for name, node in self._nodes.items()
            }
            journal.save(SNAPSHOT, orjson.dumps(births))
        if self._has_new_births or self._has_new_numbers or everything:
            numbers = {
                name: (node.session_number, node.last_seq, node.awaited)
                for name, node in self._nodes.items()
            }
            journal.save(_SEQUENCES, orjson.dumps({"time": now, "nodes": numbers}))
        self._has_new_births = self._has_new_numbers = False

    def restore(self, journal: Journal, now: float) -> None:
        """Take up what `save` stored."""
        try:
            saved = journal.load_json(_SEQUENCES)
            for name, births in journal.load_json(SNAPSHOT, {}).items():
                node = self._nodes[name] = EdgeNode({}, *saved["nodes"][name])
                for device, state in births.items():
                    self._replace(node, Birth.restored(device, state))
                if node.last_seq is None or now - saved["time"] > MAX_STOP_SECONDS:
                    self._outdate(node.births.values())
        except (ValueError, KeyError, TypeError) as error:
            log.error("The stored Sparkplug births are unusable: %r", error)
            self._nodes, self._size = {}, 0

    def _node(self, topic: Topic) -> EdgeNode:
        if len(topic.device) > MAX_TOPIC_LENGTH:
            raise BadMessageError(f"its topic is over the limit of {MAX_TOPIC_LENGTH:,} characters")
        if topic.node not in self._nodes and len(self._nodes) >= MAX_NODES:
            raise BadMessageError(f"its node is over the limit of {MAX_NODES:,} Sparkplug nodes")
        return self._nodes.get(topic.node) or self._nodes.setdefault(topic.node, EdgeNode())

    def _follow_sequence(self, topic: Topic, node: EdgeNode, payload: Payload) -> None:
        self._has_new_numbers = True
        seq = payload.seq % SEQUENCE_NUMBERS if payload.HasField("seq") else None
        is_own = topic.device == topic.node
        if is_own and topic.kind == "BIRTH":
            node.session_number = payloads.session_number(payload)
            node.last_seq, node.awaited = seq, []
        elif is_own and topic.kind == "DEATH":
            pass  # a will is written beforehand, so it has no place in the sequence
        elif not node.follow(seq):
            self._outdate(node.births.values())
        elif node.awaited and topic.kind == "BIRTH":
            # What was skipped cannot outdate this birth, so only the earlier ones are given up.
            self._outdate(node.births.values())
            node.awaited = []

    def _note_death(self, topic: Topic, node: EdgeNode, payload: Payload) -> None:
        if topic.device == topic.node and node.is_earlier_session(payloads.session_number(payload)):
            return
        births = self._births_under(topic, node)
        self._outdate(births)
        for birth in births:
            self._announce(birth, is_online=False)

    def _resolve(
        self, topic: Topic, node: EdgeNode, payload: Payload, message: Message
    ) -> tuple[Birth, list[tuple[str, Metric]]]:
        """The birth that then holds, and the data's metrics that can be named and read."""
        birth = node.births.get(topic.device) or Birth(topic.device, {}, [])
        if any(map(birth.is_contradicted_by, payload.metrics)):
            self._outdate(node.births.values())
        aliases = {} if node.awaited else birth.aliases
        names = [
            payloads.text(one.name) or (aliases.get(one.alias) if one.HasField("alias") else None)
            for one in payload.metrics
        ]
        pairs = zip(names, payload.metrics, strict=True)
        named = payloads.flatten((name, one) for name, one in pairs if name)
        # Without a data type, an integer may be negative or very large.
        metrics = [
            (name, one)
            for name, one in named
            if one.datatype or name in birth.datatypes or not payloads.is_integer(one)
        ]
        if unknown := names.count(None) + len(named) - len(metrics):
            cause = "a birth may have been missed"
            if not self.needs_birth(topic):
                cause = "the birth does not define them"
            reason = f"{unknown} of its metrics have an unknown alias or type: {cause}. {_FIX}"
            if not metrics:
                raise BadMessageError(reason)
            self._on_set_aside(message, reason)
        if changed := {name: one for name, one in metrics if birth.differs_from(name, one)}:
            if birth.extensions < MAX_EXTENSIONS:
                return self._replace(node, birth.extended(changed)), metrics
            self._on_set_aside(message, f"too many messages have had metrics of no birth. {_FIX}")
            metrics = [(name, one) for name, one in metrics if name not in changed]
            birth.held.clear()
        return birth, metrics

    def _replace(self, node: EdgeNode, birth: Birth) -> Birth:
        device = birth.point_set.device
        earlier = node.births.get(device)
        size = self._size + len(birth.datatypes) + (-len(earlier.datatypes) if earlier else 1)
        if len(birth.positions) > MAX_POINTS or size > 2 * MAX_POINTS_IN_ALL:
            raise BadMessageError(
                f"its metrics are over the limit of {MAX_POINTS:,} for a device, or "
                f"{2 * MAX_POINTS_IN_ALL:,} in all births"
            )
        if earlier:
            birth.is_online = earlier.is_online
            if earlier.point_set.points == birth.point_set.points:
                birth.point_set = earlier.point_set  # so that its plans are kept
        node.births[device], self._size, self._has_new_births = birth, size, True
        return birth

    @staticmethod
    def _births_under(topic: Topic, node: EdgeNode) -> list[Birth]:
        """A node's birth or death also ends the births of its devices."""
        if topic.device == topic.node:
            return list(node.births.values())
        return [node.births[topic.device]] if topic.device in node.births else []

    def _outdate(self, births: Iterable[Birth]) -> None:
        for birth in births:
            self._has_new_births |= birth.is_current
            birth.aliases, birth.is_current = {}, False
            birth.held.clear()

    def _announce(self, birth: Birth, is_online: bool) -> None:
        self._has_new_births |= birth.is_online != is_online
        birth.is_online, point_set = is_online, birth.point_set
        self._on_notice(Notice(point_set.device, is_online, point_set.topic, not birth.positions))


def _hold(birth: Birth, metrics: list[tuple[str, Metric]], update: PointUpdate) -> None:
    """Keep the present values among the metrics, whose update this is."""
    present = [(name, one) for name, one in metrics if not one.is_historical]
    held = update if len(present) == len(metrics) else _update(birth, present, 0, update.arrival)
    if held:
        birth.held.note(replace(held, is_held=True))


def _update(
    birth: Birth, metrics: list[tuple[str, Metric]], sent_ms: int, arrival: float
) -> PointUpdate | None:
    known = [(name, metric) for name, metric in metrics if name in birth.positions]
    if not known:
        return None
    return PointUpdate(
        birth.point_set,
        [payloads.value_of(one, one.datatype or birth.datatypes[name]) for name, one in known],
        arrival,
        positions=[birth.positions[name] for name, _ in known],
        times=[(one.timestamp or sent_ms) / 1000 or None for _, one in known],
        bad_quality=[index for index, (_, one) in enumerate(known) if payloads.is_bad(one)],
    )
