"""Works out, from what `init` has heard on a broker, its devices and the topics worth taking."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC
from typing import NamedTuple

from sensegate_edge.core.readings import BadMessageError, Message
from sensegate_edge.core.topics import subscription_matches
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_edge.pipeline.interpret.sources.registry import may_describe
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

DISCOVERY_FILTERS = ("homeassistant/+/+/config", "homeassistant/+/+/+/config")


class Survey(NamedTuple):
    """What a broker carries."""

    understood: dict[str, dict[str, str]]  # by device and attribute, a reading in words
    filters: list[str]  # those of descriptions first, so that a broker sends those first
    measured_topics: set[str]


def survey(messages: Sequence[Message], asked: Sequence[str]) -> Survey:
    """`asked` has the topic filters that the user gave, if any."""
    interpreter = Interpreter(open_runtime(), UTC, STANDARD)
    kinds: list[str] = []
    interpreter.sources.on_skipped = kinds.append
    understood: dict[str, dict[str, str]] = {}
    useful, describing, measured = set(), set(), set()  # topics
    for message in sorted(messages, key=lambda one: not may_describe(one.topic, one.payload)):
        kinds.clear()
        with suppress(BadMessageError):
            for sample in interpreter.interpret(message):
                useful.add(message.topic)
                named = understood.setdefault(sample.device, {})
                for field, value in zip(sample.layout.fields, sample.values, strict=True):
                    if STANDARD[field.attribute].kind != "label":
                        words = f"{field.attribute} {value!r} {field.unit or ''}"
                        named[field.attribute] = words.strip()
                        measured.add(message.topic)
        if "description" in kinds:
            describing.add(message.topic)
        elif "availability" in kinds:
            useful.add(message.topic)
    # A device that has described itself is wanted, even if it has not reported yet.
    announced = set(interpreter.sources.announced_topics())
    if not asked:
        roots = sorted(set(map(_root_filter, useful | announced)) - {""})
        first = set(map(_root_filter, describing))
        return Survey(understood, list(dict.fromkeys([*sorted(first), *roots])), measured)
    if not any(_is_covered(topic, asked) for topic in announced):
        return Survey(understood, list(asked), measured)
    lacking = [topic for topic in describing if not _is_covered(topic, asked)]
    needed = [one for one in DISCOVERY_FILTERS if any(_is_covered(t, [one]) for t in lacking)]
    return Survey(understood, [*needed, *asked], measured)


def _root_filter(topic: str) -> str:
    """The filter for a topic's first level, or "" if that is a wildcard or the broker's own."""
    root = topic.partition("/")[0]
    return "" if root.startswith("$") or {"+", "#"} & set(root) else f"{root}/#"


def _is_covered(topic: str, filters: Sequence[str]) -> bool:
    return any(subscription_matches(one, topic) for one in filters)
