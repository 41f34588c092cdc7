"""The config's `[[alert]]` rules, which say what values raise an alert, and the built-in ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from math import inf, isfinite, nextafter

from sensegate_common.durations import parse_duration
from sensegate_edge.core.readings import Place
from sensegate_edge.pipeline.places import PlaceRule
from sensegate_models.attributes.vocabulary import Attribute, Vocabulary

MAX_RULES = 1000
# The default hysteresis is about a sensor's noise. Other attributes take a share of the threshold.
_HYSTERESIS = {"temperature": 0.5, "dew_point": 0.5, "humidity": 2.0, "co2": 50.0}
_HYSTERESIS_SHARE = 0.02


@dataclass(frozen=True, kw_only=True)
class AlertRule:
    """Raises an alert for each stream whose value meets a condition for long enough."""

    name: str
    """The rule's name, which its alerts carry, and by which an output's `alerts` lists it."""
    attribute: str = ""
    """What it watches, such as "co2". Thresholds are in that attribute's standard unit."""
    above: float | None = None
    """A value above this meets the condition."""
    below: float | None = None
    """A value below this meets the condition. With `above` too, either does."""
    equals: bool | float | None = None
    """This value meets the condition. For a state, write true or false."""
    for_: str = "0s"
    """How long the condition must hold, such as "90s", "15m" or "1h30m"."""
    hysteresis: float | None = None
    """How far back past the threshold a value must go to clear the alert. By default it is 0.5 for
    a temperature, 2 for humidity, 50 for CO2, and otherwise 2% of the threshold."""
    channel: str | None = None
    """The rule applies only to this channel. By default it applies to each channel."""
    device: str | None = None
    """The rule applies only to devices that match this pattern, such as "freezer-*"."""
    topic: str | None = None
    """The rule applies only to messages that match this topic filter."""
    building: str | None = None
    """The rule applies only in this building."""
    floor: str | None = None
    """The rule applies only on this floor."""
    room: str | None = None
    """The rule applies only in this room."""
    zone: str | None = None
    """The rule applies only in this zone."""
    enabled: bool = True
    """False switches the rule off, and with it a built-in rule of the same name."""

    def __post_init__(self) -> None:
        _ = self.seconds, self._source
        thresholds = [one for one in (self.above, self.below) if one is not None]
        if not self.name.strip():
            raise ValueError('its name is empty. Give one, such as "stuffy".')
        if self.enabled and bool(thresholds) == (self.equals is not None):
            raise ValueError("needs either above or below, or else equals. Try above = 1200.")
        if not all(map(isfinite, thresholds)) or not 0 <= (self.hysteresis or 0) < inf:
            raise ValueError("thresholds must be finite, and hysteresis 0 or more.")
        if self.equals is None and self.clear_range[0] > self.clear_range[1]:
            raise ValueError(
                "no value would clear it. Make below smaller than above, by more than twice the "
                "hysteresis."
            )

    @cached_property
    def seconds(self) -> float:
        """`for`, parsed."""
        return parse_duration(self.for_).total_seconds()

    @cached_property
    def normal_range(self) -> tuple[float, float]:
        """The lowest and the highest value that do not meet `above` or `below`."""
        return -inf if self.below is None else self.below, inf if self.above is None else self.above

    @cached_property
    def clear_range(self) -> tuple[float, float]:
        """The lowest and the highest value that clear an alert of `above` or `below`."""
        low, high = self.normal_range
        return low + self._margin(low, high), high - self._margin(high, low)

    def applies_to(self, channel: str | None, topic: str, device: str, place: Place) -> bool:
        return self.channel in (None, channel) and self.covers(topic, device, place)

    def covers(self, topic: str, device: str, place: Place) -> bool:
        """Whether a device is among those that it watches."""
        source = self._source
        return (
            source.place_for(topic, device) is not None
            and all(part for part, named in zip(place, source.place, strict=True) if named)
            and source.covers(place)
        )

    def is_met_by(self, value: float) -> bool:
        if self.equals is None:
            return not self.normal_range[0] <= value <= self.normal_range[1]
        return (value > 0 if isinstance(self.equals, bool) else value) == self.equals

    def is_cleared_by(self, value: float) -> bool:
        if self.equals is None:
            return self.clear_range[0] <= value <= self.clear_range[1]
        return not self.is_met_by(value)

    def idle_range(self, value: float) -> tuple[float, float]:
        """A range in which no number meets the condition. `value` is one that does not."""
        if self.equals is None:
            return self.normal_range
        if isinstance(self.equals, bool):
            return (-inf, 0) if self.equals else (nextafter(0, 1), inf)
        if value < self.equals:
            return -inf, nextafter(self.equals, -inf)
        return nextafter(self.equals, inf), inf

    def describe(self, unit: str | None, value: float) -> str:
        """The condition that a value meets, as in "co2 above 1200 ppm for 15m, at 1633 ppm"."""
        duration = f" for {self.for_}" if self.seconds else ""
        if self.equals is not None:
            return f"{self.attribute} is {self._spell(value, unit)}{duration}"
        low, high = self.normal_range
        side, threshold = ("below", low) if value < low else ("above", high)
        condition = f"{self.attribute} {side} {self._spell(threshold, unit)}{duration}"
        return f"{condition}, at {self._spell(value, unit)}"

    def describe_end(self, unit: str | None, value: float) -> str:
        """The reading that clears an alert, as in "co2 is now 900 ppm"."""
        return f"{self.attribute} is now {self._spell(value, unit)}"

    def _spell(self, value: float, unit: str | None) -> str:
        if isinstance(self.equals, bool):
            return str(value > 0).lower()
        return f"{value:.7g} {unit or ''}".strip()

    @cached_property
    def _source(self) -> PlaceRule:
        return PlaceRule(self.topic, self.device, self.building, self.floor, self.room, self.zone)

    def _margin(self, threshold: float, other: float) -> float:
        if self.hysteresis is not None or not isfinite(threshold):
            return self.hysteresis or 0.0
        usual = _HYSTERESIS.get(self.attribute, _HYSTERESIS_SHARE * abs(threshold))
        return min(usual, abs(other - threshold) / 4)


