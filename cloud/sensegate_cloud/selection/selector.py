"""The protocol of node selectors, and the statistics that they choose by.

A selector chooses which nodes (gateways) train in each round of federated learning. This is also
known as client selection. Nodes that mask their updates train only as a whole cohort, so a selector
sees each cohort as one node.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sensegate_models.network import Floats

_MISS_DECAY = 0.9  # each later reply multiplies a node's missed rounds by this


@dataclass
class NodeStats:
    """What the cloud knows of one node. Checkpoint.Node in runs.proto has the same fields.

    Attributes:
        rows: How many training rows it reported.
        positives: How many of those have label 1.
        loss: Its latest training loss.
        seconds: A moving average of how long it takes to train.
        times_selected: In how many rounds it was asked to train.
        missed_rounds: A decaying count of rounds in which it should have replied and did not.
        idle_rounds: Rounds since it last replied, or was given the whole deadline to.
        suspect: Whether its latest update was left out as an outlier.
        cohort: The members, if this is a cohort. Its rows are theirs, and its time the longest.
        misfits: On how many members the latest loss was above that of a random guess.
    """

    name: str
    rows: int
    positives: int = 0
    loss: float | None = None
    seconds: float | None = None
    times_selected: int = 0
    missed_rounds: float = 0
    idle_rounds: int = 0
    suspect: bool = False
    cohort: Sequence[str] = ()
    misfits: int = 0

    @property
    def members(self) -> Sequence[str]:
        """The gateways that it stands for."""
        return self.cohort or (self.name,)

    def record_reply(self, seconds: float) -> None:
        """Record that it sent an update after this many seconds."""
        self.times_selected += 1
        self.idle_rounds = 0
        self.missed_rounds *= _MISS_DECAY
        self.seconds = seconds if self.seconds is None else (self.seconds + seconds) / 2

    def record_no_reply(self, waited: float, had_quorum: bool) -> None:
        """Record that it was selected, and had sent no update after `waited` seconds.

        A round that has its quorum ends early. A node that is not known to be quicker than that is
        then taken to be slow, and not to have failed.
        """
        self.times_selected += 1
        if not had_quorum:
            self.idle_rounds = 0
        if had_quorum and (self.seconds is None or self.seconds > waited / 1.3):
            self.seconds = max(self.seconds or 0, 1.5 * waited)
        else:
            self.missed_rounds += 1


class RoundContext(NamedTuple):
    """What a selector chooses from.

    Attributes:
        nodes: The nodes that can be asked. It is never empty.
        per_round: How many updates the round needs.
        round: The number of the round, from 0.
        weights: The global weights.
    """

    nodes: Sequence[NodeStats]
    per_round: int
    round: int
    weights: Floats


class Selection(NamedTuple):
    """A selector's choice.

    Attributes:
        nodes: The nodes to ask, best first. There may be more than the round needs.
        quorum: The round ends as soon as this many have sent an update.
    """

    nodes: list[str]
    quorum: int


class RoundFeedback(NamedTuple):
    """What a round gave.

    Attributes:
        deltas: Each replying node's change to the weights.
        accuracy: That of the weights that the round began with, on those nodes' held-out rows.
    """

    deltas: Mapping[str, Floats]
    accuracy: float | None


class Selector(Protocol):
    """A strategy for choosing each round's nodes."""

    def select(self, context: RoundContext, rng: np.random.Generator) -> Selection:
        """Choose the nodes of one round. All randomness must come from `rng`."""

    def learn(self, feedback: RoundFeedback) -> None:
        """Called after each round. Only a selector that learns during the run overrides it."""
        return


def select_top(context: RoundContext, scores: NDArray[np.float64], count: int = 0) -> Selection:
    """Select the nodes with the highest scores: `count` of them, or as many as are needed."""
    order = np.argsort(-scores, kind="stable")[: count or context.per_round]
    return Selection(
        [context.nodes[index].name for index in order], min(context.per_round, len(order))
    )
