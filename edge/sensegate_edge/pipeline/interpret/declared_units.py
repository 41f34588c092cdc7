"""Finds the units and scale factors that a message declares beside its values.

Examples are {"temp": 70, "temp_unit": "F"}, a "units" object, BACnet's and DLMS's unit numbers, and
SunSpec's exponents such as "W_SF".
"""

import re
from itertools import islice
from typing import NamedTuple

from sensegate_edge.core.readings import Value
from sensegate_edge.pipeline.interpret import key_patterns, keywords
from sensegate_edge.pipeline.interpret.tree import Node, ValueReader, normalise_key
from sensegate_edge.pipeline.interpret.unit_codes import BACNET_UNITS, DLMS_UNITS
from sensegate_edge.pipeline.interpret.value_types import TEXT, as_number, repair_text
from sensegate_models.attributes.units import parse_unit

_MAX_QUALIFIERS = 64
_UNIT_WORDS = "units?|uom|unitcode|einheit|unite|unidad|unita|eenheid|enhet|jednotka|jednostka"
_UNIT_KEY = re.compile(rf"(.+?)(?:{_UNIT_WORDS})|(?:{_UNIT_WORDS})(.+)")
# These hold a unit only if their text spells one, perhaps after a format such as "%.1f".
_MAYBE_UNIT_KEY = re.compile(r"(.*?)(?:symbol|suffix|postfix|dimension|dim|measure|pattern|str)")
_NUMBER_FORMAT = re.compile(r"%[\d.,]*[dfFs] ?")
_SCALE_KEY = re.compile(
    r"(.*?)[ _.-]?(scale_?factor|scaling_?factor|(?<![a-z])sf|scaler|scale|scaling|"
    r"power_?of_?ten_?multiplier|multiplier|exponent|(?<![a-z])exp|decimals|decimal_?places|"
    r"divisor|divider|^div|^mult|^factor|^faktor|^facteur)",
    re.IGNORECASE,
)
_NO_UNIT = frozenset(("", "none", "null", "na", "nounits", "unknown", "unitless", "1", "c62"))
# As in "0.1 °C", and M-Bus's "Flow temperature (1e-2 deg C)" and "Volume (m m^3)".
_SCALED = re.compile(
    r"(?:(.*?) ?\()?[x×*]? ?(10\^-?\d|1/10+|\d[\d.]*(?:e-?\d)?|m |my |k )? ?(.+?)\)?"
)
_FRACTIONS = (0.1, 0.01, 0.001)
_NEVER_SCALED = re.compile("bat|soc|rssi|snr|signal|count", re.IGNORECASE)
_PREFIXES = {"m ": 1e-3, "my ": 1e-6, "k ": 1e3}
_SI_PREFIXES = {"m": 1e-3, "k": 1e3, "M": 1e6, "milli": 1e-3, "kilo": 1e3, "mega": 1e6}


class Scale(NamedTuple):
    """A declared scale factor and offset."""

    # Several factors where vendors disagree: "scale": 10 multiplies for some and divides for
    # others. None at all where the stated one cannot be used.
    factors: tuple[float, ...] = (1.0,)
    offset: float = 0.0
    is_shared: bool = False  # it stood beside several numbers, and did not say which it is for

    @property
    def is_decimals(self) -> bool:
        """Whether it is a number of decimals, which may only say how many to show."""
        return self.factors[1:] == (1,) and not self.is_shared

    def may_not_apply(self, value: float) -> bool:
        """Whether the factor may not be meant, and the value has its decimals already."""
        return self.factors[-1:] == (1,) and isinstance(value, float)

    def likeliest(self, value: float) -> float:
        """The factor to assume before the attribute is known."""
        return 1.0 if self.may_not_apply(value) else min(self.factors)


class UnitText(NamedTuple):
    """The parts of a text such as "Flow temperature (0.1 °C)"."""

    unit: str
    factor: float = 1.0
    quantity: str = ""


