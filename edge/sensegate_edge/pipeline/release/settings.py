"""The privacy keys of an `[[output]]` table, which say what the output may carry."""

from dataclasses import dataclass
from math import inf

from sensegate_models.privacy.levels import Policy
from sensegate_models.privacy.noise import USUAL_BOUNDS


@dataclass(frozen=True)
class NoisyAttribute:
    """An attribute that is released with noise, and the range that its values are clipped to."""

    name: str
    """The attribute, which must be a level or a state."""
    typical: float | None = None
    """A usual value of the attribute. It stands in for a group's mean until one is released.
    States, indoor climate and air quality, setpoints and percentages have a default."""
    spread: float | None = None
    """A room that is further than this from its group's recent mean counts as this far. It has a
    default where `typical` does."""

    @property
    def bounds(self) -> tuple[float, float]:
        """`typical` and `spread`, or the attribute's defaults."""
        typical, spread = USUAL_BOUNDS.get(self.name, (inf, inf))
        return (
            typical if self.typical is None else self.typical,
            spread if self.spread is None else self.spread,
        )

    def __post_init__(self) -> None:
        typical, spread = self.bounds
        if not (0 < spread < inf and abs(typical) < inf):
            raise ValueError(f"{self.name} needs a finite typical value, and a spread above 0")


@dataclass(frozen=True)
class NoiseSettings:
    """Differential privacy for the means of groups of rooms."""

    epsilon: float
    """The privacy loss for each room and bucket, shared among the attributes."""
    budget: float
    """The most epsilon that releases may add up to. The output stops when it is spent."""
    budget_days: int | None = None
    """The budget renews after this many days. Without this key it never does."""
    attributes: tuple[NoisyAttribute, ...] = (NoisyAttribute("co2", 450, 175),)
    """The attributes that are released. All others stay on site."""

    def __post_init__(self) -> None:
        if not 0 < self.epsilon <= self.budget < inf:
            raise ValueError("epsilon must be above 0, and budget at least epsilon")
        if self.budget_days is not None and self.budget_days < 1:
            raise ValueError("budget_days must be 1 or more. Leave it out for a single budget")
        if not 0 < len({one.name for one in self.attributes}) == len(self.attributes):
            raise ValueError("attributes must list at least one attribute, and each only once")


@dataclass(frozen=True, kw_only=True)
class PrivacySettings:
    """An output's SITA policy, and the options that refine it."""

    privacy: str
    """Four digits in quotes, for Spatial, Identity, Temporal and Activity. Each runs from 0, which
    shows nothing, to 4, which shows everything."""
    k: int = 5
    """The fewest rooms in a group, at Spatial 0 to 2. Each needs a device of its own."""
    grace_seconds: float = 60.0
    """How many seconds after its end a bucket still takes readings that were delayed."""
    allow: tuple[str, ...] = ()
    """The private attributes that this output may carry below 4444. It can also list "other" for
    unrecognised fields, and "path" for where each value stood in its message."""
    attributes: tuple[str, ...] | None = None
    """If given, only these attributes leave, private or not. Otherwise the policy decides."""
    alerts: tuple[str, ...] = ()
    """The `[[alert]]` rules whose alerts leave below 4444, such as "leak". They leave at once."""
    unnamed_devices: tuple[str, ...] = ()
    """At Identity 3, devices that match one of these patterns, such as "bed-*", go unnamed."""
    unnamed_rooms: tuple[str, ...] = ()
    """At Identity 3, devices go unnamed if their room matches one of these patterns, or is
    unknown."""
    unnamed_hours: tuple[int, ...] = ()
    """At Identity 3, no device is named in these local hours, from 0 to 23. Every day and month
    includes them."""
    noise: NoiseSettings | None = None
    """Adds differential privacy to the means of groups. It needs Spatial 2 or less."""

    @property
    def policy(self) -> Policy:
        """The digits of `privacy`, parsed."""
        return Policy.parse(self.privacy)

    @property
    def hides_nothing(self) -> bool:
        """Whether every reading and alert leaves as it is."""
        return self.policy.hides_nothing and self.attributes is None

    def normalised(self) -> "PrivacySettings":
        """The privacy keys alone, in a form that is equal for settings that show the same."""
        return self.intersect(self)

    def intersect(self, other: "PrivacySettings") -> "PrivacySettings":
        """Settings that show only what both show, and hold nothing else of an output's."""
        hiding = [one for one in (self, other) if not one.policy.hides_nothing] or [self]
        allowed = set.intersection(*({*one.allow, *(one.attributes or ())} for one in hiding))
        alerts = set.intersection(*(set(one.alerts) for one in hiding))
        listed = [set(one.attributes) for one in (self, other) if one.attributes is not None]
        noises = [one.noise for one in (self, other) if one.noise]
        return PrivacySettings(
            privacy=str(self.policy.intersect(other.policy)),
            k=max(self.k, other.k),
            grace_seconds=self.grace_seconds,
            allow=tuple(sorted(allowed)),
            attributes=tuple(sorted(set.intersection(*listed))) if listed else None,
            alerts=() if noises else tuple(sorted(alerts)),
            unnamed_devices=tuple(sorted({*self.unnamed_devices, *other.unnamed_devices})),
            unnamed_rooms=tuple(sorted({*self.unnamed_rooms, *other.unnamed_rooms})),
            unnamed_hours=tuple(sorted({*self.unnamed_hours, *other.unnamed_hours})),
            noise=min(noises, key=lambda noise: noise.epsilon, default=None),
        )

    def __post_init__(self) -> None:
        policy = self.policy
        if self.noise and not policy.groups_rooms:
            raise ValueError("noise hides a room in a group. Make privacy's first digit 2 or less")
        if self.noise and self.alerts:
            raise ValueError("noise cannot hide an alert. Send alerts through another output")
        if self.k < 1:
            raise ValueError(f"k is {self.k}. Give the fewest rooms in a group, such as 5")
        if not 0 <= self.grace_seconds < inf:
            raise ValueError(f"grace_seconds is {self.grace_seconds}. Give 0 or more, such as 60")
        if any(hour not in range(24) for hour in self.unnamed_hours):
            raise ValueError("unnamed_hours takes hours from 0 to 23, such as [22, 23, 0]")
        for key in ("unnamed_devices", "unnamed_rooms", "unnamed_hours"):
            if getattr(self, key) and policy.in_effect().identity == 4:
                raise ValueError(
                    f"{key} has no effect at Identity 4. Make the second digit of privacy 3"
                )
