"""Parsing messages of flow records, and that no record can harm those beside it."""

import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensegate_edge.core.readings import BadMessageError, Message
from sensegate_edge.pipeline.rejects import Rejects
from sensegate_edge.store.flow_counts import FlowCounts
from sensegate_edge.tasks.flow_records import parse_flows
from sensegate_proto.v1 import training_pb2 as wire
from support.federation import federate, flow, made_up_flows, traffic_gateway

GOOD = {"device": "good", "bytes": 90000, "proto": "udp", "label": 1}
GOOD_JSON = orjson.dumps(GOOD)
DESCRIBE = wire.TrainingRequest(describe=wire.DescribeStep())
BAD_JSON = {
    "nested": b'{"bytes": [1]}',
    "not an object": b"7",
    "infinite": b'{"bytes": 1e999}',
    "NaN": b'{"bytes": NaN}',
    "5,000 digits": b'{"bytes": %s}' % (b"9" * 5000),
    "lone surrogate": b'{"proto": "\\ud800"}',
    "not UTF-8": b'{"proto": "\xff"}',
    "too large": b'{"proto": "%s"}' % (b"x" * 70_000),
    "long name": b'{"%s": 1}' % (b"x" * 201),
    "too wide": orjson.dumps({f"c{n}": n for n in range(513)}),
}
BAD_CSV = {
    "short": b"x,1",
    "long": b"x,1,tcp,0,0",
    "unclosed quote": b'x,1,"tcp,0',
    "not UTF-8": b"x,1,\xff,0",
    "too large": b"x,1,%s,0" % (b"y" * 200_000),
}
MIXED = {
    **{f"lines, {k}": b"\n".join([GOOD_JSON, bad, GOOD_JSON]) for k, bad in BAD_JSON.items()},
    **{f"array, {k}": b"[%s,%s,%s]" % (GOOD_JSON, bad, GOOD_JSON) for k, bad in BAD_JSON.items()},
    "lines, cut short": b"\n".join([GOOD_JSON, b'{"bytes', GOOD_JSON]),
    "lines, deep": b"\n".join([GOOD_JSON, b"[" * 100_000, GOOD_JSON]),
    **{
        f"CSV, {k}": b"device,bytes,proto,label\ngood,90000,udp,1\n%s\ngood,90000,udp,1" % bad
        for k, bad in BAD_CSV.items()
    },
}


@pytest.mark.parametrize(
    "payload",
    [
        b'{"Size": 1.5, "Label": "DoS"}\n\n{"size": 2, "label": null}\n',
        b'[{"size": 1.5, "label": "DoS"}, {"size": 2, "label": null}]',
        b"size,label\n1.5,DoS\n2,",
        b"size\tlabel\n1.5\tDoS\n2\t\n",
        b"\xef\xbb\xbf Size;LABEL\r\n1,5; DoS\r\n;\r\n2;\r\n",
    ],
)
def test_every_form_of_message_gives_the_same_flows(payload):
    assert parse_flows(payload).flows == [{"size": 1.5, "label": "DoS"}, {"size": 2, "label": None}]


def test_csv_cells_may_hold_line_breaks():
    flows = parse_flows('a,b\n"x\ny",1\nx\u2028y,2'.encode()).flows
    assert flows == [{"a": "x\ny", "b": 1}, {"a": "x\u2028y", "b": 2}]


@pytest.mark.parametrize("payload", MIXED.values(), ids=MIXED)
def test_a_bad_record_is_parted_from_the_good_ones(payload):
    parsed = parse_flows(payload)
    assert parsed.flows == [GOOD, GOOD]
    assert len(parsed.bad_lines) == 1 and parsed.problem
    with pytest.raises(BadMessageError):  # so that sending it again cannot double the good ones
        parse_flows(parsed.bad_payload)


@given(st.binary() | st.text('{}[]",:;\n\r\t\0 1e.ab').map(str.encode))
def test_any_bytes_give_flows_or_a_reason(payload):
    try:
        flows = parse_flows(payload).flows
    except BadMessageError as error:
        assert str(error)
    else:
        assert orjson.loads(orjson.dumps(flows)) == flows


async def test_only_the_bad_record_of_a_message_is_set_aside(tmp_path):
    task, context = await traffic_gateway(tmp_path)
    assert task.take(Message("flows/x", MIXED["CSV, short"], 0))
    await context.journal.commit()
    assert context.journal.counters.get(FlowCounts).labelled == 2
    _, (rejected,) = Rejects(context.journal).log.read(0, 1)
    assert rejected.payload == "device,bytes,proto,label\nx,1"
    assert rejected.reason.startswith("1 of its 3 flow records: a row has 2 cells")


CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.floats(),
    st.integers(-(10**400), 10**400),
    st.text(st.characters()),
    st.sampled_from([3.4028235e38, 1.7e308, "0x" + "f" * 300, "1e999", "nan", "\0", "١٢", [], {}]),
)
NAMES = st.sampled_from(["bytes", "proto", "label", "src_ip", "Origin", ""]) | st.text(max_size=3)


async def test_no_record_changes_the_scores_of_its_batch_or_stops_training(tmp_path):
    task, context = await traffic_gateway(tmp_path, made_up_flows(500))
    await federate({"only": task}, rounds=2)
    counts, times = context.journal.counters.get(FlowCounts), iter(range(0, 10**9, 100))

    def trust_of_good(records):
        name, scored = f"good-{(now := next(times))}", counts.scored
        good = {**GOOD, "device": name}
        task.take(Message("flows/x", json.dumps([good, *records, good]).encode(), 0))
        trust = {sample.device: sample.values[0] for sample in task.collect(now)}
        assert counts.scored >= scored + 2 and all(0 <= value <= 1 for value in trust.values())
        return trust[name]

    alone = trust_of_good([])

    @settings(max_examples=150, derandomize=True, deadline=None)
    @given(st.lists(st.dictionaries(NAMES, CELLS, max_size=4), max_size=3))
    def check(records):
        assert trust_of_good(records) == pytest.approx(alone, abs=0.002)

    check()
    await context.journal.commit()
    assert (await federate({"only": task}, rounds=1))[0].answered


async def test_one_wide_record_does_not_displace_the_usual_columns(tmp_path):
    task, context = await traffic_gateway(tmp_path)
    wide = {f"a{n}": n for n in range(511)} | {"label": 0}
    for record in [wide, *made_up_flows(100)]:
        task.take(flow(record))
    await context.journal.commit()
    columns = (await task.answer(DESCRIBE)).summary.columns
    assert [column.name for column in columns] == ["bytes", "proto"]


async def test_one_huge_number_does_not_spoil_the_scaling_of_its_column(tmp_path):
    huge = {"bytes": 1.7e308, "proto": "tcp", "label": 0}
    task, _ = await traffic_gateway(tmp_path, [huge, *made_up_flows(1000)])
    results = await federate({"only": task})
    assert results[-1].accuracy > 0.95
    assert task.model.spec.encoder.numeric[0].std < 2.5  # 2 without it