class DeclaredUnits:
    """The units and scale factors that one object declares for its members.

    With `is_head`, the object is itself another's header, and is not searched for a header.
    """

    def __init__(self, node: Node, reader: ValueReader, is_head: bool = False) -> None:
        self.unit: str | None = None  # for no member in particular
        self.units: dict[str, str] = {}  # by the tag of a member, or of something below it
        self.unit_fields: set[Node] = set()
        self.scale_fields: set[Node] = set()
        self.scales: dict[str, Scale] = {}  # by the start of a key
        self._reader = reader
        self._singles = singles = node.singles()
        for tag, child in singles.items():
            if tag in keywords.UNITS or _UNIT_KEY.fullmatch(tag):
                self._read_unit(child)
            elif child.kind == TEXT and (match := _MAYBE_UNIT_KEY.fullmatch(tag)):
                self._read_possible_unit(child, match[1])
            elif child.is_leaf and (match := _SCALE_KEY.fullmatch(child.key[-80:])):
                self._read_scale(child, match[1], normalise_key(match[2]))
            elif not child.is_leaf and (match := _SCALE_KEY.fullmatch(tag.removesuffix("s"))):
                if not match[1]:
                    self._read_scales(child, match[2])
            elif tag in keywords.HEADS and not is_head and not child.inner():
                self.units = DeclaredUnits(child, reader, is_head=True).units | self.units
        for child in islice(node.children(), _MAX_QUALIFIERS):
            if child.tag in keywords.DESCRIPTIONS or not child.key:
                self._read_legend(child)
        for column in node.members.get("cols", ()):  # their rows are objects
            if not column.is_leaf and (unit := reader.text(column, keywords.UNITS)):
                self.units[normalise_key(reader.text(column, ("name",)))] = unit

    def scale_of(self, key: str) -> Scale | None:
        """The scale whose stem comes earliest in the key: V_SF scales PhVphA, and A_SF AphB."""
        found = [
            (at, -len(stem), stem)
            for stem in self.scales
            if stem
            and (at := (key.lower().find(stem.lower()) if stem[1:] else key.find(stem))) >= 0
        ]
        return self.scales[min(found)[2]] if found else None

    def shared_scale(self, leaf: Node) -> Scale | None:
        """A bare scale such as 0.1 is for all the readings beside it, but not the device's own."""
        factors = self.scales.get("", Scale()).factors
        if len(factors) not in (1, 2) or min(factors) not in _FRACTIONS or 1 in factors:
            return None
        if not leaf.is_numeric or _NEVER_SCALED.search(leaf.tag) or self.scale_of(leaf.key):
            return None
        return Scale((min(factors), 1.0), is_shared=True)

    def _read_unit(self, node: Node) -> None:
        match = None if node.tag in keywords.UNITS else _UNIT_KEY.fullmatch(node.tag)
        stem = (match[1] or match[2]) if match else ""
        if leaf := node.inner(("unit", *keywords.SPELLINGS)):
            if (power := node.singles().get("multiplier")) and power.is_numeric:
                self._read_scale(power, "", "exponent")  # as OCPP and CIM have it
            text = self._reader.text(leaf) or self._coded(leaf)
            is_doubtful = (stem or node.tag == "u") and stem not in self._singles
            if is_doubtful and not parse_unit_text(text) and text.lower() != "imperial":
                return
            self.unit_fields.add(node)
            if normalise_key(text) in _NO_UNIT and not parse_unit(text):
                return
            self._declare(stem, text)
        elif any(child.kind == TEXT for child in node.children()):
            texts = {tag: self._reader.text(child) for tag, child in node.singles().items()}
            # Otherwise it is a piece of equipment, such as a rooftop unit, with its own readings.
            if any(map(parse_unit_text, texts.values())):
                self.unit_fields.add(node)
                self.units |= {tag: text for tag, text in texts.items() if text}

    def _read_possible_unit(self, leaf: Node, stem: str) -> None:
        if self._reader.holds(leaf, _spells_unit) and (not stem or stem in self._singles):
            self.unit_fields.add(leaf)
            self._declare(stem, _without_format(self._reader.text(leaf)))

    def _declare(self, stem: str, text: str) -> None:
        """Of two units for the object's value, such as "Custom" and "°C", a known one counts."""
        if not key_patterns.is_unit_stem(stem):
            self.units[stem] = text
        elif not self.unit or (parse_unit_text(text) and not parse_unit_text(self.unit)):
            self.unit = text

    def _read_legend(self, node: Node) -> None:
        """Units that are listed apart from the values: {"temp": {"unit": "F"}, ...}."""
        for tag, entry in node.singles().items():
            is_legend = not entry.inner() and not any(c.is_numeric for c in entry.children())
            if is_legend and (unit := self._reader.text(entry, keywords.UNITS)):
                self.units.setdefault(tag, unit)

    def _coded(self, leaf: Node) -> str:
        """Units that go by number. Which list is meant shows in the keys beside them."""
        if not leaf.is_numeric:
            return ""
        if leaf.tag == "unitcode":
            return str(self._reader.value(leaf))
        for tag, codes in (("presentvalue", BACNET_UNITS), ("scaler", DLMS_UNITS)):
            if tag in self._singles:
                code = as_number(self._reader.value(leaf)) or 0
                return codes.get(int(code), f"unit number {code}")
        return ""

    def _read_scales(self, node: Node, word: str) -> None:
        """An object of factors for other fields, unless it is a weighing scale's readings."""
        others = {
            inner.tag
            for child in self._singles.values()
            if child is not node
            for inner in (child, *child.children())
        }
        leaves = [leaf for leaf in node.singles().values() if leaf.tag in others]
        if leaves:
            self.scale_fields.add(node)
            for leaf in leaves:
                self._read_scale(leaf, leaf.key, word)

    def _read_scale(self, leaf: Node, stem: str, word: str) -> None:
        if leaf.kind == TEXT:
            text = self._reader.text(leaf)
            if word.endswith("multiplier") and text in _SI_PREFIXES:
                self.scales[stem] = Scale((_SI_PREFIXES[text],))
                self.scale_fields.add(leaf)
            elif parse_unit(text):  # "scale": "fahrenheit"
                self.units[normalise_key(stem)] = text
                self.unit = self.unit if stem else text
                self.unit_fields.add(leaf)
            return
        # With no value to scale, "sf" is a radio's spreading factor and "factor" a power factor.
        is_vague = word in ("sf", "exp", "div", "mult", "factor", "faktor", "facteur") and not stem
        is_unrelated = is_vague and self._singles.keys().isdisjoint(keywords.VALUES)
        if not leaf.is_numeric or is_unrelated or len(self.scales) >= _MAX_QUALIFIERS:
            return
        factors = _factors(word, as_number(self._reader.value(leaf)) or 0)
        stem = "" if normalise_key(stem) in ("value", "unit") else stem
        earlier = self.scales.get(stem, Scale()).factors
        offset = self._singles.get(normalise_key(stem) + "offset")
        self.scales[stem] = Scale(
            tuple(one * other for one in earlier for other in factors)[:4],
            as_number(self._reader.value(offset)) or 0 if offset and offset.is_numeric else 0,
        )
        self.scale_fields.add(leaf)


