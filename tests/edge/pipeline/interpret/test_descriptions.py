"""A source's description ranks below the operator's rules and above the classifier."""

from datetime import UTC

import orjson

from sensegate_edge.core.readings import Message
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_edge.pipeline.interpret.descriptions import FieldDescription
from sensegate_edge.pipeline.interpret.overrides import FieldRule
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime


class Source:
    def __init__(self, *rules, **described):
        self.described = described
        self.interpreter = Interpreter(open_runtime(), UTC, STANDARD, rules, self)

    def describe(self, record):
        return [self.described.get(name) for name in record.names]

    def sends(self, **payload):
        return [
            (field.attribute, value)
            for sample in self.interpreter.interpret(Message("a", orjson.dumps(payload), 1.8e9))
            for field, value in zip(sample.layout.fields, sample.values, strict=True)
        ]


def says(*said, **more):
    return FieldDescription("its discovery message", *said, **more)


def test_a_description_gives_the_attribute_unit_scale_and_channel_and_is_named():
    source = Source(x=says("temperature", "°F", 0.1, channel="flue"))
    [(sample, [meaning])] = source.interpreter.explain(Message("a", b'{"x": 2120}', 1.8e9))
    assert sample.values == [100]
    assert sample.layout.fields[0] == ("temperature", "flue", "degC", "/x", False, False)
    assert meaning.why == "its discovery message says so; its discovery message gives the unit"


def test_a_rule_outranks_a_description_and_a_stated_unit_outranks_a_profile():
    energy = says("energy", "Wh", is_profile=True)
    source = Source(FieldRule("/a", unit="MWh"), a=energy, b=energy, c=energy)
    assert source.sends(a=2, b="2 kWh", c=2) == [("energy", 2000), ("energy", 2), ("energy", 0.002)]


def test_states_are_read_with_the_polarity_and_words_of_their_source():
    source = Source(a=says("contact", is_inverted=True), b=says("leak", states=(("W", True),)))
    assert source.sends(a=True, b="W") == [("contact", False), ("leak", True)]
    assert source.sends(a=0, b="?") == [("contact", True), ("leak", "?")]


def test_a_field_that_is_not_to_be_stored_becomes_no_reading_unless_a_rule_keeps_it():
    secret = says(is_stored=False)
    assert Source(pin=secret).sends(pin="1234", co2=600) == [("co2", 600)]
    assert Source(FieldRule("/*", attribute="other"), pin=secret).sends(pin="1234") == []
    assert Source(FieldRule("/pin", drop=False), pin=secret).sends(pin=1) == [("other", 1)]


def test_a_label_is_classified_in_place_of_a_name_that_says_nothing():
    source = Source(AI3=says(unit="degrees-fahrenheit", label="Supply air temperature"))
    assert source.sends(AI3=50) == [("temperature", 10)]


def test_a_changed_description_is_planned_again():
    source = Source(p=says("power", "W"))
    for _ in range(3):
        assert source.sends(p=2) == [("power", 2)]
    source.described["p"] = says("power", "kW")
    source.interpreter.replan(lambda topic: topic == "a")
    [first], [second] = (
        source.interpreter.interpret(Message("a", b'{"p": 2}', 1.8e9)) for _ in "12"
    )
    assert first.values == second.values == [2000]
    assert (list(first.restarted), list(second.restarted)) == ([0], [])


def test_a_description_can_depend_on_another_value_of_the_message():
    class Station(Source):
        def describe(self, record):
            return [says("temperature", "degF" if record.value(1) else "degC"), says("other")]

    station = Station()
    assert [station.sends(x=50, us=us)[0][1] for us in (1, 1, 0, 1)] == [10, 10, 50, 10]
