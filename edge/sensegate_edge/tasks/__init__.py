"""The federated learning tasks that a gateway can join with a `[[task]]` table in its config.

A task is one module, with a subclass of `TaskSettings` and one of `base.FederatedTask`, and one
line in `sensegate_models.tasks`. The module is imported only when a config names it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Literal

from sensegate_edge.core.readings import Matches, Place
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.places import PlaceRule, Places
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.pipeline.task import Task
from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.cohort_sums import MIN_COHORT
from sensegate_models.federation.differential_privacy import DELTA
from sensegate_models.tasks import TASK_SPECS

TASKS = {name: f"{__name__}.{spec.settings}" for name, spec in TASK_SPECS.items()}


@dataclass(frozen=True, kw_only=True)
class TaskSettings:
    """The settings that every task has."""

    name: ClassVar[str]

    epsilon: float | None = None
    """The differential privacy budget of this task, for the gateway's whole life. With it, updates
    have noise added, and they stop when the budget is spent. Without it, they have no noise."""
    max_updates: int = 20
    """The number of updates that share `epsilon` equally."""
    masked: bool = False
    """Mask what is sent even if this file hides nothing from the cloud, for instance to make up a
    cohort of three. A gateway that hides anything masks whatever this says, or uses `epsilon`."""
    public_columns: tuple[str, ...] = ()
    """For a gateway that has `epsilon` and hides anything: the columns of a labelled table, in
    lower case, that may be named to the cloud and learned from."""

    def __post_init__(self) -> None:
        if self.epsilon is not None and not 0 < self.epsilon < float("inf"):
            raise ValueError("epsilon: use a number above 0, such as 4, or leave it out")
        if self.max_updates < 1:
            raise ValueError("max_updates: use 1 or more")
        if self.public_columns and self.epsilon is None:
            raise ValueError("public_columns: it has no effect without epsilon. Remove it")

    @property
    def updates(self) -> Literal["plain", "masked", "noised"]:
        """The kind of updates that the gateway sends."""
        return "noised" if self.epsilon is not None else "masked" if self.masked else "plain"

    @property
    def sends(self) -> str:
        """What the gateway sends to the cloud for this task, in sentences for `check` to print."""
        if self.updates == "plain":
            what = (
                "This file hides nothing from the cloud, so it sends plain updates, without noise: "
                "changes to the shared model, counts of its rows and errors, and the name and "
                "totals of each column of a labelled table. The cloud can work out constant "
                "columns and single rows from them. To prevent that, set masked = true."
            )
        elif self.updates == "masked":
            what = (
                "It sends masked updates and counts, of which the cloud can read only the sum over "
                f"a fixed cohort of {MIN_COHORT} or more gateways. Of a labelled table, the cloud "
                "learns the columns and text values that the whole cohort has, and their rough "
                "size. This holds while the cloud follows the protocol and runs no member itself. "
                "Without a cohort the gateway takes models, and does not train."
            )
        else:
            names = "only uses public_columns" if self.masked else "sends each column's name"
            what = (
                f"It sends at most {self.max_updates} changes to the shared model, with noise: in "
                f"all, ε = {self.epsilon:g} at δ = {DELTA:g} for each training row. That does not "
                "hide a number that many rows share. It sends no counts. Of a labelled table, it "
                f"{names}."
            )
        return (
            f"{what} The cloud also learns whether it has {MIN_ROWS} rows to train on, and whether "
            "it takes each model."
        )

    def open(self, context: AgentContext, scorer: Scorer, places: Sequence[PlaceRule]) -> Task:
        """Start the task, with the model that the gateway has stored for it, if any."""
        raise NotImplementedError


def opt_out_filter(places: Sequence[PlaceRule]) -> Matches:
    """A test of (device, topic, recorded place) that is true where no task may learn from data."""
    rules = Places(places)

    @lru_cache(maxsize=1024)
    def is_opted_out(device: str, topic: str, place: Place) -> bool:
        return rules.limit(device, topic, rules.locate(topic, device, place)) is None

    return is_opted_out if any(rule.opt_out for rule in places) else lambda *_: False
