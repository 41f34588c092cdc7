"""The usual names of each attribute: the MSSI paper's list of possible names for a class.

Letter counts say little about a short name such as `rh`, so these are looked up, not classified.
A name belongs here only if it has one meaning among sensors.
"""

_NAMES = {
    "temperature": "temp temp_c tempc temperature_c temp_celsius temperature_celsius",
    "dew_point": "dewpoint",
    "humidity": "hum humi humid rh rel_hum rel_humidity humidity_pct humidity_percent",
    "pressure": "barometer barometric_pressure atmospheric_pressure pressure_hpa",
    "co2": "eco2 co2_ppm co2_level carbon_dioxide",
    "voc": "tvoc",
    "pm2_5": "pm25 pm2.5",
    "illuminance": "lux illuminance_lux luminosity light_level",
    "solar_radiation": "irradiance",
    "sound_level": "sound_pressure_level noise_level laeq",
    "occupancy": "pir motion presence occupied occupant_presence",
    "people_count": "people occupants occupant_count person_count head_count",
    "leak": "water_leak",
    "battery_level": "battery_pct battery_percent battery_percentage",
    "battery_voltage": "vbat vbatt battery_v",
    "wind_speed": "windspeed",
    "wind_direction": "wind_dir winddir",
    "latitude": "lat",
    "longitude": "lon lng",
    "location": "room",
}

USUAL_NAMES = {name: attribute for attribute, names in _NAMES.items() for name in names.split()}
"""From a name in snake case to its attribute."""
