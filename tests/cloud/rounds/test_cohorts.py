"""Masked rounds: how cohorts form and last, and what happens when a member fails."""

import shutil
import time

import numpy as np
import pytest

from sensegate_cloud.rounds.cohorts import form_cohorts
from sensegate_cloud.rounds.evaluation import is_promotable
from sensegate_cloud.rounds.model_delivery import deliver_models
from sensegate_cloud.rounds.transport import LiveTransport
from sensegate_common.errors import UserError
from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.store.names import TRAINING_SNAPSHOT
from sensegate_edge.tasks.state import assume_trained_until
from sensegate_models.federation.cohort_sums import MIN_IDLE_SECONDS
from sensegate_proto.v1 import training_pb2 as wire
from sensegate_proto.v1.runs_pb2 import Checkpoint
from support.federation import DirectConnections, federate, made_up_flows, new_run, traffic_gateway

TASK = "traffic-trust"
INTRODUCE = wire.TrainingRequest(introduce=wire.IntroduceStep())


class Fleet(dict):
    """Gateways that mask, by name, which can be restarted and have their clocks put forward."""

    def __init__(self, folder):
        self.folder, self.contexts = folder, {}

    async def add(self, names, records=None, masked=True, **settings):
        for name in names:
            flows = made_up_flows(300, ord(name)) if records is None else records
            self[name], self.contexts[name] = await traffic_gateway(
                self.folder / name, flows, masked=masked, **settings
            )
        return self

    async def restart(self, name):
        self.contexts[name].journal.close()
        await self.add(name, [])

    def back_up(self, name):
        shutil.copytree(self.folder / name, self.folder / f"{name}.backup")

    async def restore(self, name, **settings):
        self.contexts[name].journal.close()
        shutil.rmtree(self.folder / name)
        (self.folder / f"{name}.backup").rename(self.folder / name)
        await self.add(name, [], **settings)
        journal = self.contexts[name].journal
        assume_trained_until(journal, TASK, settings.get("epsilon"), time.time())
        await journal.commit()
        journal.close()
        await self.add(name, [], **settings)

    def wait_a_week(self):
        for task in self.values():
            task.state.now = RecordedClock(task.state.now() + MIN_IDLE_SECONDS + 1).now

    def status(self, name):
        return self.contexts[name].journal.load_json(TRAINING_SNAPSHOT)[TASK]

    def tap(self, name):
        exchanges = []

        async def recording(request, answer=self[name].answer):
            exchanges.append((request, await answer(request)))
            return exchanges[-1][1]

        self[name].answer = recording
        return exchanges

    async def cohorts(self, lately=""):
        run = new_run(self)
        run.nodes.may_return = lambda node: node in lately
        await run.nodes.enlist(0)
        return sorted(run.nodes.stats)

    async def propose(self, names):
        """What the first of these gateways answers when it is asked to form a cohort with them."""
        members = [(await self[name].answer(INTRODUCE)).introduction.member for name in names]
        return await self[names[0]].answer(wire.TrainingRequest(join={"members": members}))


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


async def test_a_cohort_learns_and_sends_nothing_but_masked_numbers(fleet):
    await fleet.add("abc")
    exchanges = fleet.tap("a")
    results = await federate(fleet, rounds=8)
    assert results[-1].accuracy > 0.9 and results[-1].answered == ["a", "b", "c"]
    sent = {field.name for _, reply in exchanges for field, _ in reply.ListFields()}
    assert sent <= {"introduction", "boxes", "shares", "masked", "lacks_model"}
    assert fleet.status("a") == "masked updates; trains in a cohort of a, b, c"


async def test_two_gateways_do_not_train_and_still_take_the_model(fleet):
    await fleet.add("ab")
    assert "no cohort yet" in fleet.status("a")
    with pytest.raises(UserError, match=r"Not training on a, b: .* cohort of 3 .* only 2"):
        await federate(fleet)
    for step in ({"describe": {}}, {"train": {"learning_rate_scale": 1}}):  # as an older cloud asks
        reply = await fleet["a"].answer(wire.TrainingRequest(**step))
        assert reply == wire.TrainingReply(error=reply.error) and "masked" in reply.error
    await fleet.add("p", masked=False)
    assert (await federate(fleet, rounds=1))[0].answered == ["p"]
    assert fleet["a"].model and "does not train: it hides data" in fleet.status("a")


async def test_an_agent_that_cannot_mask_is_asked_for_nothing(fleet):
    await fleet.add("op", masked=False)
    steps = []

    async def released_agent(request):
        steps.append(request.WhichOneof("step"))
        return wire.TrainingReply(error="the gateway does not know this training step; upgrade it")

    fleet["o"].answer = released_agent
    run = new_run(fleet)
    await run.start()
    assert (await run.run_round()).answered == ["p"] and steps == ["introduce"]
    assert run.notes == [
        "Not training on o: its version of SenseGate cannot mask what it sends. Upgrade it."
    ]


