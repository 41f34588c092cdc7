"""The traffic-trust task: storing flows, training on them, and publishing devices' trust."""

import pytest

from sensegate_common.errors import UserError
from sensegate_edge.config import load_config
from sensegate_edge.core.readings import BadMessageError, Message
from sensegate_edge.store.counters import ModelInUse
from sensegate_edge.store.flow_counts import FlowCounts
from sensegate_edge.tasks.flow_labels import LabelParser
from sensegate_edge.tasks.traffic_trust import TrafficTrustSettings
from sensegate_models.federation.feature_encoding import FeatureEncoder, NumericColumn
from sensegate_proto.v1 import training_pb2 as wire
from support.cloud import until
from support.federation import federate, flow, made_up_flows, new_run, traffic_gateway

DESCRIBE = wire.TrainingRequest(describe=wire.DescribeStep())


async def test_flows_and_the_model_survive_restarts(tmp_path):
    _, context = await traffic_gateway(tmp_path, made_up_flows(2000))
    context.journal.close()
    task, context = await traffic_gateway(tmp_path)
    await federate({"only": task})
    context.journal.close()

    task, context = await traffic_gateway(tmp_path)
    assert context.journal.counters.get(ModelInUse, "traffic-trust").version == 1
    for record, suspects in [
        ({"bytes": 9e4, "proto": "tcp"}, 0),
        ({"bytes": 9e4, "proto": "udp"}, 1),
    ]:
        assert task.take(flow(record))
        task.collect(0)
        assert context.journal.counters.get(FlowCounts).suspect == suspects
    assert context.journal.counters.get(FlowCounts).unlabelled == 2


async def test_other_topics_are_left_alone(tmp_path):
    task, _ = await traffic_gateway(tmp_path)
    assert not task.take(flow({"label": 1}, "sensors/x"))


@pytest.mark.parametrize(
    "payload", [b"{", b"[1]", b'{"a": {}}', b"a,b\n1", b"1,2\n3,4", b"\xff", b" " * 2**21], ids=len
)
async def test_a_message_with_no_good_record_is_set_aside(tmp_path, payload):
    task, _ = await traffic_gateway(tmp_path)
    with pytest.raises(BadMessageError):
        task.take(Message("flows/x", payload, 0))


async def test_the_summary_has_no_text_and_no_dropped_or_rare_column(tmp_path):
    records = [{" Label": "Benign", "ID": n, "host": "secret", "Size": n} for n in range(500)]
    records += [{"label": 1, "rare": n} for n in range(5)]
    task, _ = await traffic_gateway(tmp_path, records, drop=("Id",), max_rows=200)
    reply = await task.answer(DESCRIBE)
    assert [column.name for column in reply.summary.columns] == ["host", "size"]
    assert 160 < reply.summary.rows < 200
    assert b"secret" not in reply.SerializeToString()


@pytest.mark.parametrize("rule", ['device = "bed*"', 'topic = "flows/bed"', 'room = "7"'])
async def test_nothing_is_learned_from_a_place_that_opts_out_later(tmp_path, rule):
    task, context = await traffic_gateway(tmp_path, [{"n": n, "label": 0} for n in range(100)])
    for n in range(100):
        task.take(flow({"device": "bed-1", "n": n, "private": n, "label": 1}, "flows/bed"))
    assert (await task.answer(DESCRIBE)).summary.positives
    (path := tmp_path / "sensegate.toml").write_text(
        f'[[task]]\ntype = "traffic-trust"\n[[place]]\n{rule}\nopt_out = true\n'
        '[[place]]\ndevice = "bed-1"\nroom = "7"\n'
    )
    config = load_config(path)
    task = config.task[0].open(context, None, config.place)
    summary = (await task.answer(DESCRIBE)).summary
    assert (summary.positives, [column.name for column in summary.columns]) == (0, ["n"])
    training, held_out, *_ = await task.load_data(FeatureEncoder((NumericColumn("n", 0, 1),)))
    assert [*training.labels, *held_out.labels] == [0] * 100


