"""Emulates federated training on one labelled table, for `sensegate emulate table`.

The rows are partitioned unevenly over simulated nodes, as in the FEDQ-Trust paper, and the real
round loop trains on them in simulated time. Test rows are used only here, for the results: the
round loop sees only the nodes' own held-out rows.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_cloud.lab.simulation.simulated_fleet import (
    DEADLINE_SECONDS,
    FleetKind,
    draw_timings,
)
from sensegate_cloud.lab.simulation.table_fleets import DaskFleet, LocalFleet
from sensegate_cloud.lab.simulation.table_loading import LabelledTable
from sensegate_cloud.lab.simulation.table_nodes import Fault, Rows, Shard, TableNode
from sensegate_cloud.rounds.evaluation import is_promotable
from sensegate_cloud.rounds.federated_run import FederatedRun, RunConfig
from sensegate_cloud.rounds.initial_model import Hyperparameters
from sensegate_cloud.rounds.model_delivery import deliver_models
from sensegate_cloud.selection.selector import Selector
from sensegate_common.errors import UserError
from sensegate_edge.tasks.state import TaskState
from sensegate_edge.tasks.training_session import HOLD_OUT_ONE_IN
from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.cohort_sums import MIN_COHORT
from sensegate_models.federation.fedem import Examples
from sensegate_models.federation.metrics import ConfusionMatrix, sum_matrices
from sensegate_models.federation.model_spec import ModelSpec

TASK = "traffic-trust"
_DIRICHLET_ALPHA = 0.4
_TEST_FRACTION = 0.2
_FAULTY_FRACTION = 0.2


class EmulationConfig(NamedTuple):
    """The options of an emulation.

    Attributes:
        per_round: The number of updates that each round needs.
        fleet: Whether nodes are all alike, or differ in speed and reliability.
        target: The accuracy for which rounds and seconds are reported.
        fault: What a fifth of the nodes do wrong. Their test rows then do not count.
        updates: Whether the nodes train in masked cohorts, or each sends its own update.
    """

    nodes: int = 100
    per_round: int = 10
    rounds: int = 80
    fleet: FleetKind = "ideal"
    target: float = 0.97
    seed: int = 0
    hyperparameters: Hyperparameters = Hyperparameters()
    fault: Fault | None = None
    updates: Literal["masked", "plain"] = "masked"


class CurvePoint(NamedTuple):
    """One point of the learning curve: the cost so far, and that round's model on the test rows."""

    round: int
    seconds: float
    traffic_bytes: int
    confusion: ConfusionMatrix


