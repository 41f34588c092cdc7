"""Generates synthetic labelled fields, for pre-training the attribute classifier.

Names come from the grammar, with random parents, siblings and topics. Some are hard negatives, such
as `temp_setpoint`, which look like a measurement and are not one.
"""

from collections import defaultdict
from random import Random

from scripts.attribute_training.grammar import Grammar, Pattern
from scripts.attribute_training.values import random_value

from sensegate_models.attributes.field_context import FieldContext
from sensegate_models.attributes.vocabulary import OTHER, SETPOINTS, STANDARD

Example = tuple[FieldContext, str]

_KNOWN_FIELD_SHARE = 0.18
_HARD_NEGATIVE_SHARE = 0.27
# Attributes that are found in one message.
_THEMES = [
    theme.split()
    for theme in (
        "temperature humidity pressure co2 voc pm1 pm2_5 pm10 illuminance sound_level dew_point",
        "temperature humidity pressure wind_speed wind_direction rain solar_radiation dew_point",
        "voltage current power energy battery_level battery_voltage device_temperature temperature",
        "voltage current power energy frequency power_factor reactive_power apparent_power",
        "energy volume power temperature pressure flow_rate run_time",
        "temperature temperature_setpoint humidity position running flow_rate rotation_speed",
        "co no2 o3 so2 aqi pm2_5 pm10 formaldehyde radon voc co2",
        "ph conductivity temperature fill_level flow_rate distance weight",
        "occupancy people_count contact leak temperature battery_level battery_voltage illuminance",
        "soil_moisture soil_depth temperature distance battery_voltage latitude longitude",
    )
]
_ANYWHERE = ["timestamp", "device_id", "rssi", "battery_level", OTHER, OTHER, OTHER]
_SETPOINT = "setpoint"  # the quantity's own setpoint attribute, or `other` if it has none
# What a measurement's name becomes with more words ({} is the name), and with which values.
_HARD_NEGATIVES = (
    *[("{} BOUND HOW?", OTHER, "")] * 4,
    *[("BOUND {}", OTHER, "")] * 3,
    ("{} TARGET|COMMAND", _SETPOINT, ""),
    ("TARGET|COMMAND {}", _SETPOINT, ""),
    *[("{} ABOUT", OTHER, "")] * 2,
    *[("{} ABOUT|STATE|TYPE|EVENT WORD?", OTHER, "$anything")] * 2,
    ("{} HIGH|LOW|EXTREME|MIN ALARM|LIMIT", OTHER, ""),
    ("ALARM|MODE|RATIO|COST|QUALITY|PERIOD {}", OTHER, ""),
    ("BOUND / {}", OTHER, ""),
    ("CONFIG|FORECAST|LIMIT / WORD|N / {}", OTHER, ""),
    ("{} HIGH|LOW|WORD?", OTHER, "true false $state"),
    ("{}", OTHER, "$state $product"),
    # Among real names, a word that the lexicon lacks mostly marks a setting or a flag.
    *[("{} WORD", OTHER, "0 1 0:10 0:100 0:3600")] * 3,
    ("{} / SYSTEM|ABOUT|TYPE|id|COUNT|MEASURED", OTHER, "$anything"),
    ("{} MEASURED|SYSTEM|THING", OTHER, "$anything"),
    ("{} UNIT", "unit", "$unit"),
    ("{} TIME|TIMESTAMP|DATE|WHEN", "timestamp", "$instant $epoch"),
)
_STATE_HARD_NEGATIVES = (
    ("{} SETTING|PERIOD|MODE|QUALITY", OTHER, "$anything"),
    ("{} SETTING|SYSTEM|THING|WORD", OTHER, "$anything"),
    ("{} TIME|TIMESTAMP|WHEN", "timestamp", "$instant $epoch"),
)
_LABEL_HARD_NEGATIVES = (
    ("{} WORD?", OTHER, "true false"),
    ("{} STATE|MODE|COUNT|ABOUT", OTHER, "$anything"),
)


_SETPOINT_OF = {
    **{quantity: setpoint for setpoint, quantity in SETPOINTS.items()},
    **{setpoint: setpoint for setpoint in SETPOINTS},
}


def _zero_share(label: str) -> float:
    """Settings and flags are often 0. Unless readings are too, a 0 would count against them."""
    return 0.03 if label == "battery_voltage" else 0.25  # a flat battery seldom sends


