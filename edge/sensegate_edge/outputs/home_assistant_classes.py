"""Home Assistant's device classes: which one an attribute has, and in which units.

Home Assistant rejects an entity whose unit its class does not accept. The lists follow
`DEVICE_CLASS_UNITS` in its sensor/const.py, as far as SenseGate knows the units.
"""

import re

from sensegate_models.attributes.units import parse_unit
from sensegate_models.attributes.vocabulary import SETPOINTS

# Its spelling of a unit, where that differs from ours.
_SPELLINGS = {
    "degC": "°C",
    "degF": "°F",
    "deg": "°",
    "ug/m3": "µg/m³",
    "mg/m3": "mg/m³",
    "W/m2": "W/m²",
    "uV": "µV",
    "inH2O": "inH₂O",
    "m3": "m³",
    "ft3": "ft³",
    "l": "L",
    "ml": "mL",
    "m3/h": "m³/h",
    "l/min": "L/min",
    "uS/cm": "µS/cm",
    "Bq/m3": "Bq/m³",
}
_ACCEPTED_UNITS = {
    "apparent_power": "VA",
    "aqi": "",
    "battery": "%",
    "carbon_dioxide": "ppm",
    "carbon_monoxide": "ppm",
    "conductivity": "µS/cm mS/cm S/cm",
    "current": "A mA",
    "distance": "mm cm m km in ft yd mi",
    "duration": "d h min s ms",
    "energy": "J kJ MJ GJ mWh Wh kWh MWh GWh kcal Mcal Gcal",
    "frequency": "Hz kHz MHz",
    "gas": "m³ ft³ CCF L",
    "humidity": "%",
    "illuminance": "lx",
    "irradiance": "W/m²",
    "moisture": "%",
    "nitrogen_dioxide": "µg/m³",
    "ozone": "µg/m³",
    "ph": "",
    "pm1": "µg/m³",
    "pm10": "µg/m³",
    "pm25": "µg/m³",
    "power": "mW W kW MW",
    "power_factor": "",
    "precipitation": "mm cm in",
    "precipitation_intensity": "mm/h in/h",
    "pressure": "Pa hPa kPa mbar cbar bar mmHg inHg inH₂O psi",
    "reactive_power": "var",
    "signal_strength": "dB dBm",
    "sound_pressure": "dB",
    "speed": "m/s km/h mph kn ft/s mm/s",
    "sulphur_dioxide": "µg/m³",
    "temperature": "°C °F K",
    "volatile_organic_compounds": "µg/m³ mg/m³",
    "volatile_organic_compounds_parts": "ppm ppb",
    "voltage": "µV mV V kV",
    "volume": "m³ ft³ CCF L mL gal",
    "volume_flow_rate": "m³/h L/min gal/min",
    "water": "m³ ft³ CCF L gal",
    "weight": "kg g lb",
    "wind_direction": "°",
    "wind_speed": "m/s km/h mph kn ft/s mm/s",
}
# The classes that an attribute can have. The first that accepts the unit is taken.
_SENSOR_CLASSES = {
    "apparent_power": ["apparent_power"],
    "aqi": ["aqi"],
    "battery_level": ["battery"],
    "battery_voltage": ["voltage"],
    "co": ["carbon_monoxide"],
    "co2": ["carbon_dioxide"],
    "conductivity": ["conductivity"],
    "current": ["current"],
    "device_temperature": ["temperature"],
    "dew_point": ["temperature"],
    "distance": ["distance"],
    "energy": ["energy"],
    "flow_rate": ["volume_flow_rate"],
    "frequency": ["frequency"],
    "humidity": ["humidity"],
    "illuminance": ["illuminance"],
    "no2": ["nitrogen_dioxide"],
    "o3": ["ozone"],
    "ph": ["ph"],
    "pm1": ["pm1"],
    "pm10": ["pm10"],
    "pm2_5": ["pm25"],
    "power": ["power"],
    "power_factor": ["power_factor"],
    "pressure": ["pressure"],
    "rain": ["precipitation"],
    "rain_rate": ["precipitation_intensity"],
    "reactive_power": ["reactive_power"],
    "rssi": ["signal_strength"],
    "run_time": ["duration"],
    "snr": ["signal_strength"],
    "so2": ["sulphur_dioxide"],
    "soil_depth": ["distance"],
    "soil_moisture": ["moisture"],
    "solar_radiation": ["irradiance"],
    "sound_level": ["sound_pressure"],
    "speed": ["speed"],
    "temperature": ["temperature"],
    "voc": ["volatile_organic_compounds_parts", "volatile_organic_compounds"],
    "voltage": ["voltage"],
    "weight": ["weight"],
    "wind_direction": ["wind_direction"],
    "wind_speed": ["wind_speed"],
}
_SENSOR_CLASSES |= {setpoint: _SENSOR_CLASSES[name] for setpoint, name in SETPOINTS.items()}
BINARY_SENSOR_CLASSES = {
    "battery_low": "battery",
    "contact": "opening",
    "leak": "moisture",
    "occupancy": "occupancy",
    "running": "running",
    "smoke": "smoke",
}
# The Energy dashboard offers a volume only if it has one of these classes.
_FLUIDS = {
    "gas": re.compile(r"(?<![a-z])(?:erd|aard)?ga[sz]"),
    "water": re.compile(r"water|wasser|vatten|(?<![a-z])(?:eau|agua|acqua|h2o)(?![a-z])"),
}


def spelling(unit: str) -> str:
    """A unit as Home Assistant writes it, however the config or the message did."""
    known = parse_unit(unit)
    return _SPELLINGS.get(known.symbol, known.symbol) if known else unit


def sensor_class(attribute: str, unit: str) -> str | None:
    """The device class of an attribute in a unit, which is in Home Assistant's spelling."""
    return _first_accepting(_SENSOR_CLASSES.get(attribute, []), unit)


def meter_class(attribute: str, unit: str, names: list[str | None]) -> str | None:
    """The same for a running total. Its unit tells what it counts, even in a user's attribute.

    Args:
        names: What the stream is called, the most specific first. They tell water from gas.
    """
    if attribute in _SENSOR_CLASSES:
        return sensor_class(attribute, unit)
    return _first_accepting([*_fluid(names), "volume", "energy"], unit)


def _fluid(names: list[str | None]) -> list[str]:
    for name in filter(None, names):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
        if len(found := [fluid for fluid, word in _FLUIDS.items() if word.search(words)]) == 1:
            return found
    return []


def _first_accepting(classes: list[str], unit: str) -> str | None:
    return next((name for name in classes if unit in _ACCEPTED_UNITS[name].split(" ")), None)
