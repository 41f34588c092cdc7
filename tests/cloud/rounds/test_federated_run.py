"""The round loop, with real tasks and journals behind a transport of direct calls."""

import asyncio

import pytest

from sensegate_cloud.rounds.evaluation import is_better, is_promotable, score_candidate
from sensegate_cloud.rounds.node_manager import NodeManager
from sensegate_cloud.rounds.transport import MAX_WAIT_SECONDS
from sensegate_cloud.selection.selector import NodeStats
from sensegate_common.errors import UserError
from sensegate_edge.store.counters import ModelInUse
from sensegate_proto.v1.runs_pb2 import Checkpoint, Round
from sensegate_proto.v1.training_pb2 import Evaluation, ModelSpec
from support.federation import federate, made_up_flows, new_run, traffic_gateway


async def gateways(folder, *sizes):
    opened = [
        await traffic_gateway(folder / str(n), made_up_flows(size, n))
        for n, size in enumerate(sizes)
    ]
    return {str(n): task for n, (task, _) in enumerate(opened)}, [context for _, context in opened]


async def test_everyone_gets_the_model_and_a_tiny_node_sends_nothing(tmp_path):
    tasks, contexts = await gateways(tmp_path, 500, 500, 500, 5, 0)
    replies = []

    async def recording(request, answer=tasks["3"].answer):
        replies.append(await answer(request))
        return replies[-1]

    tasks["3"].answer = recording
    (result,) = await federate(tasks, rounds=1, per_round=1)
    assert len(result.answered) == 1 and not {"3", "4"} & set(result.selected)
    assert [
        context.journal.counters.get(ModelInUse, "traffic-trust").version for context in contexts
    ] == [1] * 5
    assert {reply.ByteSize() for reply in replies} <= {0, 2}  # at most, that it lacks the model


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
            reply.delta = b"\xff" * (2 if fault == "short" else len(reply.delta))
        return reply

    tasks["1"].answer = failing
    (result,) = await federate(tasks, rounds=1, deadline_seconds=1)
    assert (result.selected, result.answered) == (["0", "1"], ["0"])


async def test_a_fleet_without_nodes_or_rows_is_told_so(tmp_path):
    with pytest.raises(UserError, match="No connected node has joined traffic-trust"):
        await federate({})
    with pytest.raises(UserError, match="rows that training needs"):
        await federate((await gateways(tmp_path, 3))[0])


async def test_pipelined_evaluation_gives_the_same_results(tmp_path):
    async def play(pipelined):
        tasks, _ = await gateways(tmp_path / str(pipelined), 300, 400, 500)
        steps = []

        async def recording(request, answer=tasks["0"].answer):
            steps.append(request.WhichOneof("step"))
            return await answer(request)

        tasks["0"].answer = recording
        results = await federate(tasks, rounds=4, pipelined=pipelined)
        tests = [(one.accuracy, one.held_out_rows, one.answered) for one in results]
        return steps.count("evaluate"), tests, tasks["0"].state.current.model

    for name in ("False", "True"):
        (tmp_path / name).mkdir()
    separate, together = await play(False), await play(True)
    assert (separate[0], together[0]) == (4, 1)
    assert separate[1:] == together[1:]


@pytest.mark.parametrize("pipelined", [False, True])
async def test_a_resumed_run_gives_the_model_of_an_unbroken_one(tmp_path, pipelined):
    """The gateways restart too, and go on from the mixture weights that they have stored."""
    for name in ("whole", "broken"):
        (tmp_path / name).mkdir()
    tasks, _ = await gateways(tmp_path / "whole", 300, 400)
    whole = new_run(tasks, rounds=4, pipelined=pipelined)
    await whole.start()
    for _ in range(4):
        await whole.run_round()

    tasks, contexts = await gateways(tmp_path / "broken", 300, 400)
    broken, resumed = (new_run(tasks, rounds=4, pipelined=pipelined) for _ in range(2))
    await broken.start()
    await broken.run_round()
    for name, context in zip(list(tasks), contexts, strict=True):
        kept = tasks[name].state.mixture_weights
        await context.journal.commit()
        context.journal.close()
        tasks[name], _ = await traffic_gateway(tmp_path / "broken" / name)
        assert kept.weights and tasks[name].state.mixture_weights == kept
    resumed.resume(Checkpoint.FromString(broken.checkpoint().SerializeToString()))
    while resumed.round < 4:
        await resumed.run_round()
    assert resumed.weights == whole.weights


