"""Federates a labelled table: FEDQ-Trust's split, a simulated fleet, and the real round code.

Test rows are known only here. Nodes hold out rows of their own for the cloud's decisions.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_cloud.emulation.simulated import (
    DEADLINE_SECONDS,
    FleetKind,
    InlineTrainee,
    SimulatedFleet,
    timings,
)
from sensegate_cloud.emulation.table_loading import LabelledTable
from sensegate_cloud.rounds.delivery import deliver
from sensegate_cloud.rounds.federation import Federation, Plan
from sensegate_cloud.rounds.starting import Method
from sensegate_cloud.selection.selector import Selector
from sensegate_edge.tasks.participant import HOLD_OUT_ONE_IN, Description, Design, Split, split
from sensegate_models.errors import UserError
from sensegate_models.federation import columns, fedem
from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.columns import Encoding
from sensegate_models.federation.fedem import Examples, Personal
from sensegate_models.federation.mixture import Mixture
from sensegate_models.federation.scores import Confusion, confusion, pooled

Rows = NDArray[np.int64]
Fault = Literal["mislabel", "scale", "reverse"]

TASK = "traffic-trust"
_CONCENTRATION = 0.4
_TEST_SHARE = 0.2
_FAULTY_SHARE = 0.2
_FACTORS = {"scale": 10.0, "reverse": -10.0}
_QUIET_RATE = 0.02


class Setup(NamedTuple):
    nodes: int = 100
    per_round: int = 10
    rounds: int = 80
    fleet: FleetKind = "ideal"
    target: float = 0.97
    seed: int = 0
    method: Method = Method()
    fault: Fault | None = None  # of a fifth of the nodes, whose test rows then do not count


class Point(NamedTuple):
    """The test rows' results, had every node been given this round's model."""

    round: int
    seconds: float
    traffic_bytes: int
    counts: Confusion


class Result(NamedTuple):
    counts: Confusion  # of the model that was delivered
    curve: list[Point]
    reached: Point | None
    traffic_bytes: int
    quiet_tpr: float | None = None
    left_out: tuple[str, ...] = ()  # columns

    @classmethod
    def of(cls, counts: Confusion, curve: list[Point], target: float, sent: int) -> "Result":
        reached = next((one for one in curve if (one.counts.accuracy or 0) >= target), None)
        return cls(counts, curve, reached, sent)

    def figures(self) -> dict[str, Any]:
        reached = self.reached
        is_timed = reached and not math.isnan(reached.seconds)
        return {
            "accuracy": self.counts.accuracy,
            "tpr": self.counts.tpr,
            "fpr": self.counts.fpr,
            "rounds_to_target": reached.round if reached else None,
            "seconds_to_target": reached.seconds if reached and is_timed else None,
            "bytes": self.traffic_bytes,
            "quiet_tpr": self.quiet_tpr,
        }


def deal(
    labels: NDArray[np.bool_], nodes: int, rng: np.random.Generator
) -> list[tuple[Rows, Rows]]:
    """Each node's training and test rows. Each label is dealt by its own Dirichlet draw."""
    owners = np.empty(len(labels), int)
    for label in (False, True):
        shares = rng.dirichlet(np.full(nodes, _CONCENTRATION))
        owners[labels == label] = rng.choice(nodes, int((labels == label).sum()), p=shares)
    is_test = rng.permutation(len(labels)) < round(_TEST_SHARE * len(labels))
    order = rng.permutation(len(labels))
    order = order[np.argsort(owners[order], kind="stable")]
    parts = np.split(order, np.cumsum(np.bincount(owners, minlength=nodes))[:-1])
    return [(rows[~is_test[rows]], rows[is_test[rows]]) for rows in parts]


class TableNode(InlineTrainee):
    def __init__(self, table: LabelledTable, rows: Rows, mislabels: bool) -> None:
        super().__init__()
        self._frame = table.frame.where(rows)
        self._labels = table.labels[rows] ^ mislabels
        self._held_out = np.arange(1, len(rows) + 1) % HOLD_OUT_ONE_IN == 0
        self._encoded: tuple[Encoding, Split] | None = None

    async def describe(self) -> Description:
        labels = self._labels[~self._held_out]
        if len(labels) < MIN_ROWS:
            return Description(0, 0)
        summaries = columns.summarise(self._frame.where(~self._held_out))
        return Description(len(labels), int(labels.sum()), tuple(summaries))

    async def examples(self, encoding: Encoding) -> Split:
        if self._encoded is None or self._encoded[0] != encoding:
            rows = split(encoding.encode(self._frame), self._labels, self._held_out)
            self._encoded = encoding, rows
        return self._encoded[1]


