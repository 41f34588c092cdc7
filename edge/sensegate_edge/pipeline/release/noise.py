"""Differential privacy for one output: it adds noise to group means, and accounts for epsilon."""

from collections.abc import Sequence
from typing import Any

from sensegate_edge.core.readings import Place
from sensegate_edge.pipeline.release.settings import NoiseSettings
from sensegate_models.privacy.noise import noisy_mean, smoothed

_MAX_CENTRES = 10_000


class PrivacyBudget:
    """The epsilon that an output has spent, and each group's last released mean.

    Rooms are clipped to a range around that mean, which bounds the noise that the next one needs.
    """

    def __init__(self) -> None:
        self._spent: dict[int, float] = {}  # by day since 1970
        self._centres: dict[str, float] = {}  # made only of what was released

    def spent(self, settings: NoiseSettings, time: float) -> float:
        """The epsilon spent in the budget period of a time. History can come in any order."""
        day, days = time // 86400, settings.budget_days
        return sum(
            epsilon
            for then, epsilon in self._spent.items()
            if days is None or then // days == day // days
        )

    def refusal(self, settings: NoiseSettings, time: float) -> str | None:
        """Why the bucket that starts at this time cannot be released, or None if it can."""
        if self.spent(settings, time) + settings.epsilon <= settings.budget * (1 + 1e-9):
            return None
        fix = "Wait for it to renew, or raise it" if settings.budget_days else "Raise it to go on"
        return f"Its privacy budget of {settings.budget:g} is spent. {fix}."

    def spend(self, settings: NoiseSettings, time: float) -> None:
        """Record the release of the bucket that starts at this time."""
        day = int(time // 86400)
        self._spent[day] = self._spent.get(day, 0.0) + settings.epsilon

    def noisy_mean(
        self, settings: NoiseSettings, place: Place, attribute: str, rooms: Sequence[float]
    ) -> float:
        """The differentially private mean of the values of a group's rooms."""
        [(typical, spread)] = (one.bounds for one in settings.attributes if one.name == attribute)
        key = repr((attribute, *place))
        last, epsilon = self._centres.pop(key, None), settings.epsilon / len(settings.attributes)
        value = noisy_mean(rooms, typical if last is None else last, spread, epsilon)
        if last is not None:
            value = smoothed(last, value, len(rooms), epsilon)
        self._centres[key] = value
        if len(self._centres) > _MAX_CENTRES:
            del self._centres[next(iter(self._centres))]
        return value

    def dump(self) -> dict[str, Any]:
        """Its part of the stage's snapshot."""
        return {"spent": list(self._spent.items()), "centres": self._centres}

    def load(self, state: dict[str, Any]) -> None:
        """Merge in what `dump` gave. Spending is never forgotten."""
        self._centres = state["centres"] | self._centres
        for day, epsilon in state["spent"]:
            self._spent[day] = max(epsilon, self._spent.get(day, 0.0))
