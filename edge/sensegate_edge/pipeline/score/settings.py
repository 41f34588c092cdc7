"""The config's `[trust]` table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScoreSettings:
    threshold: float = 0.9  # a window is suspect from this probability of a fault
    sustained_windows: int = 3  # suspect windows in a row that make a stream untrusted
    max_streams: int = 50_000

    def __post_init__(self) -> None:
        if not 0.5 <= self.threshold <= 1:
            raise ValueError(f"trust.threshold is {self.threshold}. Use a number from 0.5 to 1.")
        if not 1 <= self.sustained_windows <= 12:
            raise ValueError(
                f"trust.sustained_windows is {self.sustained_windows}. Use a number from 1 to 12."
            )
        if self.max_streams < 100:
            raise ValueError(f"trust.max_streams is {self.max_streams}. Use 100 or more.")