async def test_duplicates_are_never_on_both_sides_of_the_split(tmp_path):
    task, _ = await traffic_gateway(tmp_path, [{"n": n % 50, "label": 0} for n in range(500)])
    training, held_out, *_ = await task.load_data(FeatureEncoder((NumericColumn("n", 0, 1),)))
    assert len(held_out.labels)
    assert set(training.features.flat).isdisjoint(held_out.features.flat)


@pytest.mark.parametrize(
    ("key", "value"), [("topics", ()), ("topics", ("a/#/b",)), ("label", " "), ("max_rows", 0)]
)
def test_a_bad_setting_is_named(key, value):
    with pytest.raises(ValueError, match=f"^{key}: "):
        TrafficTrustSettings(**{key: value})


def test_labels_as_people_spell_them():
    read = LabelParser().is_attack
    assert {read(x) for x in (0, "0.0", False, "BENIGN", "normal.", "BenignTraffic")} == {False}
    assert {read(x) for x in (1, 7, True, "DDoS", "Abnormal", "non-benign")} == {True}
    assert {read(x) for x in (None, " ", "?", "NaN", "Unknown")} == {None}
    assert [LabelParser(["1"]).is_attack(x) for x in (1.0, -1, 0)] == [False, True, True]


async def test_each_devices_trust_is_published_and_its_address_is_not_learned(tmp_path):
    records = [{**one, "src_ip": f"host-{one['label']}"} for one in made_up_flows(2000)]
    task, _ = await traffic_gateway(tmp_path, records)
    await federate({"only": task})
    assert "src_ip" not in task.model.spec.encoder.names
    for address, proto in [("10.0.0.1", "tcp"), ("10.0.0.2", "udp")] * 5:
        task.take(flow({"src_ip": address, "bytes": 9e4, "proto": proto}))
    good, bad = task.collect(100)
    assert (good.device, good.judgements[0].verdict) == ("10.0.0.1", "trusted")
    assert (bad.device, bad.judgements[0].verdict) == ("10.0.0.2", "untrusted")
    assert bad.values[0] < 0.2 and bad.layout.fields[0].attribute == "traffic_trust"
    assert task.collect(1000) == []


async def test_a_column_that_gives_the_label_away_is_pointed_out(tmp_path):
    records = [{**one, "kind": ("none", "flood")[one["label"]]} for one in made_up_flows(1000)]
    federation = new_run({"only": (await traffic_gateway(tmp_path, records))[0]})
    await federation.start()
    assert "by itself: 'kind'." in federation.notes[0]


async def test_a_node_that_had_no_rows_personalises_once_it_has(tmp_path):
    trained, _ = await traffic_gateway(tmp_path / "a", made_up_flows(500))
    new, _ = await traffic_gateway(tmp_path / "b")
    await federate({"a": trained, "b": new}, rounds=2)
    impersonal = new.model
    for record in made_up_flows(100, seed=1):
        new.take(flow(record))
    new.collect(0)
    await until(lambda: new.model is not impersonal)


async def test_a_private_gateway_sends_only_noisy_updates_until_its_budget_is_spent(tmp_path):
    private = {"epsilon": 8, "max_updates": 10}
    assert "ε = 8" in TrafficTrustSettings(**private).sends
    task, context = await traffic_gateway(tmp_path, made_up_flows(5000), **private)
    summary = (await task.answer(DESCRIBE)).summary
    assert summary.rows == 200 and not any(c.numbers or c.total for c in summary.columns)
    results = await federate({"only": task})
    assert all(each.answered and not each.held_out_rows for each in results)
    rows = (await task.load_data(task.model.spec.encoder)).training.select(slice(None))
    assert ((task.model.predict_proba(rows.features) > 0.5) == rows.labels).mean() > 0.85
    context.journal.close()
    task, _ = await traffic_gateway(tmp_path, **private)
    with pytest.raises(UserError, match="spent its privacy budget"):
        await federate({"only": task})
