"""Generates synthetic labelled fields, for pre-training the attribute classifier.

Names come from the grammar, with random parents, siblings and topics. Some are hard negatives, such
as `temp_threshold`, which look like a measurement and are not one.
"""

from collections import defaultdict
from random import Random

from scripts.attribute_training.grammar import Grammar, Pattern
from scripts.attribute_training.spelling import Speller
from scripts.attribute_training.values import random_value

from sensegate_models.attributes.field_context import FieldContext, Value
from sensegate_models.attributes.lexicon import terms
from sensegate_models.attributes.vocabulary import OTHER, SETPOINTS, STANDARD
from sensegate_models.attributes.words import words

Example = tuple[FieldContext, str]

_KNOWN_FIELD_SHARE = 0.27
_ALL_DECIMAL_SHARE = 0.08  # of sources that send even whole numbers with a decimal point
_PLAIN_FIELD_SHARE = 0.06
_ROUNDED_SHARE = 0.05
_SIBLING_NAMES_PER_LABEL = 400
_HARD_NEGATIVE_SHARE = 0.27
# Attributes whose own name leaves no doubt. The commonest are listed more than once.
_AMBIGUOUS_NAMES = {"position", "speed", "frequency", "weight", "volume", "voltage", "co", "ph"}
_PLAIN_NAMES = [
    *(one.name for one in STANDARD.values() if one.kind != "label"),
    *["temperature"] * 8,
    *["humidity", "power", "energy", "current", "pressure", "battery_level"] * 3,
]
_PLAIN_NAMES = [name for name in _PLAIN_NAMES if name not in _AMBIGUOUS_NAMES]
# A name that ends in one of these keeps its meaning, whatever device or part is named before it.
_HEADS = {
    *(f"topic.{name}" for name in ("temp", "humidity", "pressure", "voltage", "amps", "power")),
    *(f"topic.{name}" for name in ("current", "energy", "rpm", "flowrate", "runtime", "soc")),
    *(f"unit.{name}" for name in ("watt", "watthour", "va", "var", "flow", "celsius", "volt")),
}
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
    ("{} ABOUT|TYPE|EVENT WORD?", OTHER, "$anything"),
    ("{} STATE WORD?", OTHER, "true false 0 1 0:9 $state"),
    ("{} HIGH|LOW|EXTREME|MIN ALARM|LIMIT", OTHER, ""),
    ("ALARM|MODE|RATIO|COST|QUALITY|PERIOD {}", OTHER, ""),
    ("BOUND / {}", OTHER, ""),
    ("CONFIG|FORECAST|LIMIT / WORD|N / {}", OTHER, ""),
    ("thd|harmonics|QUALITY|ALARM|COST / {} / PHASE|VALUE", OTHER, ""),
    ("{} HIGH|LOW|WORD?", OTHER, "true false $state"),
    ("{}", OTHER, "$state $product"),
    # Among real names, a word that the lexicon lacks mostly marks a setting or a flag.
    *[("{} WORD", OTHER, "0 1 0:10 0:100 0:3600 true")] * 2,
    ("{} HINT", OTHER, "0 1 0:10 0:100"),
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
        self._speller = Speller(self._random, self._grammar)
        self._names = defaultdict[str, list[str]](list)  # so far, by label, to serve as siblings
        labels = defaultdict[str, set[str]](set)
        for label, context, _ in self._grammar.known_fields:
            labels[context.name.lower()].add(label)
        # Names such as `temp` and `current`, whose meaning differs between devices.
        self._needs_siblings = {name for name in labels if len(labels[name]) > 1 and len(name) > 2}

    def examples(self, count: int) -> list[Example]:
        patterns = self._grammar.patterns
        chosen = self._random.choices(patterns, [pattern.weight for pattern in patterns], k=count)
        return [self._example(pattern) for pattern in chosen]

    def _example(self, pattern: Pattern) -> Example:
        if self._chance(_KNOWN_FIELD_SHARE):
            return self._known_field()
        if self._chance(_PLAIN_FIELD_SHARE):
            return self._plain_field()
        return self._point(pattern) if pattern.is_point else self._field(pattern)

    def _chance(self, share: float) -> bool:
        return self._random.random() < share

    def _known_field(self) -> Example:
        label, context, values = self._random.choice(self._grammar.known_fields)
        most = min(len(context.siblings), 24)
        count = self._random.randint(most // 3, most)
        siblings = self._random.sample(context.siblings, count)
        if context.name.lower() in self._needs_siblings:
            siblings = list(context.siblings)
        # Otherwise the model would recognise the device by its siblings, and ignore the name.
        elif len(context.name) > 3 and self._chance(0.5):
            siblings = self._siblings(label)
        elif len(context.name) <= 2 and self._chance(0.3):  # elsewhere, it may be anything
            siblings = self._grammar.expand("SHORT WORD SHORT? SYSTEM? PLAIN? STATE?")
            value = self._value("$anything 0:255", 0)
            return FieldContext(context.name, value, (), tuple(siblings)), OTHER
        parents = context.parents
        if not parents and self._chance(0.3):
            parents = (self._speller.name(self._grammar.expand("NEUTRAL N?")),)
        return context._replace(
            name=self._speller.reworded(context.name) if self._chance(0.4) else context.name,
            value=self._value(values, _zero_share(label) / 2),
            parents=parents,
            siblings=tuple(siblings),
            unit=context.unit
            or (None if label == OTHER else self._unit(self._grammar.usual[label])),
        ), label

    def _plain_field(self) -> Example:
        """A field that is named as its attribute, with any value and surroundings."""
        label = self._random.choice(_PLAIN_NAMES)
        usual = self._grammar.usual[label]
        is_level = STANDARD[label].kind != "state" and self._chance(0.4)
        value = self._value("0:20 0:100 -20..200 20 25 50 70" if is_level else usual.values, 0.15)
        parents = self._grammar.expand("ANYTHING? ANYTHING|NEUTRAL|HINT|RUNTIME?")
        siblings = self._siblings(self._random.choice(_PLAIN_NAMES))
        name = self._speller.name(
            [*self._grammar.expand("NOW?"), *label.split("_"), *self._grammar.expand("N|MEAN?")]
        )
        name = name.replace("temperature", "temp") if self._chance(0.5) else name
        return FieldContext(name, value, tuple(parents), tuple(siblings)), label

    def _point(self, pattern: Pattern) -> Example:
        name = self._speller.point_name(self._grammar.expand(pattern.slots))
        value = self._value(pattern.values, _zero_share(pattern.label) / 3)
        parents = self._grammar.expand("EQUIPMENT|NEUTRAL?")
        siblings = self._siblings(pattern.label) if self._chance(0.5) else []
        context = FieldContext(name, value, tuple(parents), tuple(siblings))
        return context._replace(unit=self._unit(pattern)), pattern.label

    def _field(self, pattern: Pattern) -> Example:
        random, measurement = self._random, STANDARD[pattern.label].kind != "label"
        slots, label, values = self._variant(pattern)
        unit = self._unit(pattern) if label in (pattern.label, OTHER, *SETPOINTS) else None
        levels = [self._grammar.expand(level) for level in slots.split(" / ")]
        levels[-1] = levels[-1] or ["value"]
        if len(levels) == 1:
            levels = self._rearrange(levels[0], may_nest=measurement or label == OTHER)
        if any(term.concept in _HEADS for term in terms(levels[-1][-1])[-1:]):
            levels[-1][:0] = self._grammar.expand("ANYTHING?")
        if unit and measurement and label != OTHER and self._chance(0.2):
            # Beside a stated unit, a word such as `boost` or `range` does not make a setting.
            levels[-1].insert(random.choice((0, 0, len(levels[-1]))), *self._grammar.expand("HINT"))
        if unit and len("".join(words(unit))) > 1 and self._chance(0.25):
            levels[-1], unit = [*levels[-1], *words(unit)], None
        if label == pattern.label and measurement and self._chance(0.01):
            levels[-1] += self._grammar.expand("x10|x100|raw|data_n_1|state")
        *parents, name = (self._speller.name(level) for level in levels)
        parents = self._more_parents(parents, name)
        topic = self._grammar.expand("NEUTRAL NEUTRAL|STRAY NEUTRAL?") if self._chance(0.4) else []
        if topic and self._chance(0.3):  # a bare value, whose parents are its topic's levels
            topic, parents = [*topic, *parents, name], []
        elif topic and not parents and measurement and self._chance(0.04):  # a command
            topic, label = [*topic, random.choice(("set", "config", "cmd"))], OTHER

        value = self._value(values, _zero_share(label) if measurement else 0)
        if len(self._names[label]) < _SIBLING_NAMES_PER_LABEL:
            self._names[label].append(name)
        siblings = self._grammar.expand(pattern.siblings) or self._siblings(pattern.label)
        if pattern.siblings and self._chance(0.4):
            siblings += self._siblings(pattern.label)[:6]
        return FieldContext(
            name, value, tuple(parents), tuple(siblings), "/".join(topic), unit
        ), label

    def _variant(self, pattern: Pattern) -> tuple[str, str, str]:
        """The pattern's slots, label and values, or those of a hard negative made from it."""
        kind = STANDARD[pattern.label].kind
        share = 0.1 if kind == "label" else _HARD_NEGATIVE_SHARE
        if kind != "label" and " / " not in pattern.slots and self._chance(0.02):
            return f"{pattern.slots} / N|VALUE", pattern.label, pattern.values
        if pattern.label == OTHER or not self._chance(share):
            return pattern.slots, pattern.label, pattern.values
        special = {"state": _STATE_HARD_NEGATIVES, "label": _LABEL_HARD_NEGATIVES}
        form, label, values = self._random.choice(special.get(kind, _HARD_NEGATIVES))
        if label == _SETPOINT:
            label = _SETPOINT_OF.get(pattern.label, OTHER)
        return form.format(pattern.slots), label, values or pattern.values

    def _more_parents(self, parents: list[str], name: str) -> list[str]:
        """Adds parents that do not change the field's meaning."""
        if not parents and self._chance(0.35):
            stray = len(name) > 6 and self._chance(0.4)
            parents = [
                self._speller.name(
                    self._grammar.expand(
                        "STRAY|ANYTHING|ANYTHING|HINT|MODE" if stray else "NEUTRAL N?"
                    )
                )
            ]
        if parents and self._chance(0.1):
            parents += self._grammar.expand("N|dc|ac|VALUE|WRAPPER")
        return [*self._grammar.expand("NEUTRAL"), *parents] if self._chance(0.15) else parents

    def _value(self, description: str, zero_share: float) -> Value:
        value = random_value(description.removeprefix("!"), self._random)
        if isinstance(value, str | bool) or value is None or description.startswith("!"):
            return value
        if self._chance(zero_share):
            return self._random.choice((0, 0, 0, type(value)(), type(value)(), None, str(value)))
        if abs(value) > 10 and self._chance(_ROUNDED_SHARE):
            value = type(value)(round(value / 5) * 5)
        return float(value) if self._chance(_ALL_DECIMAL_SHARE) else value

    def _rearrange(self, parts: list[str], may_nest: bool) -> list[list[str]]:
        """Nests some words in a parent, or reorders them as other languages do."""
        if len(parts) > 1 and may_nest and self._chance(0.17):
            cut = self._random.randrange(1, len(parts))
            return [parts[:cut], parts[cut:]]
        if len(parts) > 1 and self._chance(0.25):
            rest = parts[1:] if self._chance(0.5) else parts[:0:-1]
            parts = [*rest, *self._grammar.expand("GLUE?"), parts[0]]
        if self._chance(0.1):
            parts.insert(self._random.choice((0, len(parts))), *self._grammar.expand("WORD"))
        return [parts]

    def _unit(self, pattern: Pattern) -> str | None:
        units = pattern.units.removeprefix("!").split()
        stated = pattern.units.startswith("!") or self._chance(0.25)
        return self._random.choice(units) if units and stated else None

    def _siblings(self, label: str) -> list[str]:
        random = self._random
        if self._chance(0.2):
            return []
        themes = [theme for theme in _THEMES if label in theme]
        theme = random.choice(themes if themes and self._chance(0.6) else _THEMES)
        labels = random.choices(theme + _ANYWHERE, k=random.randint(1, random.choice((5, 10, 24))))
        return [random.choice(self._names[label]) for label in labels if self._names[label]]
