"""Every format is read back by a parser that shares no code with it."""

import csv
import io
import json
import re
from datetime import datetime
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_edge.core.readings import Field, Judgement, Place, Released, layout_of
from sensegate_edge.formats.encoders import open_format

SENML = "{urn:ietf:params:xml:ns:senml}"


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def read_json(document):
    messages = map(json.loads, document.split(b"\n"))
    return [
        (one["device"], seconds(one["time"]), row["attribute"], row["value"])
        for one in messages
        for row in one["readings"]
    ]


def read_jsonl(document):
    rows = map(json.loads, document.split(b"\n"))
    return [(row["device"], seconds(row["time"]), row["attribute"], row["value"]) for row in rows]


def read_xml(document):
    kinds = {None: float, "boolean": json.loads, "text": str}
    return [
        (
            one.get("device"),
            seconds(one.get("time")),
            row.get("attribute"),
            kinds[row.get("type")](row.text or ""),
        )
        for one in ElementTree.fromstring(document)
        for row in one
    ]


def read_csv(document):
    rows = csv.DictReader(io.StringIO(document.decode(), newline=""))
    kinds = {"co2": float, "leak": json.loads, "other": lambda text: text.removeprefix("'")}
    return [
        (
            one["device"],
            seconds(one["time"]),
            one["attribute"],
            kinds[one["attribute"]](one["value"]),
        )
        for one in rows
    ]


def resolve_senml(records):
    """RFC 8428, section 4.6."""
    bases, resolved = {"bn": "", "bt": 0}, []
    for record in records:
        bases |= {key: record[key] for key in bases if key in record}
        name = bases["bn"] + record["n"]
        assert re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9:./_-]*", name)
        [value] = [record[label] for label in ("v", "vb", "vs") if label in record]
        device, _, attribute = name.rpartition("/")
        resolved.append((device, bases["bt"] + record.get("t", 0), attribute, value))
    return resolved


def read_senml_xml(document):
    pack = ElementTree.fromstring(document)
    assert pack.tag == f"{SENML}sensml"
    kinds = {"bt": float, "v": float, "vb": json.loads}
    return resolve_senml(
        {key: kinds.get(key, str)(text) for key, text in record.items()}
        for record in pack.iter(f"{SENML}senml")
    )


READERS = {
    "json": read_json,
    "jsonl": read_jsonl,
    "xml": read_xml,
    "csv": read_csv,
    "senml": lambda document: resolve_senml(json.loads(document)),
    "senml-xml": read_senml_xml,
}
LAYOUT = layout_of(
    (
        Field("co2", None, "ppm", "/a"),
        Field("leak", None, None, "/b"),
        Field("other", None, None, "/c"),
    )
)
AWKWARD = st.text(st.sampled_from('a é<>&",;=\\\n\r\t{}]😀'))


def release(device, time, values):
    return Released(device, time, Place(room="4"), LAYOUT, values, (Judgement(0.9, "trusted"),) * 3)


@pytest.mark.parametrize("name", READERS)
@given(st.floats(allow_nan=False, allow_infinity=False), st.booleans(), AWKWARD)
def test_what_is_written_is_read_back(name, number, state, text):
    releases = [
        release(device, time, [number, state, text])
        for device, time in (("lab-7", 1767258000.25), ("lab-8", 1767258060))
    ]
    assert READERS[name](open_format(name).document(releases)) == [
        (one.device, one.time, field.attribute, value)
        for one in releases
        for field, value in zip(LAYOUT.fields, one.values, strict=True)
    ]


@pytest.mark.parametrize("name", READERS)
@given(st.text(min_size=1))
def test_no_device_name_breaks_a_document(name, device):
    document = open_format(name).document([release(device, 1767258000, [1, True, ""])])
    assert [row[2:] for row in READERS[name](document)] == [
        ("co2", 1),
        ("leak", True),
        ("other", ""),
    ]


def test_csv_holds_no_formula_and_keeps_negative_numbers():
    document = open_format("csv").document([release("=cmd()", 0, [-5, False, "@sum(A1)"])])
    rows = list(csv.DictReader(io.StringIO(document.decode())))
    assert [(row["device"], row["value"]) for row in rows[::2]] == [
        ("'=cmd()", "-5"),
        ("'=cmd()", "'@sum(A1)"),
    ]


@pytest.mark.parametrize("name", ["senml", "senml-xml", "influx"])
def test_formats_that_need_a_value_leave_nulls_out(name):
    assert open_format(name).document([release("a", 0, [None] * 3)]) == b""


@pytest.mark.parametrize("name", ["jsonl", "json", "xml", "senml", "senml-xml", "csv", "influx"])
@pytest.mark.parametrize("is_doubtful", [True, False])
def test_every_format_marks_a_doubtful_unit(name, is_doubtful):
    layout = layout_of((Field("power", None, "W", "/p", True, is_doubtful),))
    release = Released("plug", 1767258000.0, Place(), layout, [1.7], (Judgement(None, "unknown"),))
    assert bool(re.search(b"unit.doubtful", open_format(name).encode(release))) == is_doubtful
