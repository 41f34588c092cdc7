"""A SITA policy, and what its Identity and Activity levels do to one name or number."""

import hmac
import math
import re
from typing import NamedTuple, Self

FULL = 4


class Policy(NamedTuple):
    """Each dimension runs from 0, which shows nothing, to 4, which shows everything."""

    spatial: int
    identity: int
    temporal: int
    activity: int

    @classmethod
    def parse(cls, digits: str) -> Self:
        if not isinstance(digits, str) or not re.fullmatch("[0-4]{4}", digits):
            raise ValueError(
                f"privacy is {digits!r}. Write four digits from 0 to 4 in quotes, for Spatial, "
                'Identity, Temporal and Activity: "4444" shares everything, "2134" hourly '
                "floor averages"
            )
        return cls(*map(int, digits))

    def __str__(self) -> str:
        return "".join(map(str, self))

    def and_also(self, other: "Policy") -> "Policy":
        """The policy that shows only what both show."""
        return Policy(*map(min, self, other))

    @property
    def hides_nothing(self) -> bool:
        return min(self) == FULL

    @property
    def groups_rooms(self) -> bool:
        return self.spatial <= 2

    @property
    def aggregates(self) -> bool:
        return self.groups_rooms or self.temporal < FULL

    def in_effect(self) -> Self:
        """Any name for a device, even a made-up one, would give a hidden room away."""
        return self._replace(identity=min(self.identity, 1)) if self.groups_rooms else self


EVERYTHING = Policy(FULL, FULL, FULL, FULL)


def coarsen(value: float, activity: int) -> float | None:
    """A number as is (4), truncated (3), to the nearest 10 (2) or 100 (1), or hidden (0)."""
    if activity == FULL:
        return value
    if activity == 0 or not -math.inf < value < math.inf:
        return None
    whole = math.trunc(value)  # an int, so there is no -0.0 to give the sign away
    if activity == 3:
        return whole
    step = 10 if activity == 2 else 100
    nearest = (abs(whole) + step // 2) // step * step  # ties go away from zero
    return nearest if whole > 0 else -nearest


def is_pseudonym(name: str) -> bool:
    """Whether a name has a pseudonym's form, as some real names do too."""
    return re.fullmatch("[0-9a-f]{16}", name) is not None


def pseudonym(secret: bytes, *parts: object) -> str:
    """A name that only the secret's holder can link to its parts, or to another pseudonym."""
    return hmac.digest(secret, ascii(("pseudonym", *parts)).encode(), "sha256")[:8].hex()