class FieldGenerator:
    """A seeded source of examples: pairs of a field and its label."""

    def __init__(self, seed: int) -> None:
        self._random = Random(seed)
        self._grammar = Grammar(self._random)
        self._names = defaultdict[str, list[str]](list)  # so far, by label, to serve as siblings

    def examples(self, count: int) -> list[Example]:
        patterns = self._grammar.patterns
        chosen = self._random.choices(patterns, [pattern.weight for pattern in patterns], k=count)
        return [
            self._known_field() if self._chance(_KNOWN_FIELD_SHARE) else self._field(pattern)
            for pattern in chosen
        ]

    def _chance(self, share: float) -> bool:
        return self._random.random() < share

    def _known_field(self) -> Example:
        label, context, values = self._random.choice(self._grammar.known_fields)
        siblings = self._random.sample(
            context.siblings, self._random.randrange(len(context.siblings))
        )
        is_zero = STANDARD[label].kind != "label" and self._chance(_zero_share(label) / 2)
        return context._replace(
            value=0 if is_zero else random_value(values, self._random),
            siblings=tuple(siblings),
            unit=context.unit
            or (None if label == OTHER else self._unit(self._grammar.usual[label])),
        ), label

    def _field(self, pattern: Pattern) -> Example:
        random, attribute = self._random, STANDARD[pattern.label]
        label, slots, values = pattern.label, pattern.slots, pattern.values
        measurement = attribute.kind != "label"
        if label != OTHER and self._chance(_HARD_NEGATIVE_SHARE if measurement else 0.1):
            special = {"state": _STATE_HARD_NEGATIVES, "label": _LABEL_HARD_NEGATIVES}
            forms = special.get(attribute.kind, _HARD_NEGATIVES)
            form, label, other_values = random.choice(forms)
            slots, values = form.format(slots), other_values or values
            if label == _SETPOINT:
                label = _SETPOINT_OF.get(pattern.label, OTHER)
        levels = [self._grammar.expand(level) for level in slots.split(" / ")]
        levels[-1] = levels[-1] or ["value"]
        if len(levels) == 1:
            levels = self._rearrange(levels[0], may_nest=measurement or label == OTHER)
        *parents, name = (self._spell(level) for level in levels)
        if not parents and self._chance(0.35):
            stray = len(name) > 6 and self._chance(0.25)
            parents = [self._spell(self._grammar.expand("STRAY" if stray else "NEUTRAL N?"))]
        if parents and self._chance(0.1):
            parents += self._grammar.expand("N|dc|ac|VALUE|WRAPPER")
        if self._chance(0.15):
            parents[:0] = self._grammar.expand("NEUTRAL")
        topic = self._grammar.expand("NEUTRAL NEUTRAL|STRAY NEUTRAL?") if self._chance(0.4) else []
        if topic and self._chance(0.3):  # a bare value, whose parents are its topic's levels
            topic, parents = [*topic, *parents, name], []
        elif topic and not parents and measurement and self._chance(0.04):  # a command
            topic, label = [*topic, random.choice(("set", "config", "cmd"))], OTHER

        value = random_value(values, random)
        unit = self._unit(pattern) if label in (pattern.label, OTHER) else None
        if measurement and not isinstance(value, str | bool) and self._chance(_zero_share(label)):
            value = random.choice((0, 0, 0, 0.0, 0.0, None, str(value)))
        self._names[label].append(name)
        siblings = self._grammar.expand(pattern.siblings) or self._siblings(pattern.label)
        return FieldContext(
            name, value, tuple(parents), tuple(siblings), "/".join(topic), unit
        ), label

    def _rearrange(self, words: list[str], may_nest: bool) -> list[list[str]]:
        """Nests some words in a parent, or reorders them as other languages do."""
        if len(words) > 1 and may_nest and self._chance(0.17):
            cut = self._random.randrange(1, len(words))
            return [words[:cut], words[cut:]]
        if len(words) > 1 and self._chance(0.25):
            rest = words[1:] if self._chance(0.5) else words[:0:-1]
            words = [*rest, *self._grammar.expand("GLUE?"), words[0]]
        if self._chance(0.06):
            words.insert(self._random.choice((0, len(words))), *self._grammar.expand("WORD"))
        return [words]

    def _spell(self, words: list[str]) -> str:
        random = self._random
        if self._chance(0.02) and len(longest := max(words, key=len)) > 7:
            typo_at = random.randrange(3, len(longest))
            words = [
                word.replace(longest, longest[:typo_at] + longest[typo_at + 1 :]) for word in words
            ]
        if self._chance(0.3):
            return "".join(word.title() for word in words)
        return ("" if self._chance(0.1) else "_").join(words)

    def _unit(self, pattern: Pattern) -> str | None:
        units = pattern.units.removeprefix("!").split()
        stated = pattern.units.startswith("!") or self._chance(0.25)
        return self._random.choice(units) if units and stated else None

    def _siblings(self, label: str) -> list[str]:
        random = self._random
        if self._chance(0.3):
            return []
        themes = [theme for theme in _THEMES if label in theme]
        theme = random.choice(themes if themes and self._chance(0.85) else _THEMES)
        labels = random.choices(theme + _ANYWHERE, k=random.randint(1, random.choice((5, 10, 24))))
        return [random.choice(self._names[label][:400]) for label in labels if self._names[label]]
