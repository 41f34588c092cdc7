"""Redaction under one SITA policy: what it shows of a place, a device, a field and a value.

A SITA policy has a level from 0 (nothing) to 4 (everything) for each of Spatial (the place),
Identity (the device), Temporal (the time) and Activity (the value).
"""

from datetime import datetime, tzinfo
from difflib import get_close_matches
from fnmatch import fnmatchcase
from importlib.util import find_spec

from sensegate_common.errors import UserError
from sensegate_edge.core.readings import Place, Value
from sensegate_edge.pipeline.release.settings import PrivacySettings
from sensegate_models.attributes.vocabulary import Kind, Vocabulary
from sensegate_models.privacy.aggregates import is_active
from sensegate_models.privacy.levels import FULL, coarsen, pseudonym

PATH = "path"  # the entry of `allow` that lets fields' paths leave


def check_names(settings: PrivacySettings, vocabulary: Vocabulary) -> None:
    """Raise UserError if `allow` or `noise` names an attribute that it cannot."""
    for name in settings.allow:
        if name != PATH and name not in vocabulary:
            guess = get_close_matches(name.lower(), [PATH, *vocabulary], 1) or ["occupancy"]
            raise UserError(
                f'allow has "{name}", which is no attribute. Name one, such as "{guess[0]}".'
            )
    if not settings.noise:
        return
    if find_spec("opendp") is None:
        raise UserError("noise needs OpenDP. Install it with: pip install 'sensegate[dp]'")
    for name in (one.name for one in settings.noise.attributes):
        if name not in vocabulary or vocabulary[name].kind not in ("level", "state"):
            raise UserError(f'noise cannot cover "{name}". Name a level or a state, such as "co2".')
        if vocabulary[name].private and name not in settings.allow:
            raise UserError(f'noise lists "{name}", which is private. Add it to allow as well.')


class Redactor:
    """Answers what an output's settings let it show. It keeps no state.

    Args:
        zone: The site's time zone, in which `unnamed_hours` are given.
        secret: The key for pseudonyms.
    """

    def __init__(
        self, settings: PrivacySettings, zone: tzinfo, vocabulary: Vocabulary, secret: bytes
    ) -> None:
        self.settings = settings
        self.policy = settings.policy.in_effect()
        self.zone = zone
        self.shows_paths = PATH in settings.allow or self.policy.hides_nothing
        self._vocabulary = vocabulary
        self._secret = secret

    def intersect(self, other: PrivacySettings) -> "Redactor":
        """The redactor that shows only what `other` shows too."""
        return Redactor(self.settings.intersect(other), self.zone, self._vocabulary, self._secret)

    def usual_unit(self, attribute: str) -> str | None:
        """The attribute's standard unit."""
        return self._vocabulary[attribute].unit

    def lists(self, attribute: str) -> bool:
        """Whether the output's `attributes` lets it through, whatever the policy says of it."""
        return self.settings.attributes is None or attribute in self.settings.attributes

    def kind(self, attribute: str) -> Kind | None:
        """The attribute's kind, or None if it stays on site."""
        known = self._vocabulary.get(attribute)
        if not self.lists(attribute):
            return None
        if known is None or (known.private and attribute not in self.settings.allow):
            return None
        noise = self.settings.noise
        if noise and all(one.name != attribute for one in noise.attributes):
            return None
        return known.kind

    def place(self, place: Place) -> Place:
        """The parts of a place that the Spatial level shows."""
        spatial = self.policy.spatial
        return place if spatial == FULL else Place(*place[:spatial])

    def shows_name(self, device: str, place: Place, time: float) -> bool:
        """Whether the device goes by its real name, in the release that covers this time."""
        if self.policy.identity != 3:
            return self.policy.identity == FULL
        rule = self.settings
        # A day or a month always takes in the unnamed hours.
        if rule.unnamed_hours and (
            self.policy.temporal < 3
            or datetime.fromtimestamp(time, self.zone).hour in rule.unnamed_hours
        ):
            return False
        if rule.unnamed_rooms and (place.room is None or _matches(place.room, rule.unnamed_rooms)):
            return False  # a device of unknown place might be in such a room
        return not _matches(device, rule.unnamed_devices)

    def pseudonym(self, window: int, *names: str | None) -> str | None:
        """What stands for a hidden device, or a device's channel, until the window ends."""
        if self.policy.identity != 2 or names[-1] is None:
            return None
        return pseudonym(self._secret, self.settings.privacy, window, *names)

    def value(self, value: Value, kind: Kind) -> Value:
        """A value as the Activity level shows it: exact, rounded or None."""
        activity = self.policy.activity
        if activity == FULL or value is None:
            return value
        if kind == "state" or isinstance(value, bool):
            if activity < 3:
                return None  # rounding to tens would report every alarm as "off"
            if isinstance(value, str | bool):
                return is_active(value)
        # Text cannot be rounded, and might spell out a number.
        return None if isinstance(value, str) else coarsen(value, activity)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    name = name.casefold()
    return any(name == p or fnmatchcase(name, p) for p in map(str.casefold, patterns))
