from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensegate_models.attributes.lexicon import UNKNOWN, concepts, terms
from sensegate_models.attributes.words import words


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("AußenTemp2", "aussen temp 2"),
        ("RSSIValue", "rssi value"),
        ("humidité_extérieure (%)", "humidite exterieure %"),
        ("total m³", "total m 3"),
    ],
)
def test_words_are_split_and_lose_their_accents(name, expected):
    assert words(name) == expected.split()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Vorlauftemperatur", "place.duct topic.temp"),
        ("Zählerstand", "topic.reading"),
        ("ZAEHLERSTAND", "topic.reading"),
        ("tempf", "topic.temp letter.f"),
        ("dew_point", "topic.dew"),
        ("pm_1_0", "topic.pm1"),
        ("pm_10", "topic.pm10"),
        ("indoorpm25", "place.air topic.pm25"),
        ("Kachelofentemperatur", f"{UNKNOWN} topic.temp"),
        ("1-0:1.8.0*255", "topic.energy"),
        ("0100100700ff", "topic.power"),
        ("32.7.0", "topic.voltage"),
        ("3.8.0", "foreign.misc"),
        ("1-0:23.7.0", "topic.reactive"),
        ("14.7.0", "topic.frequency"),
        ("ciśnienie_wtr", "topic.pressure place.water"),
        ("Flöde", "topic.flowrate"),
        ("cndctvty", "topic.conductivity"),
        ("condensatie", "place.plant"),
        ("zorktemp", f"{UNKNOWN} topic.temp"),
        ("Kesselsdruck", "place.plant topic.pressure"),
    ],
)
def test_names_are_read_as_concepts(name, expected):
    assert [term.concept for term in terms(name)] == expected.split()


@pytest.mark.parametrize("name", ["contemporary", "thumb", "constraint"])
def test_a_short_word_is_not_found_inside_an_unrelated_one(name):
    assert not any(term.concept.startswith("topic.") for term in terms(name))


def test_each_word_has_one_concept():
    counts = Counter(word for spellings in concepts().values() for word in spellings)
    assert [word for word, count in counts.items() if count > 1] == []


@settings(derandomize=True)
@given(st.text() | st.text("temprainvol_12.", max_size=300))
def test_any_name_gives_only_concepts_of_the_lexicon(name):
    assert {term.concept for term in terms(name)} <= {*concepts(), UNKNOWN, "number.any"}