async def test_nodes_join_leave_and_restart_and_get_each_model_once(tmp_path):
    tasks, contexts = await gateways(tmp_path, 300, 300, 300)
    late, sent = tasks.pop("2"), []

    async def recording(request, answer=tasks["0"].answer):
        sent.append(request.evaluate.quantized or request.train.start.quantized)
        return await answer(request)

    tasks["0"].answer = recording
    federation = new_run(tasks)
    await federation.start()
    assert (await federation.run_round()).answered == ["0", "1"]
    tasks["2"] = late
    del tasks["1"]
    assert (await federation.run_round()).answered == ["0", "2"]
    contexts[2].journal.close()
    tasks["2"], _ = await traffic_gateway(tmp_path / "2")
    await federation.run_round()
    assert (await federation.run_round()).answered == ["0", "2"]
    models = list(filter(None, sent))
    assert len(models) == len(set(models)) == 5


def test_the_deadline_follows_the_fleet_and_grows_for_a_node_that_misses_it():
    manager = NodeManager("traffic-trust", None, None)
    manager.stats = {name: NodeStats(name, 100) for name in "ab"}
    assert manager.deadline("ab") == MAX_WAIT_SECONDS
    manager.stats["a"].record_reply(5)
    assert manager.deadline("ab") == 15
    manager.stats["b"].record_no_reply(15, had_quorum=False)
    assert (manager.deadline("a"), manager.deadline("ab")) == (15, 30)


def test_gateways_with_one_label_cannot_outvote_the_one_that_can_judge():
    judge = Evaluation(true_negatives=50, false_negatives=50, objections=1), 1
    for abstains in (0, 1):
        other = Evaluation(true_negatives=100, abstentions=abstains), 1
        assert score_candidate(Round(), b"x", [judge, other, other]).outvoted == abstains


@pytest.mark.parametrize(
    ("false_alarms", "misses", "with_real_labels", "with_synthetic_faults"),
    [(5, 20, True, True), (4, 30, True, True), (6, 10, True, False), (5, 30, False, False)],
)
@pytest.mark.parametrize("members", [1, 3])
def test_a_model_is_promoted_only_if_verdicts_improve(
    false_alarms, misses, with_real_labels, with_synthetic_faults, members
):
    report = Evaluation(
        true_negatives=100 - false_alarms,
        false_positives=false_alarms,
        true_positives=100 - misses,
        false_negatives=misses,
        current_model_errors=35,
        current_false_positives=5,
    )
    candidate = score_candidate(Round(), b"x", [(report, members)] * 2)
    before, after = candidate.round.before, candidate.round.after
    assert (before.false_alarms, before.misses) == (10, 60)
    assert (after.false_alarms, after.misses) == (2 * false_alarms, 2 * misses)
    assert is_promotable(candidate, ModelSpec(text_columns=["proto"])) == with_real_labels
    assert is_promotable(candidate, ModelSpec()) == with_synthetic_faults


async def test_gateways_that_label_differently_get_a_component_each(tmp_path):
    tasks = {}
    for node in range(4):
        flows = made_up_flows(1500, node)
        if node % 2:  # these also forbid large TCP flows
            flows = [one | {"label": one["label"] or int(one["bytes"] > 20_000)} for one in flows]
        tasks[str(node)], _ = await traffic_gateway(tmp_path / str(node), flows)
    results = await federate(tasks, rounds=12)
    first, second, third, fourth = (t.state.current.mixture_weights[0] for t in tasks.values())
    assert abs(first - second) > 0.8 and abs(third - fourth) > 0.8 and abs(first - third) < 0.2
    assert results[-1].accuracy > 0.98  # one network for all must be wrong on 4% of the rows


def test_a_worse_round_is_not_kept_and_one_node_that_claims_many_rows_cannot_decide():
    def tested(errors, *others):
        report = Evaluation(
            true_positives=1000 - errors, false_negatives=errors, current_model_errors=50
        )
        return score_candidate(Round(), b"x", [(one, 1) for one in [*[report] * 20, *others]])

    assert is_better(tested(20), tested(80)) and not is_better(tested(80), tested(20))
    rejected = score_candidate(Round(), b"x", [(Evaluation(false_negatives=9, objections=1), 1)])
    assert rejected.outvoted and not is_better(score_candidate(Round(), b"y", []), rejected)
    assert tested(20).extra_errors < 0 < tested(80).extra_errors
    assert tested(80, Evaluation(true_positives=10**9, current_model_errors=10**7)).extra_errors > 0
