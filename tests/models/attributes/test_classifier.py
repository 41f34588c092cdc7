from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensegate_models.attributes.classifier import Classifier, FieldContext
from sensegate_models.attributes.model import AttributeModel
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

CASES = [
    (FieldContext("Kesseltemperatur", 65.0), "temperature"),
    (FieldContext("Kesselsolltemperatur", 70), "temperature_setpoint"),
    (FieldContext("vitesse_du_vent", 12), "wind_speed"),
    (FieldContext("humedad_suelo", 22), "soil_moisture"),
    (FieldContext("1-0:2.8.1", 1234.5), "energy"),
    (FieldContext("reactivePowerL1", 120), "reactive_power"),
    (FieldContext("current_temperature", 21.5), "temperature"),
    (FieldContext("cpu_temp", 51), "device_temperature"),
    (FieldContext("battery", 92), "battery_level"),
    (FieldContext("battery", 3.4), "battery_voltage"),
    (FieldContext("battery", 2930), "battery_voltage"),
    (FieldContext("battery", "OK"), "other"),
    (FieldContext("max", 24, parents=("temperature",)), "temperature"),
    (FieldContext("temperature", 30, parents=("config",)), "other"),
    (FieldContext("speed", 3.1, topic="garden/wind/speed"), "wind_speed"),
    (FieldContext("h", 45, siblings=("t", "h", "p")), "humidity"),
    (FieldContext("consumption", 310, unit="W"), "power"),
    (FieldContext("consumption", "310 kWh"), "energy"),
    (FieldContext("consumption", 310, unit="m³"), "volume"),
    (FieldContext("power", "ON"), "other"),
    (FieldContext("firmware", "1.2.0"), "other"),
    (FieldContext("battery", 7), "battery_level"),
    (FieldContext("battery_level", 9, siblings=("water_leak", "smoke")), "battery_level"),
    (FieldContext("fan_speed", 1450), "rotation_speed"),
    (FieldContext("fan_speed", 65), "position"),
    (FieldContext("fan_speed", 2), "other"),
    (FieldContext("frequency", 49.98), "frequency"),
    (FieldContext("frequency", 868_100_000), "other"),
    (FieldContext("burner_hours", 4312), "run_time"),
    (FieldContext("uptime", 4312), "other"),
    (FieldContext("max_charge_current", 16), "other"),
    (FieldContext("price_kwh", 0.31), "other"),
    (FieldContext("L2", 0.97, parents=("cos_phi",)), "power_factor"),
    (FieldContext("evaporator", 3.5, parents=("temperatures",)), "temperature"),
    (FieldContext("Rain_delta", 0.02, unit="in"), "rain"),
    (FieldContext("PTemp_C", 23.1, unit="degC"), "device_temperature"),
    (FieldContext("B12_VAV-3-07_ZN-T", 71.3), "temperature"),
    (FieldContext("ZN-T-SP", 72.0), "temperature_setpoint"),
    (FieldContext("AHU4 SA-SP", 1.2), "pressure"),
    (FieldContext("AHU4_SAT_HI_LIMIT", 90.0), "other"),
    (FieldContext("FCU_9_CHW_VLV_POS", 38.5), "position"),
]


@pytest.fixture(scope="module")
def classifier():
    return Classifier(open_runtime("onnx"))


@pytest.mark.parametrize("runtime", ["onnx", "numpy"])
def test_name_value_unit_and_surroundings_each_count(runtime):
    predictions = Classifier(open_runtime(runtime)).classify([context for context, _ in CASES])
    assert [
        (context, g.attribute) for (context, _), g in zip(CASES, predictions, strict=True)
    ] == CASES


@pytest.mark.parametrize("value", [0, None, "unavailable", float("nan")])
def test_a_first_value_that_says_nothing_does_not_hide_a_plain_name(classifier, value):
    names = ["temperature", "humidity", "power", "energy", "voltage", "current", "rain", "co2"]
    predictions = classifier.classify([FieldContext(name, value) for name in names])
    assert [prediction.attribute for prediction in predictions] == names


@pytest.mark.parametrize("code", ["QXZ", "JWK", "ZUV"])
@pytest.mark.parametrize("value", [21.5, 72.4])
def test_a_value_alone_does_not_name_an_unknown_code(classifier, code, value):
    field = FieldContext(f"OUTSIDE_4_T_{code}", value)
    alone, with_unit, with_parent = classifier.classify(
        [field, field._replace(unit="°F"), field._replace(parents=("temperatures",))]
    )
    assert alone.attribute == "other"
    assert with_unit.attribute == with_parent.attribute == "temperature"


@pytest.mark.parametrize("value", [0, 2, 5, 10])
def test_a_whole_wind_speed_is_a_setting_only_beside_other_settings(classifier, value):
    weather, air_conditioner = classifier.classify(
        [
            FieldContext("wind_speed", value, siblings=("temp", "humidity")),
            FieldContext("wind_speed", value, siblings=("mode", "target_temperature", "power")),
        ]
    )
    assert (weather.attribute, air_conditioner.attribute) == ("wind_speed", "other")


def test_a_prediction_says_why(classifier):
    named, setting = classifier.classify(
        [FieldContext("Raumtemp", 21, unit="°C"), FieldContext("temp_limit", 21)]
    )
    assert named.why == "its name says 'temp', its unit is '°C'"
    assert setting.why == "'limit' marks a setting"


def test_an_unsure_prediction_is_other_and_names_what_it_suspects(classifier):
    doubting = Classifier(open_runtime(), replace(AttributeModel.load(), threshold=1.1))
    [prediction] = doubting.classify([FieldContext("humidity", 40)])
    assert (prediction.attribute, prediction.runner_up) == ("other", "humidity")
    assert prediction.confidence < 0.1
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
        FieldContext,
        st.text(),
        st.none() | st.booleans() | st.floats() | st.integers() | st.just(10**400) | st.text(),
        st.tuples(st.text()),
        st.tuples(st.text(), st.text()),
        st.text(),
        st.none() | st.text(),
    )
)
def test_any_field_gets_an_attribute_and_a_probability(classifier, context):
    [prediction] = classifier.classify([context])
    assert prediction.attribute in STANDARD
    assert 0 <= prediction.confidence <= 1
