"""Spells the words of a synthetic field's name in the ways that vendors and installers do."""

import re
from random import Random

from scripts.attribute_training.grammar import Grammar

from sensegate_models.attributes.lexicon import concepts, terms
from sensegate_models.attributes.words import words

_REPLACEABLE = ("topic.", "setting.", "about.", "place.", "stat.")
_VOWEL = re.compile("(?<=.)[aeiou]")


class Speller:
    """Joins words into names, at random."""

    def __init__(self, random: Random, grammar: Grammar) -> None:
        self._random = random
        self._grammar = grammar

    def name(self, parts: list[str]) -> str:
        """A name in snake case, in camel case or run together. A few have a shortened word."""
        random = self._random
        if random.random() < 0.04 and len(longest := max(parts, key=len)) > 7:
            at = random.randrange(3, len(longest))
            shortened = (longest[:at] + longest[at + 1 :], _VOWEL.sub("", longest), longest[:7])
            parts = [random.choice(shortened) if part == longest else part for part in parts]
        if random.random() < 0.3:
            return "".join(part.title() for part in parts)
        return ("" if random.random() < 0.12 else "_").join(parts)

    def point_name(self, parts: list[str]) -> str:
        """The name of a building's point, mostly with its site and equipment."""
        random = self._random
        tags = [self._tag() for _ in range(random.choice((0, 1, 1, 1, 2, 2, 3)))]
        site = self._grammar.expand("WORD?")
        own = random.choice(("_", "_", "_", "_", "_", "")).join(parts)
        levels = [*site, own, *tags] if random.random() < 0.1 else [*site, *tags, own]
        return (
            "_".join(levels) if random.random() < 0.8 else "".join(levels[:-1]) + "_" + levels[-1]
        )

    def reworded(self, name: str) -> str:
        """The name with a word replaced by another of its concept, or else spelt another way."""
        found = terms(name)
        replaceable = [term for term in found if term.concept.startswith(_REPLACEABLE)]
        if not replaceable or name[0].isdigit():
            return name
        if self._random.random() < 0.5:
            return self.name(words(name))
        old = self._random.choice(replaceable)
        new = self._random.choice(concepts()[old.concept])
        return self.name([new if term is old else term.word for term in found])

    def _tag(self) -> str:
        """A tag such as AHU2, VAV_3_14 or RM405B."""
        random = self._random
        [equipment] = self._grammar.expand("EQUIPMENT")
        number = random.choice(("", "{0}", "{0}", "_{0}", "{0}_{1}", "{1}", "{1}a", "{0}b"))
        return equipment + number.format(random.randint(1, 12), random.randint(1, 999))
