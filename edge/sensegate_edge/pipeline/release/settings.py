"""The part of an output's settings that says what it may carry."""

from dataclasses import dataclass
from math import inf

from sensegate_models.privacy.levels import Policy


@dataclass(frozen=True)
class NoisyAttribute:
    name: str
    typical: float  # where a group's mean is first looked for
    spread: float  # rooms further than this from the group's recent mean count as this far

    def __post_init__(self) -> None:
        if not (0 < self.spread < inf and abs(self.typical) < inf):
            raise ValueError(f"{self.name} needs a finite typical value, and a spread above 0")


@dataclass(frozen=True)
class NoiseSettings:
    epsilon: float  # for each room and bucket, shared among the attributes
    budget: float  # the most epsilon that releases may add up to
    budget_days: int | None = None  # how often the budget renews, if ever
    attributes: tuple[NoisyAttribute, ...] = (NoisyAttribute("co2", 450, 175),)

    def __post_init__(self) -> None:
        if not 0 < self.epsilon <= self.budget < inf:
            raise ValueError("epsilon must be above 0, and budget at least epsilon")
        if self.budget_days is not None and self.budget_days < 1:
            raise ValueError("budget_days must be 1 or more. Leave it out for a single budget")
        if not 0 < len({one.name for one in self.attributes}) == len(self.attributes):
            raise ValueError("attributes must list at least one attribute, and each only once")


@dataclass(frozen=True, kw_only=True)
class PrivacySettings:
    privacy: str
    k: int = 5  # the fewest rooms in a group, at Spatial 0 to 2
    grace_seconds: float = 60.0  # how long a bucket waits for stragglers
    allow: tuple[str, ...] = ()  # private attributes, "other" or "path"
    # The owner's rule at Identity 3: devices go unnamed here, and in these hours of the day.
    unnamed_devices: tuple[str, ...] = ()
    unnamed_rooms: tuple[str, ...] = ()
    unnamed_hours: tuple[int, ...] = ()
    noise: NoiseSettings | None = None  # differential privacy

    @property
    def policy(self) -> Policy:
        return Policy.parse(self.privacy)

    def and_also(self, other: "PrivacySettings") -> "PrivacySettings":
        """Settings that show only what both show, and hold nothing else of an output's."""
        allowed = [set(one.allow) for one in (self, other) if not one.policy.hides_nothing]
        noises = [one.noise for one in (self, other) if one.noise]
        return PrivacySettings(
            privacy=str(self.policy.and_also(other.policy)),
            k=max(self.k, other.k),
            grace_seconds=self.grace_seconds,
            allow=tuple(sorted(set.intersection(*allowed or [set(self.allow)]))),
            unnamed_devices=tuple(sorted({*self.unnamed_devices, *other.unnamed_devices})),
            unnamed_rooms=tuple(sorted({*self.unnamed_rooms, *other.unnamed_rooms})),
            unnamed_hours=tuple(sorted({*self.unnamed_hours, *other.unnamed_hours})),
            noise=min(noises, key=lambda noise: noise.epsilon, default=None),
        )

    def __post_init__(self) -> None:
        policy = self.policy
        if self.noise and not policy.groups_rooms:
            raise ValueError("noise hides a room in a group. Make privacy's first digit 2 or less")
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
