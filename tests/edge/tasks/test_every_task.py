"""What every federated task must do. A new task adds one way to give it rows to `WITH_ROWS`."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import ClassVar

import numpy as np
import pytest

from sensegate_common.errors import UserError
from sensegate_edge.core.readings import Message
from sensegate_edge.pipeline.places import PlaceRule
from sensegate_edge.store.counters import ModelInUse
from sensegate_edge.tasks import TASKS, TaskSettings
from sensegate_edge.tasks.base import DataStats, FederatedTask
from sensegate_edge.tasks.state import GatewayTaskState
from sensegate_edge.tasks.training_session import split_examples
from sensegate_models.federation.column_statistics import column_stats
from sensegate_models.federation.frames import frame_from_records
from sensegate_models.tasks import TASK_SPECS, TaskSpec
from sensegate_proto.v1 import training_pb2 as wire
from support.federation import federate, flow, made_up_flows, open_context, scorer_with_history

DESCRIBE = wire.TrainingRequest(describe=wire.DescribeStep())


def with_sensor_history(settings, context, places):
    return settings.open(context, scorer_with_history(context, hours=24), places)


def with_flows(settings, context, places):
    task = settings.open(context, None, places)
    for record in made_up_flows(200):
        task.take(flow(record))
    return task


WITH_ROWS = {"sensor-trust": with_sensor_history, "traffic-trust": with_flows}


class Gateway:
    def __init__(self, name, folder):
        self.name, self._folder, self.context = name, folder, None

    async def start(self, rows=True, places=(), **settings):
        """Start the task, or restart it on the same journal."""
        if self.context:
            self.context.journal.close()
        self.context = context = open_context(self._folder)
        chosen = resolve_name(TASKS[self.name])(**settings)
        if rows:
            self.task = WITH_ROWS[self.name](chosen, context, places)
        else:
            self.task = chosen.open(context, scorer_with_history(context, hours=0), places)
        await context.journal.commit()
        return self.task

    async def train(self):
        return await federate({"only": self.task}, self.name, rounds=1)

    @property
    def version(self):
        return self.context.journal.counters.get(ModelInUse, self.name).version


@pytest.fixture(params=TASKS)
def gateway(request, tmp_path):
    return Gateway(request.param, tmp_path)


def test_the_settings_have_the_tasks_name_and_say_what_is_sent(gateway):
    settings = resolve_name(TASKS[gateway.name])
    assert settings.name == gateway.name
    assert "without noise" in settings().sends and "ε = 3" in settings(epsilon=3).sends


async def test_a_model_is_kept_through_a_bad_one_and_a_restart_until_it_is_withdrawn(gateway):
    task = await gateway.start()
    assert (await gateway.train())[0].answered == ["only"]
    rows = np.random.default_rng(0).normal(size=(5, task.model.spec.shape.inputs)).astype("f4")
    predicted = task.model.predict_proba(rows)

    broken = wire.TrainingRequest(adopt=task.state.current.model)
    broken.adopt.version = 2
    broken.adopt.weights.quantized = b"\xff" * len(broken.adopt.weights.quantized)
    assert "finite" in (await task.answer(broken)).error

    task = await gateway.start(rows=False)
    assert gateway.version == 1 and (task.model.predict_proba(rows) == predicted).all()
    assert not (await task.answer(wire.TrainingRequest(adopt=wire.AdoptStep()))).error
    assert (await gateway.start(rows=False)).model is None and gateway.version == 0


async def test_a_damaged_stored_model_is_left_unused(gateway):
    await gateway.start(rows=False)
    gateway.context.journal.save(f"model/{gateway.name}", b"\xff\xff")
    await gateway.context.journal.commit()
    assert (await gateway.start(rows=False)).model is None


async def test_without_rows_nothing_is_sent_and_bad_requests_get_a_reply(gateway):
    task = await gateway.start(rows=False)
    assert not task.take(Message("elsewhere", b"{}", 0)) and task.collect(0) == []
    assert (await task.answer(DESCRIBE)).ByteSize() == 0
    assert (await task.answer(wire.TrainingRequest(evaluate=wire.Weights(digest=1)))).lacks_model
    for request in [{}, {"prepare": wire.ModelSpec()}, {"train": wire.TrainStep()}]:
        assert (await task.answer(wire.TrainingRequest(**request))).error
    with pytest.raises(UserError, match="rows that training needs"):
        await gateway.train()


async def test_nothing_is_learned_from_a_place_that_opts_out(gateway):
    task = await gateway.start(places=[PlaceRule(device="*", opt_out=True)])
    assert (await task.answer(DESCRIBE)).ByteSize() == 0


async def test_a_private_gateway_sends_no_counts_and_stops_at_its_budget(gateway):
    task = await gateway.start(epsilon=8, max_updates=1)
    assert (await task.answer(DESCRIBE)).summary.rows == 200
    (result,) = await gateway.train()
    assert result.answered and not result.held_out_rows
    with pytest.raises(UserError, match="spent its privacy budget"):
        await gateway.train()


@dataclass(frozen=True, kw_only=True)
class SignSettings(TaskSettings):
    name: ClassVar[str] = "sign"

    def open(self, context, scorer, places):
        return SignTask(GatewayTaskState(self, context))


class SignTask(FederatedTask):
    """The least that a task can be. It learns whether a number is positive."""

    numbers = np.linspace(-5, 5, 400)
    frame = frame_from_records([{"x": x} for x in numbers], ["x"])

    async def describe(self):
        return DataStats(400, 200, tuple(column_stats(self.frame)))

    async def load_data(self, encoder):
        return split_examples(encoder.encode(self.frame), self.numbers > 0, np.arange(400) % 9 == 0)


async def test_a_new_task_needs_only_its_classes_and_one_line_of_the_table(tmp_path, monkeypatch):
    monkeypatch.setitem(TASK_SPECS, "sign", TaskSpec("sign:SignSettings"))
    task = SignSettings().open(open_context(tmp_path), None, ())
    assert (await federate({"only": task}, "sign", rounds=5))[-1].accuracy > 0.95
