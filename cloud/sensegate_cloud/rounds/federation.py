"""One FedEM run: select, train, aggregate and evaluate, round after round."""

import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sensegate_cloud.rounds.starting import STARTS
from sensegate_cloud.rounds.transport import Answer, Clock, Transport
from sensegate_cloud.selection.selector import NodeRecord, Selector
from sensegate_models.errors import UserError
from sensegate_models.federation.aggregation import MIN_ROWS, Update, average
from sensegate_models.federation.columns import Encoding
from sensegate_models.federation.fedem import Confusion
from sensegate_models.federation.mixture import Mixture, pack, unpack
from sensegate_proto.v1 import training_pb2 as wire
from sensegate_proto.v1.runs_pb2 import Round

log = logging.getLogger(__name__)

_MOMENTUM = 0.5
_LAST_PACE = 0.2
_MAX_EMPTY_ROUNDS = 3


class Plan(NamedTuple):
    run: int
    task: str
    rounds: int
    per_round: int
    seed: int
    deadline_seconds: float = 120


def require_members(transport: Transport, task: str) -> list[str]:
    if task not in STARTS:
        raise UserError(f"There is no task {task!r}. Use {' or '.join(STARTS)}.")
    if not (members := sorted(transport.members(task))):
        raise UserError(
            f"No connected node has joined {task}. "
            f'Add [[task]] with type = "{task}" to a gateway\'s config, and run it.'
        )
    return members


