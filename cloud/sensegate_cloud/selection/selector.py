"""What a selector knows, and what it must do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass
class NodeRecord:
    """What the cloud has seen of one node during a run. Held-out rows have no part in it."""

    name: str
    rows: int
    positives: int
    loss: float | None = None  # of the latest model, on its training rows
    seconds: float | None = None  # that it usually takes to train
    asked: int = 0
    answered: int = 0
    idle_rounds: int = 0

    def observe(self, asked: bool, seconds: float | None) -> None:
        """Record a round. `seconds` is None if no update came."""
        self.asked += asked
        self.idle_rounds = 0 if asked else self.idle_rounds + 1
        if seconds is not None:
            self.answered += 1
            self.seconds = seconds if self.seconds is None else (self.seconds + seconds) / 2


class Selector(Protocol):
    def select(
        self, nodes: Sequence[NodeRecord], count: int, progress: float, rng: np.random.Generator
    ) -> list[str]:
        """The nodes to ask. The round uses the first `count` answers.

        `progress` runs from 0 to 1 over the run.
        """