class Emulation:
    """Call `open`, then `play_round` for each round, then `finish`."""

    def __init__(self, table: LabelledTable, setup: Setup, selector: Selector) -> None:
        self._table, self._setup = table, setup
        split_rng, fleet_rng, fault_rng = np.random.default_rng(setup.seed).spawn(3)
        self.dealt = deal(table.labels, setup.nodes, split_rng)
        if max(len(rows) - len(rows) // HOLD_OUT_ONE_IN for rows, _ in self.dealt) < MIN_ROWS:
            raise UserError(
                f"{len(table.labels):,} rows give none of {setup.nodes:,} nodes the {MIN_ROWS} "
                "that training needs. Use fewer --nodes, or more rows."
            )
        self.in_the_fifth = fault_rng.permutation(setup.nodes) < _FAULTY_SHARE * setup.nodes
        self._faulty = self.in_the_fifth & (setup.fault is not None)
        self._nodes = [
            TableNode(table, rows, bool(faulty) and setup.fault == "mislabel")
            for (rows, _), faulty in zip(self.dealt, self._faulty, strict=True)
        ]
        speeds = timings(setup.fleet, [len(rows) for rows, _ in self.dealt], fleet_rng)
        pairs = zip(self._nodes, speeds, strict=True)
        self.fleet = SimulatedFleet({str(at): pair for at, pair in enumerate(pairs)}, fleet_rng)
        if setup.fault in _FACTORS:
            faulty = map(str, np.flatnonzero(self._faulty))
            self.fleet.scaled = dict.fromkeys(faulty, _FACTORS[setup.fault])
        plan = Plan(TASK, setup.rounds, setup.per_round, setup.seed, DEADLINE_SECONDS, setup.method)
        self.federation = Federation(plan, self.fleet, selector)
        self.curve: list[Point] = []

    async def open(self) -> None:
        await self.federation.open()
        await self.federation.roster.admit(self.federation.design, 0)
        self.design = Design.read(self.federation.design)
        encoding, (frame, labels, _) = self.design.encoding, self._table
        self.training = [(await node.examples(encoding)).training for node in self._nodes]
        self.tests = [
            Examples(encoding.encode(frame.where(rows)), labels[rows].astype(np.float32))
            for _, rows in self.dealt
        ]

    async def play_round(self) -> Point:
        await self.federation.play_round()
        mixture = self.design.mixture(self.federation.weights.packed)
        personals = [
            fedem.personalise(mixture, rows, self.design.fleet_rate)[0] for rows in self.training
        ]
        counts = self._test(mixture, personals, ~self._faulty)
        point = Point(self.federation.round, self.fleet.now(), self.fleet.traffic_bytes, counts)
        self.curve.append(point)
        return point

    async def finish(self) -> Result:
        model = self.federation.best_as(1)
        await deliver(self.fleet, TASK, dict.fromkeys(self.fleet.members(TASK), model))
        self._delivered = mixture = self.design.mixture(model.weights.packed)
        self._personals = personals = [
            Personal(np.array(node.personal.shares, np.float32), node.personal.offset)
            for node in self._nodes
        ]
        counts = self.test_delivered(~self._faulty)
        return Result.of(counts, self.curve, self._setup.target, self.fleet.traffic_bytes)._replace(
            quiet_tpr=self._quiet_tpr(mixture, personals),
            left_out=tuple(sorted(set(self._table.frame.names) - set(self.design.encoding.names))),
        )

    def test_delivered(self, counted: NDArray[np.bool_]) -> Confusion:
        return self._test(self._delivered, self._personals, counted)

    def _test(
        self, mixture: Mixture, personals: list[Personal], counted: NDArray[np.bool_]
    ) -> Confusion:
        return pooled(
            confusion(personal.chances(mixture.logits(features)), labels)
            for personal, (features, labels), counts in zip(
                personals, self.tests, counted, strict=True
            )
            if counts
        )

    def _quiet_tpr(self, mixture: Mixture, personals: list[Personal]) -> float | None:
        """Nodes that have seen hardly any attacks are shown all of the fleet's test attacks."""
        attacks = np.vstack([features[labels > 0] for features, labels in self.tests])
        logits = mixture.logits(attacks)
        caught = [
            float((personal.chances(logits) > 0.5).mean())
            for personal, (_, labels), faulty in zip(
                personals, self.training, self._faulty, strict=True
            )
            if len(attacks)
            and not faulty
            and len(labels) >= MIN_ROWS
            and labels.mean() < _QUIET_RATE
        ]
        return float(np.mean(caught)) if caught else None

    def run(self, on_round: Callable[[Point], object] = lambda _: None) -> Result:
        async def whole() -> Result:
            await self.open()
            for _ in range(self._setup.rounds):
                on_round(await self.play_round())
            return await self.finish()

        return asyncio.run(whole())