class Federation:
    """Call `open`, then `play_round` for each round, then `deliver`."""

    _mixture: Mixture
    _encoding: Encoding

    def __init__(self, plan: Plan, transport: Transport, clock: Clock, selector: Selector) -> None:
        self._plan = plan
        self._transport = transport
        self._clock = clock
        self._selector = selector
        self._rng = np.random.default_rng(plan.seed)
        self._round = 0
        self._nodes: dict[str, NodeRecord] = {}  # those with rows to train on
        self._holders: set[str] = set()  # of the current model
        self._empty_rounds = 0
        self._last_problem = ""
        self._bytes = 0

    async def open(self) -> None:
        """Learn what data the fleet has, and agree on the first model."""
        task = self._plan.task
        members = require_members(self._transport, task)
        request = wire.TrainingRequest(task=task, describe=wire.DescribeStep())
        answers = await self._exchange(dict.fromkeys(members, request))
        summaries = {
            node: answer.reply.summary
            for node, answer in answers.items()
            if _is_usable(answer.reply.summary)
        }
        if not summaries:
            raise UserError(
                f"No node that joined {task} has the {MIN_ROWS} labelled rows that training needs. "
                "Let the gateways gather data, or give them some with `sensegate-edge replay`; "
                f"for flow records, check `topics` and `label`. {self._last_problem}".strip()
            )
        self._nodes = {node: NodeRecord(node, s.rows, s.positives) for node, s in summaries.items()}
        self._mixture, self._encoding = STARTS[task](list(summaries.values()), self._rng)
        self._velocity = np.zeros_like(self._mixture.weights)
        # Nodes prepare their rows now. In a timed round, that would mark the first ones as slow.
        await self._evaluate()

    async def play_round(self) -> Round:
        started = self._clock()
        members = self._transport.members(self._plan.task)
        candidates = [record for node, record in self._nodes.items() if node in members]
        progress = self._round / self._plan.rounds
        selected = self._selector.select(candidates, self._plan.per_round, progress, self._rng)
        updates = await self._train(selected, pace=1 - (1 - _LAST_PACE) * progress)
        self._aggregate(updates)
        counts = await self._evaluate()
        traffic, self._bytes = self._bytes, 0
        return Round(
            number=self._round,
            selected=selected,
            answered=updates,
            accuracy=counts.accuracy,
            tpr=counts.tpr,
            fpr=counts.fpr,
            held_out_rows=sum(counts),
            seconds=self._clock() - started,
            traffic_bytes=traffic,
        )

    async def deliver(self, version: int) -> None:
        """Have every member put the model to use, whether it trained or not."""
        await self._evaluate(adopt_as_version=version)

    def model(self) -> wire.Model:
        return wire.Model(
            id=wire.ModelId(run=self._plan.run, round=self._round),
            weights=pack(self._mixture.weights),
            numeric_columns=[
                wire.Model.NumericColumn(**scale._asdict()) for scale in self._encoding.numeric
            ],
            text_columns=self._encoding.text,
            **self._mixture.shape._asdict(),
        )

    async def _train(self, selected: list[str], pace: float) -> dict[str, Update]:
        model = self.model()
        requests = {
            node: wire.TrainingRequest(
                task=self._plan.task,
                model=None if node in self._holders else model,
                train=wire.TrainStep(
                    model=model.id, seed=int(self._rng.integers(2**32)), pace=pace
                ),
            )
            for node in selected
        }
        answers = await self._exchange(requests, enough=self._plan.per_round)
        updates = {}
        for node, answer in answers.items():
            try:
                change = unpack(answer.reply.update.change, self._mixture.shape)
                updates[node] = Update(change, self._nodes[node].rows)
            except ValueError as error:
                self._note(node, f"its update was refused: {error}")
        for node, record in self._nodes.items():
            record.observe(node in requests, answers[node].seconds if node in updates else None)
        return updates

    def _aggregate(self, updates: Mapping[str, Update]) -> None:
        self._empty_rounds = 0 if updates else self._empty_rounds + 1
        if self._empty_rounds >= min(_MAX_EMPTY_ROUNDS, self._plan.rounds):
            raise UserError(
                f"No node sent an update in {self._empty_rounds} rounds. Check that the gateways "
                f"are connected with `sensegate nodes list`. {self._last_problem}".strip()
            )
        if updates:
            self._velocity = _MOMENTUM * self._velocity + average(list(updates.values()))
            self._mixture = self._mixture.moved(self._velocity)
        self._round += 1
        self._holders = set()

    async def _evaluate(self, adopt_as_version: int = 0) -> Confusion:
        request = wire.TrainingRequest(
            task=self._plan.task,
            model=self.model(),
            evaluate=wire.EvaluateStep(adopt_as_version=adopt_as_version),
        )
        members = self._transport.members(self._plan.task)
        answers = await self._exchange(dict.fromkeys(members, request))
        self._holders = set(answers)
        reports = {node: answer.reply.evaluation for node, answer in answers.items()}
        for node, report in reports.items():
            if node in self._nodes and math.isfinite(report.loss):
                self._nodes[node].loss = max(report.loss, 0)
        return Confusion(
            *(sum(getattr(each, cell) for each in reports.values()) for cell in Confusion._fields)
        )

    async def _exchange(
        self, requests: Mapping[str, wire.TrainingRequest], enough: int | None = None
    ) -> dict[str, Answer]:
        """The answers that are not errors, in an order that timing does not change."""
        answers = await self._transport.exchange(
            requests, enough or len(requests), self._plan.deadline_seconds
        )
        self._bytes += sum(request.ByteSize() for request in requests.values())
        self._bytes += sum(answer.reply.ByteSize() for answer in answers.values())
        for node, answer in answers.items():
            if answer.reply.error:
                self._note(node, answer.reply.error)
        return {node: answers[node] for node in sorted(answers) if not answers[node].reply.error}

    def _note(self, node: str, problem: str) -> None:
        self._last_problem = f"The last problem was with {node}: {problem[:300]!r}."
        log.warning("Run %d, node %s: %r", self._plan.run, node, problem[:300])


def _is_usable(summary: wire.DataSummary) -> bool:
    # No float's signed log is beyond 710, so these bounds also rule out NaN.
    return summary.rows >= max(MIN_ROWS, summary.positives) and all(
        abs(each.total) <= 710 * each.numbers
        and 0 <= each.total_of_squares <= 710**2 * each.numbers
        for each in summary.columns
    )
