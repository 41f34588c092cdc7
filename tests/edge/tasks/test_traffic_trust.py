import pytest

from sensegate_edge.readings import BadMessageError, Message
from sensegate_edge.tasks.traffic_trust import TrafficTrustSettings
from sensegate_models.federation.columns import Encoding, Scale
from sensegate_proto.v1 import training_pb2 as wire
from support.federation import federate, flow, made_up_flows, traffic_gateway

DESCRIBE = wire.TrainingRequest(describe=wire.DescribeStep())


async def test_flows_and_the_model_survive_restarts(tmp_path):
    _, site = await traffic_gateway(tmp_path, made_up_flows(2000))
    site.journal.close()
    task, site = await traffic_gateway(tmp_path)
    await federate({"only": task})
    site.journal.close()

    task, site = await traffic_gateway(tmp_path)
    assert site.journal.counters["model/traffic-trust"] == 1
    for record, suspects in [
        ({"bytes": 9e4, "proto": "tcp"}, 0),
        ({"bytes": 9e4, "proto": "udp"}, 1),
    ]:
        assert task.take(flow(record))
        assert site.journal.counters["flows/suspect"] == suspects
    assert site.journal.counters["flows/unlabelled"] == 2


async def test_other_topics_are_left_alone(tmp_path):
    task, _ = await traffic_gateway(tmp_path)
    assert not task.take(flow({"label": 1}, "sensors/x"))


@pytest.mark.parametrize(
    "payload", [b"{", b"[1]", b'{"a": {}}', b'{"label": "maybe"}', b" " * 70000]
)
async def test_a_bad_record_is_set_aside(tmp_path, payload):
    task, _ = await traffic_gateway(tmp_path)
    with pytest.raises(BadMessageError):
        task.take(Message("flows/x", payload, 0))


async def test_the_summary_has_no_text_and_no_dropped_or_rare_column(tmp_path):
    records = [{" Label": "Benign", "ID": n, "host": "secret", "Size": n} for n in range(500)]
    records += [{"label": 1, "rare": n} for n in range(5)]
    task, _ = await traffic_gateway(tmp_path, records, drop=("Id",), max_rows=200)
    reply = await task.answer(DESCRIBE)
    assert [column.name for column in reply.summary.columns] == ["host", "size"]
    assert 140 < reply.summary.rows < 180
    assert b"secret" not in reply.SerializeToString()


async def test_twins_are_never_on_both_sides_of_the_split(tmp_path):
    task, _ = await traffic_gateway(tmp_path, [{"n": n % 50, "label": 0} for n in range(500)])
    training, held_out = await task.examples(Encoding((Scale("n", 0, 1),)))
    assert len(held_out.labels)
    assert set(training.features.flat).isdisjoint(held_out.features.flat)


async def test_a_broken_model_is_refused_and_the_last_good_one_stays(tmp_path):
    task, site = await traffic_gateway(tmp_path, made_up_flows(200))
    await federate({"only": task}, rounds=1)
    model = wire.Model(components=1, inputs=1, hidden=1, activation="relu", weights=b"\xff" * 8)
    step = wire.EvaluateStep(adopt_as_version=2)
    assert "finite" in (await task.answer(wire.TrainingRequest(model=model, evaluate=step))).error
    assert site.journal.counters["model/traffic-trust"] == 1


@pytest.mark.parametrize(
    ("key", "value"), [("topics", ()), ("topics", ("a/#/b",)), ("label", " "), ("max_rows", 0)]
)
def test_a_bad_setting_is_named(key, value):
    with pytest.raises(ValueError, match=f"^{key}: "):
        TrafficTrustSettings(**{key: value})
