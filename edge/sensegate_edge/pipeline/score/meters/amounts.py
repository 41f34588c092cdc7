"""Notices that a meter reports an amount for each interval, although its name does not say so."""

from dataclasses import dataclass

_DECAY = 0.99  # for each step


@dataclass(slots=True)
class AmountEvidence:
    """Counts how often a series turns from rising to falling. Amounts do so about every third step.

    Attributes:
        steps: A decaying count of the steps from a value above zero.
        peaks: A decaying count of the turns among them.
        before_fall: The value before the last step if that was a counted fall, and else 0.
    """

    last: float = 0.0
    steps: float = 0.0
    peaks: float = 0.0
    before_fall: float = 0.0
    is_falling: bool = False
    found: bool = False

    def observe(self, value: float, max_amount: float) -> bool:
        """Take a reading, and say whether the series is one of amounts.

        Values above `max_amount` need more evidence, since summing a total would be far out.
        """
        last, self.last = self.last, value
        if value and self.before_fall:
            if self.before_fall < value < 1.03 * self.before_fall:  # a total, back from a glitch
                self.peaks = max(self.peaks - 1, 0.0)
            self.before_fall = 0.0
        falls, is_small = value < 0.99 * last, last <= max_amount
        if last > 0:
            self.steps, self.peaks = self.steps * _DECAY + 1, self.peaks * _DECAY
            if falls and not self.is_falling and (is_small or 0.2 * last < value < 0.97 * last):
                self.peaks, self.before_fall = self.peaks + 1, last
            needed = max(1.5 if is_small else 5.5, self.steps / 6)
            self.found = self.peaks > (self.steps / 20 if self.found else needed)
        self.is_falling = falls
        return self.found
