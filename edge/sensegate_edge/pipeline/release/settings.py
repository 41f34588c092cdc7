"""The part of an output's settings that says what it may carry."""

from dataclasses import dataclass
from math import inf

from sensegate_models.privacy.levels import Policy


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

    def __post_init__(self) -> None:
        policy = Policy.parse(self.privacy)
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