class EmulationResult(NamedTuple):
    """What an emulation measured.

    Attributes:
        confusion: That of the delivered model, on the test rows.
        reached: The first point of the curve at the target accuracy, if any.
        quiet_tpr: The recall of nodes that have seen hardly any attacks, on all test attacks.
        left_out: The columns that the model does not use.
        promoted: Whether a real cloud would have put the model to use.
    """

    confusion: ConfusionMatrix
    curve: list[CurvePoint]
    reached: CurvePoint | None
    traffic_bytes: int
    quiet_tpr: float | None = None
    left_out: tuple[str, ...] = ()
    promoted: bool = True

    @classmethod
    def from_curve(
        cls, confusion: ConfusionMatrix, curve: list[CurvePoint], target: float, traffic_bytes: int
    ) -> "EmulationResult":
        reached = next((one for one in curve if (one.confusion.accuracy or 0) >= target), None)
        return cls(confusion, curve, reached, traffic_bytes)

    def figures(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        reached = self.reached
        is_timed = reached and not math.isnan(reached.seconds)
        return {
            "accuracy": self.confusion.accuracy,
            "tpr": self.confusion.tpr,
            "fpr": self.confusion.fpr,
            "rounds_to_target": reached.round if reached else None,
            "seconds_to_target": reached.seconds if reached and is_timed else None,
            "bytes": self.traffic_bytes,
            "quiet_tpr": self.quiet_tpr,
        }


def partition(
    labels: NDArray[np.bool_], nodes: int, rng: np.random.Generator
) -> list[tuple[Rows, Rows]]:
    """Each node's training and test rows. Each label is spread by its own Dirichlet draw."""
    owners = np.empty(len(labels), int)
    for label in (False, True):
        proportions = rng.dirichlet(np.full(nodes, _DIRICHLET_ALPHA))
        owners[labels == label] = rng.choice(nodes, int((labels == label).sum()), p=proportions)
    is_test = rng.permutation(len(labels)) < round(_TEST_FRACTION * len(labels))
    order = rng.permutation(len(labels))
    order = order[np.argsort(owners[order], kind="stable")]
    parts = np.split(order, np.cumsum(np.bincount(owners, minlength=nodes))[:-1])
    return [(rows[~is_test[rows]], rows[is_test[rows]]) for rows in parts]


class Emulation:
    """One emulated run. Call `run`, or else `start`, `run_round` for each round, and `finish`.

    Args:
        dask: A Dask client, to put the nodes on its workers.
        partitions: Each node's training and test rows, in place of the Dirichlet split.
    """

    def __init__(
        self,
        table: LabelledTable,
        config: EmulationConfig,
        selector: Selector,
        dask: Any = None,
        partitions: list[tuple[Rows, Rows]] | None = None,
    ) -> None:
        self._table, self._config = table, config
        split_rng, fleet_rng, fault_rng = np.random.default_rng(config.seed).spawn(3)
        self.partitions = partitions or partition(table.labels, config.nodes, split_rng)
        sizes = [len(rows) - len(rows) // HOLD_OUT_ONE_IN for rows, _ in self.partitions]
        able = sum(size >= MIN_ROWS for size in sizes)
        if not able:
            raise UserError(
                f"{len(table.labels):,} rows give none of {config.nodes:,} nodes the {MIN_ROWS} "
                "that training needs. Use fewer --nodes, or more rows."
            )
        if config.updates == "masked" and able < MIN_COHORT:
            raise UserError(
                f"Masked updates need {MIN_COHORT} nodes with {MIN_ROWS} rows each, and there are "
                f"{able}. Change --nodes, or use --updates plain."
            )
        self.is_fault_candidate = (
            fault_rng.permutation(config.nodes) < _FAULTY_FRACTION * config.nodes
        )
        self._faulty = self.is_fault_candidate & (config.fault is not None)
        nodes, tests = {}, {}
        for index, (rows, test_rows) in enumerate(self.partitions):
            state = TaskState(fault_rng.bytes(32), config.updates == "masked")
            fault = config.fault if self._faulty[index] else None
            nodes[index] = TableNode(table, rows, state, fault)
            tests[index] = LabelledTable(table.frame.select(test_rows), table.labels[test_rows])
        timings = draw_timings(config.fleet, [len(rows) for rows, _ in self.partitions], fleet_rng)
        fleet_class = LocalFleet if dask is None else DaskFleet
        self.fleet = fleet_class(Shard(nodes, tests), timings, fleet_rng)
        if isinstance(self.fleet, DaskFleet):
            self.fleet.distribute(dask)
        run_config = RunConfig(
            TASK,
            config.rounds,
            config.per_round,
            config.seed,
            DEADLINE_SECONDS,
            config.hyperparameters,
        )
        self.server = FederatedRun(run_config, self.fleet, selector)
        self.curve: list[CurvePoint] = []

    async def start(self) -> None:
        """Build the initial model, and have the nodes encode their rows for it."""
        await self.server.start()
        await self.server.nodes.prepare_new(self.server.spec, 0)
        self.spec = ModelSpec.from_message(self.server.spec)
        self.fleet.map_shards(Shard.encode, self.server.spec)

    @property
    def training(self) -> list[Examples]:
        return self.fleet.map_shards(Shard.training_rows)

    @property
    def tests(self) -> list[Examples]:
        return self.fleet.map_shards(Shard.test_rows)

    async def run_round(self) -> CurvePoint:
        """Run one round, and measure its model on the test rows."""
        await self.server.run_round()
        quantized = self.server.weights.quantized
        confusion = sum_matrices(
            self.fleet.map_shards(Shard.test, quantized, ~self._faulty, delivered=False)
        )
        point = CurvePoint(self.server.round, self.fleet.now(), self.fleet.traffic_bytes, confusion)
        self.curve.append(point)
        return point

    async def finish(self) -> EmulationResult:
        """Deliver the best model to the nodes, and measure it."""
        model = self.server.best_model(1)
        await deliver_models(self.fleet, TASK, dict.fromkeys(self.fleet.members(TASK), model))
        self._delivered = model.weights.quantized
        confusion = self.test_delivered(~self._faulty)
        return EmulationResult.from_curve(
            confusion, self.curve, self._config.target, self.fleet.traffic_bytes
        )._replace(
            quiet_tpr=self._quiet_tpr(),
            promoted=is_promotable(self.server.best, self.server.spec),
            left_out=tuple(sorted(set(self._table.frame.names) - set(self.spec.encoder.names))),
        )

    def test_delivered(self, counted: NDArray[np.bool_]) -> ConfusionMatrix:
        """The delivered model's results on the test rows of the nodes in the mask `counted`."""
        return sum_matrices(
            self.fleet.map_shards(Shard.test, self._delivered, counted, delivered=True)
        )

    def _quiet_tpr(self) -> float | None:
        """Nodes that have seen hardly any attacks are shown all of the fleet's test attacks."""
        attacks = np.vstack(self.fleet.map_shards(Shard.test_attacks))
        if not len(attacks):
            return None
        recalls = self.fleet.map_shards(
            Shard.quiet_recalls, self._delivered, ~self._faulty, attacks
        )
        return float(np.mean(recalls)) if recalls else None

    def run(self, on_round: Callable[[CurvePoint], object] = lambda _: None) -> EmulationResult:
        async def run_all() -> EmulationResult:
            await self.start()
            for _ in range(self._config.rounds):
                on_round(await self.run_round())
            return await self.finish()

        return asyncio.run(run_all())
