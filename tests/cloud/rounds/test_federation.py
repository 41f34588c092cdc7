import asyncio

import numpy as np
import pytest

from sensegate_cloud.rounds.federation import Federation, Plan
from sensegate_cloud.rounds.transport import Answer
from sensegate_cloud.selection.registry import open_selector
from sensegate_edge.tasks.participant import Participant, Trainee, split
from sensegate_models.errors import UserError
from sensegate_models.federation.columns import summarise
from sensegate_proto.v1 import training_pb2 as wire
from support.federation import federate, made_up_flows, traffic_gateway, unsw_flows


async def gateways(folder, *sizes):
    opened = [
        await traffic_gateway(folder / str(n), made_up_flows(size, n))
        for n, size in enumerate(sizes)
    ]
    return {str(n): task for n, (task, _) in enumerate(opened)}, [site for _, site in opened]


async def test_four_gateways_learn_unsw(tmp_path, shared_data):
    records = unsw_flows(shared_data)
    tasks = {}
    for n in range(4):
        folder = tmp_path / str(n)
        tasks[str(n)], _ = await traffic_gateway(folder, records[n::4], drop=("id", "attack_cat"))
    last = (await federate(tasks, rounds=8, per_round=2))[-1]
    print(last)
    assert last.held_out_rows > 15_000
    assert last.accuracy >= 0.95


async def test_everyone_gets_the_model_and_a_tiny_node_sends_nothing(tmp_path):
    tasks, sites = await gateways(tmp_path, 500, 500, 500, 5, 0)
    replies = []

    async def overheard(request, answer=tasks["3"].answer):
        replies.append(await answer(request))
        return replies[-1]

    tasks["3"].answer = overheard
    (result,) = await federate(tasks, rounds=1, per_round=1)
    assert len(result.selected) == 1
    assert [site.journal.counters["model/traffic-trust"] for site in sites] == [1] * 5
    assert {reply.ByteSize() for reply in replies} == {0}


@pytest.mark.parametrize("fault", ["short", "not finite", "gone", "silent"])
async def test_a_round_goes_on_without_a_failing_node(tmp_path, fault):
    tasks, _ = await gateways(tmp_path, 300, 300)

    async def failing(request, answer=tasks["1"].answer):
        reply = await answer(request)
        if request.HasField("train"):
            if fault == "gone":
                raise ConnectionError
            if fault == "silent":
                await asyncio.Event().wait()
            reply.update.change = b"\xff" * (2 if fault == "short" else len(reply.update.change))
        return reply

    tasks["1"].answer = failing
    (result,) = await federate(tasks, rounds=1, deadline_seconds=2)
    assert (result.selected, result.answered) == (["0", "1"], ["0"])


async def test_a_fleet_without_nodes_or_rows_is_told_so(tmp_path):
    with pytest.raises(UserError, match="No connected node has joined traffic-trust"):
        await federate({})
    with pytest.raises(UserError, match="labelled rows"):
        await federate((await gateways(tmp_path, 3))[0])


class TableInMemory(Trainee):
    def __init__(self, records):
        self.labels = np.array([record.pop("label") for record in records])
        self.records = records

    async def summarise(self):
        columns = [each._asdict() for each in summarise(self.records)]
        return wire.DataSummary(rows=len(self.labels), positives=self.labels.sum(), columns=columns)

    async def examples(self, encoding):
        held_out = np.arange(len(self.labels)) % 5 == 0
        return split(encoding.encode(self.records), self.labels, held_out)

    async def adopt(self, personal):
        pass


class SimulatedFleet:
    """Every exchange takes an hour."""

    def __init__(self, size):
        self.nodes = {
            str(n): Participant(TableInMemory(made_up_flows(100, n))) for n in range(size)
        }
        self.time = 0

    def members(self, task):
        return self.nodes

    async def exchange(self, requests, enough, seconds):
        self.time += 3600
        return {n: Answer(await self.nodes[n].answer(each), 3600) for n, each in requests.items()}


async def test_a_hundred_simulated_nodes_give_the_same_run_twice():
    runs = []
    for fleet in SimulatedFleet(100), SimulatedFleet(100):
        plan = Plan(1, "traffic-trust", rounds=12, per_round=10, seed=0)
        federation = Federation(plan, fleet, lambda f=fleet: f.time, open_selector("dqn"))
        await federation.open()
        runs.append([await federation.play_round() for _ in range(plan.rounds)])
    assert runs[0] == runs[1]
    assert runs[0][-1].seconds == 7200
    assert runs[0][-1].accuracy > 0.95
