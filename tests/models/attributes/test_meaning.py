from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensegate_models.attributes.meaning import Classifier, Clues
from sensegate_models.attributes.model import AttributeModel
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

CASES = [
    (Clues("Kesseltemperatur", 65.0), "temperature"),
    (Clues("Kesselsolltemperatur", 70), "other"),
    (Clues("vitesse_du_vent", 12), "wind_speed"),
    (Clues("humedad_suelo", 22), "soil_moisture"),
    (Clues("1-0:2.8.1", 1234.5), "energy"),
    (Clues("reactivePowerL1", 120), "other"),
    (Clues("current_temperature", 21.5), "temperature"),
    (Clues("cpu_temp", 51), "device_temperature"),
    (Clues("battery", 92), "battery_level"),
    (Clues("battery", 3.4), "battery_voltage"),
    (Clues("battery", 2930), "battery_voltage"),
    (Clues("battery", "OK"), "other"),
    (Clues("max", 24, parents=("temperature",)), "temperature"),
    (Clues("temperature", 30, parents=("config",)), "other"),
    (Clues("speed", 3.1, topic="garden/wind/speed"), "wind_speed"),
    (Clues("h", 45, siblings=("t", "h", "p")), "humidity"),
    (Clues("consumption", 310, unit="W"), "power"),
    (Clues("consumption", "310 kWh"), "energy"),
    (Clues("consumption", 310, unit="m³"), "volume"),
    (Clues("power", "ON"), "other"),
    (Clues("firmware", "1.2.0"), "other"),
]


@pytest.fixture(scope="module")
def classifier():
    return Classifier(open_runtime("onnx"))


@pytest.mark.parametrize("runtime", ["onnx", "numpy"])
def test_name_value_unit_and_surroundings_each_count(runtime):
    guesses = Classifier(open_runtime(runtime)).classify([clues for clues, _ in CASES])
    assert [(clues, g.attribute) for (clues, _), g in zip(CASES, guesses, strict=True)] == CASES


@pytest.mark.parametrize("value", [0, None, "unavailable", float("nan")])
def test_a_first_value_that_says_nothing_does_not_hide_a_plain_name(classifier, value):
    names = ["temperature", "humidity", "power", "energy", "voltage", "current", "rain", "co2"]
    guesses = classifier.classify([Clues(name, value) for name in names])
    assert [guess.attribute for guess in guesses] == names


def test_a_guess_says_why(classifier):
    named, setting = classifier.classify([Clues("Raumtemp", 21, unit="°C"), Clues("temp_soll", 21)])
    assert named.why == "its name says 'temp', its unit is '°C'"
    assert setting.why == "'soll' marks a setting"


def test_an_unsure_guess_is_other_and_names_what_it_suspects(classifier):
    doubting = Classifier(open_runtime(), replace(AttributeModel.load(), threshold=1.1))
    [guess] = doubting.classify([Clues("humidity", 40)])
    assert (guess.attribute, guess.runner_up) == ("other", "humidity")
    assert guess.confidence < 0.1
    assert doubting.fingerprint != classifier.fingerprint


def test_a_saved_model_is_read_back(tmp_path):
    model = AttributeModel.load()
    model.save(tmp_path / "copy")
    copy = AttributeModel.load(tmp_path / "copy")
    assert (copy.rows, copy.fingerprint()) == (model.rows, model.fingerprint())
    assert set(copy.labels) == set(STANDARD)


@settings(derandomize=True, deadline=None)
@given(
    st.builds(
        Clues,
        st.text(),
        st.none() | st.booleans() | st.floats() | st.integers() | st.just(10**400) | st.text(),
        st.tuples(st.text()),
        st.tuples(st.text(), st.text()),
        st.text(),
        st.none() | st.text(),
    )
)
def test_any_field_gets_an_attribute_and_a_chance(classifier, clues):
    [guess] = classifier.classify([clues])
    assert guess.attribute in STANDARD
    assert 0 <= guess.confidence <= 1
