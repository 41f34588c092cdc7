import json

import pytest
from scripts.bench.devices import measurements


@pytest.mark.parametrize(
    ("message", "name", "attribute", "value"),
    [
        # These words also spell units: microvolts, inches an hour and therms.
        ({"uv": 4.5, "humidity": 55}, "uv", "uv_index", 4.5),
        ({"Iph": 7.3, "voltage": 231.5}, "Iph", "current", 7.3),
        ({"room_temp_therm": 21.5}, "room_temp_therm", "temperature", 21.5),
        ({"cpu_tempf": 122}, "cpu_tempf", "device_temperature", 50),
    ],
)
def test_a_name_gives_only_the_unit_that_it_means(message, name, attribute, value):
    [reading] = [one for one in measurements(json.dumps(message)) if one.name == name]
    assert (reading.attribute, reading.value) == (attribute, pytest.approx(value))


def test_a_chargers_whole_amperes_are_not_taken_for_milliamperes():
    message = {"charger_current": 24, "charger_voltage": 238, "charger_power": 6}
    values = {one.attribute: one.value for one in measurements(json.dumps(message))}
    assert values["current"] == 24
