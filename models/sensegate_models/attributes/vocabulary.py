"""The attributes that a reading can have, and what every stage needs to know of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Literal

# level: goes up and down.  meter: a running total.  direction: degrees on a circle.
# state: on or off, or a count of events.  label: no quantity at all.
Kind = Literal["level", "meter", "direction", "state", "label"]

OTHER = "other"


@dataclass(frozen=True)
class Attribute:
    """A kind of reading, such as temperature, with its standard unit and physical range."""

    name: str
    unit: str | None = None
    kind: Kind = "level"
    # What is physically possible, in `unit`.
    minimum: float = -inf
    maximum: float = inf
    # Stays on site below policy 4444, unless an output names it.
    private: bool = False
    # Fields with one of these names have this attribute, whatever the classifier says.
    names: tuple[str, ...] = ()


class CustomAttribute(Attribute):
    """An attribute that the config defines. It may have the name of a standard one."""


Vocabulary = Mapping[str, Attribute]

_LABELS = (
    *("location", "timestamp", "date", "time", "device_id", "sensor_name", "network_id"),
    *("unit", "person", OTHER),
)

STANDARD: Vocabulary = {
    attribute.name: attribute
    for attribute in (
        Attribute("temperature", "degC", minimum=-273.15, maximum=2000),
        Attribute("device_temperature", "degC", minimum=-70, maximum=200),
        Attribute("dew_point", "degC", minimum=-110, maximum=100),
        Attribute("humidity", "%", minimum=0, maximum=105),  # real sensors overshoot in fog
        Attribute("pressure", "hPa", minimum=-1100),  # gauge pressure can be negative
        Attribute("co2", "ppm", minimum=0, maximum=1e6),
        Attribute("voc", "ppb", minimum=0),
        Attribute("pm1", "ug/m3", minimum=0),
        Attribute("pm2_5", "ug/m3", minimum=0),
        Attribute("pm10", "ug/m3", minimum=0),
        Attribute("illuminance", "lx", minimum=0, maximum=250_000),
        Attribute("solar_radiation", "W/m2", minimum=-20, maximum=2500),
        Attribute("sound_level", "dB", minimum=-20, maximum=200),
        Attribute("occupancy", kind="state", minimum=0, private=True),
        Attribute("people_count", private=True),
        Attribute("contact", kind="state", private=True),
        Attribute("leak", kind="state"),
        Attribute("battery_level", "%", minimum=0, maximum=100),
        Attribute("battery_voltage", "V", minimum=0, maximum=1500),
        Attribute("voltage", "V"),
        Attribute("current", "A"),
        Attribute("power", "W"),
        Attribute("energy", "kWh", "meter"),
        Attribute("volume", "m3", "meter"),
        Attribute("rssi", "dBm", minimum=-170, maximum=30),
        Attribute("snr", "dB", minimum=-50, maximum=100),
        Attribute("soil_moisture", "%", minimum=0, maximum=100),
        Attribute("soil_depth", "m"),
        Attribute("distance", "m"),
        Attribute("wind_speed", "m/s", minimum=0, maximum=120),
        Attribute("wind_direction", "deg", "direction", minimum=0, maximum=360),
        Attribute("rain", "mm", "meter", minimum=0),
        Attribute("latitude", "deg", minimum=-90, maximum=90, private=True),
        Attribute("longitude", "deg", minimum=-180, maximum=180, private=True),
        Attribute("flow_rate", "m3/h"),
        Attribute("frequency", "Hz", minimum=0),
        Attribute("power_factor", minimum=-1, maximum=1),
        Attribute("reactive_power", "var"),
        Attribute("apparent_power", "VA"),
        Attribute("co", "ppm", minimum=0),
        *(Attribute(gas, "ug/m3", minimum=0) for gas in ("no2", "o3", "so2", "formaldehyde")),
        Attribute("radon", "Bq/m3", minimum=0),
        Attribute("aqi", minimum=0),
        Attribute("uv_index", minimum=0, maximum=45),
        Attribute("rain_rate", "mm/h", minimum=0, maximum=2500),
        Attribute("ph", minimum=0, maximum=14),
        Attribute("conductivity", "uS/cm", minimum=0),
        Attribute("weight", "kg", private=True),
        Attribute("speed", "m/s"),
        Attribute("rotation_speed", "rpm"),
        Attribute("position", "%", minimum=-5, maximum=105, private=True),  # feedback overshoots
        Attribute("fill_level", "%", minimum=-5, maximum=110),
        Attribute("run_time", "h", "meter", minimum=0),
        Attribute("running", kind="state", private=True),
        Attribute("smoke", kind="state"),
        Attribute("battery_low", kind="state"),
        Attribute("temperature_setpoint", "degC", minimum=-273.15, maximum=2000, private=True),
        Attribute("humidity_setpoint", "%", minimum=0, maximum=100, private=True),
        Attribute("pressure_setpoint", "hPa", minimum=-1100, private=True),
        Attribute("co2_setpoint", "ppm", minimum=0, maximum=1e6, private=True),
        Attribute("flow_rate_setpoint", "m3/h", private=True),
        *(Attribute(name, kind="label", private=True) for name in _LABELS),
    )
}

# Each setpoint attribute, with the quantity that it is a target for.
SETPOINTS = {
    name: name.removesuffix("_setpoint") for name in STANDARD if name.endswith("_setpoint")
}

# Readings that the agent makes itself, and that no field is ever classified as.
DERIVED: Vocabulary = {"traffic_trust": Attribute("traffic_trust", minimum=0, maximum=1)}
