"""Says in words what a node's reported privacy policy releases."""

from functools import lru_cache

from sensegate_models.privacy.levels import Policy

# What each level, from 0 to 4, of the four parts of a privacy policy releases.
_SPATIAL = ("no place", "buildings", "floors", "rooms", "zones")
_IDENTITY = ("no names", "no names", "pseudonyms", "named devices", "named devices")
_TEMPORAL = ("no times", "monthly", "daily", "hourly", "each reading")
_ACTIVITY = ("no values", "nearest 100", "nearest 10", "whole numbers", "exact values")


@lru_cache(maxsize=1024)
def reported_policy(digits: str | None) -> Policy | None:
    """The policy that a node has reported, or None if it has reported no valid one."""
    try:
        return Policy.parse(digits or "").in_effect()
    except ValueError:
        return None


def describe_policy(digits: str | None) -> str:
    """What a policy releases. For 2134: "floors, no names, hourly, exact values"."""
    if (policy := reported_policy(digits)) is None:
        return ""
    times = _TEMPORAL[policy.temporal]
    if policy.groups_rooms and policy.temporal == 4:
        times = "every 5 minutes"
    words = _SPATIAL[policy.spatial], _IDENTITY[policy.identity], times, _ACTIVITY[policy.activity]
    return ", ".join(words)