@pytest.mark.parametrize("fault", ["gone", "garbled", "restarted"])
async def test_a_failing_member_voids_only_its_cohorts_round(fleet, fault):
    await fleet.add("abcdef")
    run = new_run(fleet)
    await run.start()
    assert (await run.run_round()).answered == list("abcdef")

    async def failing(request, answer=fleet["a"].answer):
        if fault == "gone":
            raise ConnectionError
        return wire.TrainingReply(masked=(await answer(request)).masked[::-1])

    fleet["a"].answer = failing
    if fault == "restarted":
        await fleet.restart("a")
    assert (await run.run_round()).answered == list("bdf")
    vars(fleet["a"]).pop("answer", None)
    assert (await run.run_round()).answered == list("abcdef")


async def test_no_mask_is_used_twice_even_after_crashes_on_both_sides(fleet):
    await fleet.add("abc")
    run = new_run(fleet)
    await run.start()
    saved, sent, models = Checkpoint.FromString(run.checkpoint().SerializeToString()), [], []
    for _ in range(2):
        for name in "abc":
            await fleet.restart(name)
        exchanges, run = fleet.tap("a"), new_run(fleet)
        run.resume(saved)
        await run.run_round()
        request, reply = next(pair for pair in exchanges if pair[0].HasField("train"))
        sent.append(np.frombuffer(reply.masked, np.uint8))
        models.append(run.weights)
        assert "has been used" in (await fleet["a"].answer(request)).error
    assert models[0] == models[1] and (sent[0] == sent[1]).mean() < 0.02
    join = next(request for request, _ in exchanges if request.HasField("join"))
    assert (await fleet["a"].answer(join)).lacks_model  # which would bring the same masks back


async def test_a_gateway_refuses_cohorts_whose_sums_could_be_subtracted(fleet):
    await fleet.add("abc")
    assert await fleet.cohorts() == ["a+b+c"]
    await fleet.add("de")
    await fleet.restart("a")
    for names, cause in [
        ("ab", "3 to 5"),
        ("aab", "3 to 5"),
        ("abcd", "single out"),
        ("abd", "idle for a week"),
        ("ade", "idle for a week"),
    ]:
        assert cause in (await fleet.propose(names)).error
    fleet.wait_a_week()
    assert "single out" in (await fleet.propose("abcd")).error
    await fleet.add("f")
    assert await fleet.cohorts() == ["a+b+c", "d+e+f"]


async def test_a_fourth_gateway_joins_together_with_a_fifth_even_after_a_crash(fleet):
    await fleet.add("abc")
    await fleet.cohorts()
    await fleet.add("d")
    assert await fleet.cohorts() == ["a+b+c"] and "with one more gateway" in fleet.status("d")
    await fleet.add("e")
    assert not (await fleet.propose("deabc")).error  # only the first has stored it
    assert (await federate(fleet, rounds=1))[0].answered == list("abcde")


async def test_a_cohort_never_goes_on_without_a_member_unless_another_takes_its_place(fleet):
    await fleet.add("abcd")
    await fleet.cohorts()
    del fleet["d"]
    fleet.wait_a_week()
    assert "single out" in (await fleet.propose("abc")).error
    assert await fleet.cohorts() == [] and "never been in a cohort" in fleet.status("a")
    await fleet.add("e")
    assert await fleet.cohorts() == ["a+b+c+e"]


