"""The grammar of synthetic field names: it reads the text files beside it, and expands them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import NamedTuple

from scripts.attribute_training.product_messages import UNKNOWN, read_messages
from scripts.attribute_training.values import unknown_word

from sensegate_models.attributes.field_context import FieldContext
from sensegate_models.attributes.lexicon import concepts, terms
from sensegate_models.attributes.vocabulary import OTHER

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
# products.jsonl labels only measurements, so its `other` may be an id, a time or a state.
_UNLABELLED = frozenset(
    f"topic.{name}"
    for name in (
        *("id", "serial", "name", "model", "network", "location", "timestamp", "time", "when"),
        *("occupancy", "people", "contact", "door", "open", "leak", "smoke", "running", "relay"),
    )
)
_OPTIONAL_SHARE = 0.3
_INVENTED_SHARE = 0.85  # of WORD; the rest are ordinary words that say nothing of a quantity


class Pattern(NamedTuple):
    """A line of patterns.txt: how the names and values of one label may look."""

    label: str
    weight: int
    slots: str
    values: str
    units: str
    siblings: str
    is_point: bool  # of a building's control system, from points.txt


class KnownField(NamedTuple):
    """A field of a widespread device, from devices.txt or products.jsonl."""

    label: str
    context: FieldContext  # without a value
    values: str


class Grammar:
    """Expands the slots of a pattern into words of the lexicon, at random."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._macros: dict[str, str] = {}
        self.patterns: list[Pattern] = []
        self.usual = self._read_patterns("patterns.txt", is_point=False)
        self._read_patterns("points.txt", is_point=True)
        self._concepts = defaultdict[str, list[str]](list)
        for concept in concepts():
            family, short = concept.upper().split(".")
            self._concepts[concept] = [concept]
            self._concepts.setdefault(short, [concept])
            self._concepts[family].append(concept)
        # Widespread devices count double, beside the many single products.
        self.known_fields = [*self._known_fields()] * 2 + [*_fields_of_products()]

    def expand(self, slots: str) -> list[str]:
        return [word for slot in slots.split() if (word := self._fill(slot))]

    def _fill(self, slot: str) -> str:
        random = self._random
        if slot.endswith("?") and random.random() > _OPTIONAL_SHARE:
            return ""
        choice = random.choice(slot.rstrip("?").split("|"))
        if choice == "WORD":
            return (
                unknown_word(random) if random.random() < _INVENTED_SHARE else self._fill("PLAIN")
            )
        if choice == "SHORT":
            return "".join(random.choices(ascii_lowercase, k=2))
        if choice in self._macros:
            return self._fill(self._macros[choice])
        if choice.isupper() or choice in self._concepts:
            if choice not in self._concepts:
                raise ValueError(f"{choice} is no macro, concept or family")
            spellings = concepts()[random.choice(self._concepts[choice])]
            return spellings[int(len(spellings) * random.random() ** 2)]  # favours the commonest
        return choice

    def _read_patterns(self, file_name: str, is_point: bool) -> dict[str, Pattern]:
        """Add a file's macros and patterns. Returns the first pattern of each label."""
        first: dict[str, Pattern] = {}
        for line in _lines(file_name):
            if line.startswith("["):
                label = line.strip("[]")
            elif line[0].isdigit():
                weight, _, rest = line.partition(" ")
                slots, values, units, siblings = map(str.strip, f"{rest};;;".split(";")[:4])
                pattern = Pattern(label, int(weight), slots, values, units, siblings, is_point)
                usual = first.setdefault(label, pattern)
                units = units or ("" if label == "other" else usual.units)
                self.patterns.append(pattern._replace(values=values or usual.values, units=units))
            else:
                name, _, self._macros[name] = line.partition(" = ")
        return first

    def _known_fields(self) -> Iterator[KnownField]:
        for block in "\n".join(_lines("devices.txt")).split("\n["):
            heading, *lines = block.splitlines()
            outer = heading.partition("]")[2].split()
            entries = [(line.split(":")[0], entry) for line in lines for entry in line.split()[1:]]
            names = tuple(entry.split("=")[0].split("/")[-1] for _, entry in entries)
            for label, entry in entries:
                described, _, unit = entry.partition("@")
                path, _, values = described.partition("=")
                *parents, name = path.split("/")
                usual = "1~9000" if label == "other" else self.usual[label].values
                context = FieldContext(name, None, (*outer, *parents), names, unit=unit or None)
                yield KnownField(label, context, values.replace(",", " ") or usual)


def _fields_of_products() -> Iterator[KnownField]:
    """The numeric fields of products.jsonl, each with its value and a range around it."""
    for message in read_messages(Path(__file__).with_name("products.jsonl")):
        for context, label, _ in message.fields:
            text = str(context.value)
            # A field named `value` has its name in a sibling, which only the interpreter finds.
            if label == UNKNOWN or context.name.lower() == "value" or not _NUMBER.fullmatch(text):
                continue
            if label == OTHER and _UNLABELLED.intersection(one for _, one in terms(context.name)):
                continue
            low, high = sorted((float(text) * 0.6, float(text) * 1.3))
            around = f"{low:.3f}..{high:.3f}" if "." in text else f"{low:.0f}:{high:.0f}"
            yield KnownField(label, context._replace(value=None), f"{text} {around} {around}")


def _lines(file_name: str) -> list[str]:
    text = Path(__file__).with_name(file_name).read_text(encoding="utf-8")
    return [line for line in text.splitlines() if line and not line.startswith("#")]
