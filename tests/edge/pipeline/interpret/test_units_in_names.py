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
        # The last letter of a word is no prefix of the unit after it.
        ({"solarPowerPeakW": 3120}, "solarPowerPeakW", "power", 3120),
        ({"energyWeekWh": 41231}, "energyWeekWh", "energy", 41.231),
        ({"batteryPackV": 51.4}, "batteryPackV", "battery_voltage", 51.4),
        ({"Temp_Vorlauf": 45.5}, "Temp_Vorlauf", "temperature", 45.5),
        ({"temp_roof": 31.5}, "temp_roof", "temperature", 31.5),
        ({"pressure_atm": 1008.5}, "pressure_atm", "pressure", 1008.5),
        ({"power_hp": 1840}, "power_hp", "power", 1840),
        ({"mainsmV": 231_500}, "mainsmV", "voltage", 231.5),
        ({"powerackW": 2.5}, "powerackW", "power", 2500),
        ({"GenkVA": 61.5}, "GenkVA", "apparent_power", 61_500),
        ({"kWtot": 26.4}, "kWtot", "power", 26_400),
        ({"coolantTempMilliC": 88000}, "coolantTempMilliC", "temperature", 88),
        ({"energy_wattsec": 7_200_000}, "energy_wattsec", "energy", 2),
    ],
)
def test_a_name_gives_only_the_unit_that_it_means(message, name, attribute, value):
    [reading] = [one for one in measurements(json.dumps(message)) if one.name == name]
    assert (reading.attribute, reading.value) == (attribute, pytest.approx(value))


def test_a_chargers_whole_amperes_are_not_taken_for_milliamperes():
    message = {"charger_current": 24, "charger_voltage": 238, "charger_power": 6}
    values = {one.attribute: one.value for one in measurements(json.dumps(message))}
    assert values["current"] == 24


def test_a_wind_force_is_not_taken_for_a_speed():
    assert measurements(json.dumps({"windspeedBft": 3})) == []