BUILT_IN = (
    AlertRule(name="leak", attribute="leak", equals=True),
    AlertRule(name="smoke", attribute="smoke", equals=True),
    AlertRule(name="low_battery", attribute="battery_low", equals=True),
    # A weak cell's level swings with the temperature, so only a new one clears the alert.
    AlertRule(name="low_battery", attribute="battery_level", below=15, hysteresis=25),
)


def rules_in_effect(own: Sequence[AlertRule], vocabulary: Vocabulary) -> tuple[AlertRule, ...]:
    """The config's rules, and the built-in ones that none replaces. Raises ValueError."""
    if len(own) > MAX_RULES:
        raise ValueError(f"alert: there are over {MAX_RULES:,} rules. Let each cover more devices.")
    for number, rule in enumerate(own):
        known = vocabulary.get(rule.attribute)
        if not rule.enabled:
            continue
        if not rule.attribute:
            problem = 'needs an attribute. Add a line such as: attribute = "co2"'
        elif known is None or known.kind == "label":
            measured = [name for name, one in vocabulary.items() if one.kind != "label"]
            close = closest_attribute(rule.attribute, measured)
            problem = f"{rule.attribute!r} is no measured attribute. Did you mean {close!r}?"
        elif isinstance(rule.equals, bool) and known.kind != "state":
            problem = f"{rule.attribute} is not a state. Give a number, or use above or below."
        elif impossible := _why_impossible(rule, known):
            problem = impossible
        elif any(_is_same_rule(rule, earlier) for earlier in own[:number]):
            problem = f"an earlier rule has the name {rule.name!r}. Give each its own name."
        else:
            continue
        raise ValueError(f"alert[{number}]: {problem}")
    replaced = {rule.name for rule in own}
    built_in = (rule for rule in BUILT_IN if rule.name not in replaced)
    return tuple(rule for rule in (*own, *built_in) if rule.enabled)


def closest_attribute(name: str, known: Sequence[str]) -> str:
    """The attribute that a misspelt or shortened name most likely means."""
    longer = [one for one in known if one.startswith(name.lower())]
    return get_close_matches(name.lower(), longer or known, 1, 0)[0]


def _why_impossible(rule: AlertRule, attribute: Attribute) -> str | None:
    """Why no reading could raise or clear the alert. Those out of range are untrusted."""
    if attribute.kind == "state":
        fits = rule.is_met_by(0) != rule.is_met_by(1)
        return None if fits else f"{attribute.name} is true or false. Write equals = true."
    low, high = attribute.minimum, attribute.maximum
    possible = f"{attribute.name} runs from {low:g} to {high:g} {attribute.unit or ''}".strip()
    candidates = (low, high) if rule.equals is None else (min(max(rule.equals, low), high),)
    if not any(map(rule.is_met_by, candidates)):
        return f"nothing would raise it, since {possible}. Give a threshold in that range."
    if rule.equals is None and (rule.clear_range[1] < low or rule.clear_range[0] > high):
        return f"nothing would clear it, since {possible}. Change the threshold or the hysteresis."
    return None


def _is_same_rule(one: AlertRule, other: AlertRule) -> bool:
    return (one.name, one.attribute) == (other.name, other.attribute)
