"""How far each attribute can move between two readings, for the spike check.

A *gradual* quantity, such as the air's temperature, takes time to return after an event, so one
reading that leaves and comes straight back is a fault. Any other, such as power or light, may
really be on for one reading, and only an absurd size shows a fault. These limits are the least
that apply. A stream that shows larger steps gets larger ones.
"""

from math import inf, sqrt
from typing import NamedTuple

from sensegate_models.attributes.vocabulary import Attribute, CustomAttribute

_MINUTE = 60  # seconds


class JumpLimits(NamedTuple):
    """Sizes are in the attribute's standard unit, or 0 if only the stream's past can give them."""

    gradual: bool
    spike: float = 0  # no smaller step is a spike
    event: float = 0  # the largest step from an everyday event, such as a shower or a kettle
    share: float = 0  # no step under this multiple of the level before it is a spike
    rise: float = inf  # the largest in a minute from an everyday event, if that is less
    fall: float = inf
    levels: tuple[float, float] = (-inf, inf)  # the size of an event is known only between these

    def event_from(self, level: float) -> float:
        """The largest step that an everyday event makes from this level, or 0 if it is unknown."""
        return self.event if self.levels[0] <= level <= self.levels[1] else 0

    def event_within(self, seconds: float, step: float) -> float:
        """How far an everyday event goes in this time, in the step's direction. It slows down."""
        return (self.rise if step > 0 else self.fall) * sqrt(sqrt(max(seconds / _MINUTE, 1)))


NO_SPIKES = JumpLimits(False, inf, inf)
HEATED = JumpLimits(True, 1, 50, fall=25)  # the temperature of a boiler, a pipe or an oven
_GRADUAL = JumpLimits(True, share=0.02)
_SWITCHED = JumpLimits(False, share=5)

_LIMITS = {
    "temperature": JumpLimits(True, 1, 8, rise=3, fall=5),
    "device_temperature": JumpLimits(True, 25, 50),
    "dew_point": JumpLimits(True, 2, 15),
    "humidity": JumpLimits(True, 5, 50, fall=18),
    "pressure": JumpLimits(True, 2, 15, 0.002, levels=(700, 1100)),  # the atmosphere's
    "co2": JumpLimits(True, 150, 1500, rise=600),
    "voc": JumpLimits(True, 300, 5000, 1),
    **dict.fromkeys(("pm1", "pm2_5", "pm10"), JumpLimits(True, 50, 800, 1)),
    **dict.fromkeys(("no2", "o3", "so2", "formaldehyde"), JumpLimits(True, 80, 1000, 0.7)),
    "co": JumpLimits(True, 20, 1000, 1),
    "radon": JumpLimits(True, 200, 2000, 1),
    "aqi": JumpLimits(True, 100, 500),
    "ph": JumpLimits(True, 0.7, 3),
    "conductivity": JumpLimits(True, 50, share=0.3),
    "soil_moisture": JumpLimits(True, 8, 60),
    "fill_level": JumpLimits(True, 10, 100),
    "battery_level": JumpLimits(True, 25, 100),
    "battery_voltage": JumpLimits(True, 0.5, share=0.25),
    "voltage": JumpLimits(True, 1, 260, 0.2),
    "frequency": JumpLimits(True, 1, 70),
    **dict.fromkeys(("latitude", "longitude"), JumpLimits(True, 0.5, 10)),
    **dict.fromkeys(
        ("power", "reactive_power", "apparent_power"), JumpLimits(False, 4000, 25_000, 5)
    ),
    "current": JumpLimits(False, 32, 125, 5),
    "illuminance": JumpLimits(False, 10_000, 60_000, 5),
    "solar_radiation": JumpLimits(False, 1200, 1800),
    "uv_index": JumpLimits(False, 10, 16),
    "sound_level": JumpLimits(False, 60, 90),
    "wind_speed": JumpLimits(False, 20, 40),
    "rain_rate": JumpLimits(False, 200, 600),
    "people_count": JumpLimits(False, 50, 500, 3),
    "rssi": JumpLimits(False, 45, 80),
    "snr": JumpLimits(False, 35, 60),
    "weight": JumpLimits(False, 200, share=5),
    "distance": JumpLimits(False, 10, share=5),
    "flow_rate": JumpLimits(False, 5, share=5),
    "speed": JumpLimits(False, 60, share=5),
    "rotation_speed": JumpLimits(False, 6000, share=5),
    "temperature_setpoint": JumpLimits(False, 70, 300, 3),
    # Any step within their physical range can be real.
    **dict.fromkeys(("position", "power_factor", "humidity_setpoint"), NO_SPIKES),
    "traffic_trust": NO_SPIKES,
}


def jump_limits(attribute: Attribute, unit: str | None) -> JumpLimits:
    """The limits of a stream. An attribute that a user defines is taken to be gradual."""
    if attribute.kind != "level":
        return NO_SPIKES
    is_custom = isinstance(attribute, CustomAttribute)
    limits = _GRADUAL if is_custom else _LIMITS.get(attribute.name, _SWITCHED)
    if unit == attribute.unit or limits is NO_SPIKES:
        return limits
    general = _GRADUAL if limits.gradual else _SWITCHED
    return general._replace(share=max(general.share, limits.share))