@pytest.mark.parametrize("seed", range(20))
def test_no_combination_of_a_fleets_sums_over_the_years_gives_one_gateway(seed):
    rng, names, sums = np.random.default_rng(seed), "abcdefghijklmnop", []
    stored = dict.fromkeys(names, ())
    for month in range(3, 40):
        introductions = {
            name: wire.Introduction(
                member={"public_key": name.encode()},
                cohort={"members": [{"public_key": one.encode()} for one in stored[name]]},
            )
            for name in names[: 2 + month // 2]
            if rng.random() < 0.85
        }
        for cohort in form_cohorts(introductions, lambda _: False).cohorts:
            assert 3 <= len(cohort) <= 5
            stored |= dict.fromkeys(cohort, cohort)
            sums.append([float(name in cohort) for name in names])
    # The projection on the sums' span has a 1 on its diagonal for a gateway that is in the span.
    assert (np.linalg.pinv(sums, 1e-9) @ sums).diagonal().max() < 0.999


async def test_a_lost_member_blocks_its_cohort_for_a_week_and_no_longer(fleet):
    await fleet.add("abc")
    await fleet.cohorts()
    del fleet["c"]
    await fleet.add("d")
    assert await fleet.cohorts() == []
    assert "has lost c" in fleet.status("a") and "168 more hours" in fleet.status("a")
    fleet.wait_a_week()
    assert await fleet.cohorts(lately="c") == [] and "needs c" in fleet.status("a")
    assert await fleet.cohorts() == ["a+b+d"]


async def test_a_cohort_forms_though_a_member_crashed_meanwhile_or_a_gateway_is_a_clone(fleet):
    await fleet.add("abcd")
    fleet["d"].state.secret = fleet["a"].state.secret
    assert not (await fleet.propose("abc")).error  # only the first has stored it
    assert await fleet.cohorts() == ["a+b+c"] and "a copy of that of a" in fleet.status("d")


async def test_a_constant_column_has_no_effect_on_the_cohorts_update(fleet):
    await fleet.add("bc")
    varying = [one | {"room": n, "host": f"pc-{n % 3}"} for n, one in enumerate(made_up_flows(300))]
    await fleet.add("p", varying, masked=False)
    await fleet.add("a", [one | {"room": 413, "host": "secret"} for one in made_up_flows(300)])
    run = new_run(fleet)
    await run.start()
    await run.run_round()
    session = fleet["a"]._session
    columns = np.array(session._spec.encoder.feature_columns)
    used = np.abs(session._training.select(slice(None)).features).sum(axis=0) > 0
    assert {"room", "host"} < set(columns) and set(columns[used]) == {"bytes", "proto"}


async def test_a_noised_gateway_that_hides_anything_names_only_its_public_columns(fleet):
    flows = [one | {"host": "secret", "latitude": 52.52} for one in made_up_flows(300)]
    await fleet.add("a", flows, epsilon=8, public_columns=("bytes", "proto"))
    exchanges = fleet.tap("a")
    assert (await federate(fleet, rounds=1))[0].answered == ["a"]
    assert fleet["a"].model.spec.encoder.names == ["bytes", "proto"]
    assert not any(b"host" in reply.SerializeToString() for _, reply in exchanges)


@pytest.mark.parametrize("masked", [True, False], ids=["masked", "plain"])
@pytest.mark.parametrize("rows", [600, 3000])
async def test_one_mislabelling_gateway_of_three_does_not_get_its_model_into_use(
    fleet, masked, rows
):
    await fleet.add("a", made_up_flows(600, 1), masked)
    await fleet.add("b", made_up_flows(600, 2), masked)
    await fleet.add("c", [one | {"label": 1 - one["label"]} for one in made_up_flows(rows)], masked)
    run = new_run(fleet, rounds=10)
    await run.start()
    for _ in range(10):
        await run.run_round()
    assert not is_promotable(run.best, run.spec) and "labels conflict" in run.notes[-1]


async def test_a_gateway_keeps_a_model_that_does_better_unless_an_operator_insists(fleet):
    await fleet.add("a", made_up_flows(1000), masked=False)
    await federate(fleet, rounds=6)
    untrained = new_run(fleet)
    await untrained.start()
    step = wire.AdoptStep(version=2, weights=untrained.weights, spec=untrained.spec)
    transport = LiveTransport(DirectConnections(fleet))
    for step.unless_worse, version in [(True, 1), (False, 2)]:
        problems = await deliver_models(transport, TASK, {"a": step})
        assert fleet["a"].state.current.model.version == version
        assert ("more errors" in problems.get("a", "")) == step.unless_worse


async def test_a_restored_gateway_trains_on_in_its_cohort_and_uses_no_mask_again(fleet):
    await fleet.add("abc")
    assert await fleet.cohorts()
    fleet.back_up("a")
    runs, secrets = [], set()
    for _ in range(2):
        exchanges = fleet.tap("a")
        assert (await federate(fleet, rounds=1))[0].answered == ["a", "b", "c"]
        runs.append({reply.masked for _, reply in exchanges if reply.masked})
        secrets.add(fleet["a"]._membership.secret)
        if len(runs) == 1:
            await fleet.restore("a")
    assert runs[0] and runs[0].isdisjoint(runs[1])
    assert len(secrets) == 1  # so summaries are rounded alike, and averaging them shows no more


async def test_gateways_restored_to_before_their_cohort_join_none_for_a_week(fleet):
    await fleet.add("abc")
    for name in "abc":
        fleet.back_up(name)
    assert await fleet.cohorts()
    for name in "abc":
        await fleet.restore(name)
    await fleet.add("d")
    assert "idle for a week" in (await fleet.propose("abcd")).error
    with pytest.raises(UserError, match="restored from a backup"):
        await federate(fleet)
    fleet.wait_a_week()
    assert await fleet.cohorts()


async def test_a_restore_does_not_refund_the_privacy_budget(fleet):
    await fleet.add("a", epsilon=4)
    fleet.back_up("a")
    await fleet.restore("a", epsilon=4)
    with pytest.raises(ValueError, match="spent its privacy budget"):
        await fleet["a"].state.spend_privacy_budget()
    fleet.contexts["a"].journal.close()
    await fleet.add("a", [], epsilon=8)
    assert await fleet["a"].state.spend_privacy_budget() > 0
