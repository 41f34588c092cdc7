"""Checks that a device's power agrees with the voltage and current in the same message.

Active power cannot exceed voltage times current. It can be any amount lower, so a low power is
contradicted only where the device also gives its power factor.
"""

from dataclasses import dataclass
from math import log, sqrt
from typing import Literal

from sensegate_edge.core.readings import UNKNOWN, Judgement

Suspect = Literal["power", "voltage", "current"]

MISMATCH = Judgement(0.0, "untrusted", "power disagrees with voltage and current")
MIN_AGREEMENTS = 3  # under load, which show that the three belong together
MAX_RATIO = 1.5  # of power to what voltage and current allow
MIN_AMPS = 0.1  # many plugs report a smaller current as 0
MIN_THREE_PHASE_AMPS = 4.0  # of a charger or heater that switches from one phase to three


@dataclass(slots=True)
class PowerCheck:
    """The state of one power's check. Snapshots store it by field name.

    Attributes:
        watts: The last power that was not found wrong, for the device's energy meter.
        time: When the power was last read.
        suspect: The value that changed most when they last began to disagree.
        ceiling: The ratio of power to volt-amperes that it reaches, if over 1, as for three phases.
        last: The last power, voltage and current that agreed.
        doubted: The power and volt-amperes of the last reading, if they disagreed.
        is_skewed: The values have been seen to change one reading apart.
        joint_switches: How often a load was switched on, and all three showed that at once.
    """

    watts: float | None = None
    time: float = 0.0
    agreements: int = 0
    ceiling: float = 1.0
    last: tuple[float, float, float] = (0.0, 0.0, 0.0)
    doubted: tuple[float, float] | None = None
    suspect: Suspect = "power"
    is_skewed: bool = False
    joint_switches: int = 0

    def check(
        self, watts: float, volts: float, amps: float, factor: float | None
    ) -> tuple[Suspect, Judgement | None, bool | None]:
        """Check one message's magnitudes.

        Returns the value in question, its verdict if they disagree, and whether the last message's
        disagreement has proved real. That is None if there was none, or if it cannot be told yet.
        """
        apparent, doubted = volts * amps, self.doubted
        if self.agreements < MIN_AGREEMENTS and amps > MIN_AMPS and 0 < watts < 3.3 * apparent:
            self.ceiling = max(self.ceiling, watts / apparent)
        if self._agree(watts, volts, amps, factor):
            self.agreements += amps > MIN_AMPS and watts > apparent / 4
            last_watts, last_volts, last_amps = self.last
            self.last, self.doubted = (watts, volts, amps), None
            if doubted is None:
                self.joint_switches += last_amps <= MIN_AMPS < amps and last_volts > 0
                return self.suspect, None, None
            # The load had really changed if the value that moved first has stayed there.
            is_lag = (_is_near(watts, doubted[0]) and not _is_near(watts, last_watts)) or (
                _is_near(apparent, doubted[1]) and not _is_near(apparent, last_volts * last_amps)
            )
            self.is_skewed = self.is_skewed or is_lag
            return self.suspect, None, not is_lag
        if self.agreements < MIN_AGREEMENTS:
            # A wrong unit or an unrelated voltage gives a far larger ratio, and is not a fault.
            is_plain = 90 < volts < 500 and amps > MIN_AMPS and 3.3 < watts / apparent < 50
            return "power", MISMATCH if is_plain else None, None
        if doubted is None:
            self.suspect = self._most_changed(watts, volts, amps)
        self.doubted = watts, apparent
        was_idle, is_idle = self.last[2] <= MIN_AMPS, amps <= MIN_AMPS or not watts
        is_switching = was_idle or (is_idle and self.suspect != "voltage")
        is_stale = doubted is None or watts == self.last[0] or amps == self.last[2]
        is_unproven = is_switching and self.joint_switches < MIN_AGREEMENTS
        may_lag = is_stale and (self.is_skewed or is_unproven)
        return self.suspect, (UNKNOWN if may_lag else MISMATCH)._replace(provisional=True), None

    def _agree(self, watts: float, volts: float, amps: float, factor: float | None) -> bool:
        apparent = volts * amps
        if watts > MAX_RATIO * self.ceiling * apparent + volts * MIN_AMPS:
            ratio = watts / apparent if apparent else 0.0
            is_three_phase = any(0.9 < ratio / phases < 1.05 for phases in (sqrt(3), 3))
            return is_three_phase and amps >= MIN_THREE_PHASE_AMPS
        return factor is None or watts >= factor * (apparent / 3 - volts * MIN_AMPS)

    def _most_changed(self, *values: float) -> Suspect:
        names: tuple[Suspect, ...] = ("power", "voltage", "current")
        changes = [
            abs(log((value + least) / (last + least)))
            for value, last, least in zip(values, self.last, (1.0, 1.0, 0.005), strict=True)
        ]
        return names[changes.index(max(changes))]


def _is_near(first: float, second: float) -> bool:
    return abs(first - second) <= 0.25 * max(first, second) + 5