def _without_format(text: str) -> str:
    return _NUMBER_FORMAT.sub("", text).replace("%%", "%")


def _spells_unit(value: Value) -> bool:
    return bool(parse_unit(_without_format(repair_text(str(value)[:80]))))


def _factors(word: str, number: float) -> tuple[float, ...]:
    """What a number may multiply by, given the word in its key, such as "divisor" or "exponent"."""
    is_exponent = number == int(number) and abs(number) <= 12
    if word in ("sf", "scaler", "exp", "exponent", "poweroftenmultiplier"):
        return (10.0**number,) if is_exponent else ()
    if word.startswith("decimal"):  # unless it only says how many to show
        return (10.0**-number, 1.0) if is_exponent else ()
    if number <= 0:
        return (10.0**number,) if is_exponent else ()
    if not 1e-12 <= number <= 1e12:
        return ()
    if word.startswith("div"):
        return (1 / number,)
    if word.startswith("scal") and number > 1:
        return (number, 1 / number) if number >= 10 else (10.0**number, 10.0**-number, number)
    return (number,)


def parse_unit_text(text: str) -> UnitText | None:
    """Reads a unit that may come with a factor, a quantity's name or a remark."""
    if parse_unit(text):
        return UnitText(text)
    if (match := _SCALED.fullmatch(text)) and parse_unit(match[3]):
        written = (match[2] or "1").replace("10^", "1e")
        if written.startswith("1/"):
            written = f"1e-{written.count('0')}"
        factor = _PREFIXES.get(written) or as_number(written)
        return UnitText(match[3], factor, match[1] or "") if factor else None
    first, _, remark = text.partition(" ")
    is_remark = not re.search(r"\bp(er|ro|ar|or)\b|/|-\d", remark) and not parse_unit(remark)
    is_sure = len(first) > 1 or first == "%"
    return UnitText(first) if is_remark and is_sure and parse_unit(first) else None
