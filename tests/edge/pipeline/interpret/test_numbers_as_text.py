"""Numbers that come as text are read as their source means them, or not at all."""

import random
from datetime import UTC

import orjson
import pytest

from sensegate_edge.core.readings import Message
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_edge.pipeline.interpret.value_types import TEXT, as_number, kinds_of
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

RUNTIME = open_runtime("numpy")


def new_interpreter():
    return Interpreter(RUNTIME, UTC, STANDARD)


def read(interpreter=None, **fields):
    message = Message("plant", orjson.dumps({"device": "m1", **fields}), 1.8e9)
    [sample] = (interpreter or new_interpreter()).interpret(message)
    return sample.values


@pytest.mark.parametrize(
    ("text", "number", "unit"),
    [
        ("21,5 °C", 21.5, "°C"),
        ("1.234,5 kWh", 1234.5, "kWh"),
        ("1\u202f234,5 kWh", 1234.5, "kWh"),
        ("12'345 W", 12345, "W"),
        ("230V~", 230, "V"),
        ("45&nbsp;%", 45, "%"),
        ("18.5 &#176;C", 18.5, "°C"),
        (" 18.5?C", 18.5, "°C"),
        ("18.5Â°C", 18.5, "°C"),
        ("- 3.5 °C", -3.5, "°C"),
        ("70 (Fahrenheit)", 70, "Fahrenheit"),
        ("1.5e3 W", 1500, "W"),
        ("1.2 k", 1200, ""),
    ],
)
def test_spellings(text, number, unit):
    assert (as_number(text), kinds_of([text])[0][1:]) == (number, unit)


@pytest.mark.parametrize(
    "text", ["1,234", "120 240", "293 k", "<0.5", "5 apples", "10.0.0.1", "1-2"]
)
def test_what_is_not_surely_a_number_stays_text(text):
    assert kinds_of([text]) == (TEXT,)


def test_other_numbers_in_the_message_show_the_decimal_mark():
    assert read(temp="21,5 °C", power="1.234 W", energy="1,234 kWh") == [21.5, 1234, 1.234]
    assert read(temp="21.5 °C", power="1,234 W", energy="1.234 kWh") == [21.5, 1234, 1.234]


def test_a_field_that_is_not_converted_keeps_its_text():
    assert read(temp="21,5 °C", firmware="1.234") == [21.5, "1.234"]


def test_weak_evidence_for_a_comma_leaves_a_point_in_doubt():
    assert read(outputs="1,2", energy="1.234 kWh") == ["1,2", "1.234 kWh"]


def test_later_values_show_the_mark_and_it_survives_a_restart_until_erased():
    first, second = new_interpreter(), new_interpreter()
    assert read(first, power="1,234 W") == ["1,234 W"]
    assert read(first, power="987,5 W") == [987.5]
    second.restore(first.snapshot())
    assert read(second, power="1.234 W") == [1234]
    second.forget(lambda device: device == "m1")
    assert b"plant" not in second.snapshot()
    assert read(second, power="1.234 W") == [1.234]


@pytest.mark.parametrize(("point", "group"), [(".", ","), (",", "."), (",", " "), (".", "'")])
def test_a_stream_in_any_locale_is_never_a_thousand_times_off(point, group):
    rng, interpreter = random.Random(1), new_interpreter()
    for number, decimals in [(12.5, 1)] + [
        (10 ** rng.uniform(-1, 6), rng.choice((0, 1, 3))) for _ in range(100)
    ]:
        text = f"{number:,.{decimals}f} W".translate(str.maketrans(".,", point + group))
        [value] = read(interpreter, temp=f"20{point}5 °C", power=text)[1:]
        assert value == round(number, decimals), text
