"""Made-up weather and buildings, so that the networks meet more places than the public data has.

Every effect has a random strength, and may be absent. Temperatures are in degC.
"""

import numpy as np
from scipy.signal import lfilter

from sensegate_models.network import Floats, sigmoid
from sensegate_models.sensor_trust.windows import SLOT_SECONDS

HOUR = 3600 // SLOT_SECONDS
_COARSE = 6  # slots. Slow effects are made at this pace.


def between(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def climate(count: int, slots: int, rng: np.random.Generator) -> Floats:
    """Temperature and humidity at one site, as sensors x channels x slots."""
    if rng.random() < 0.05:  # as plain as a simulator's
        hours = np.arange(slots) / HOUR + rng.uniform(0, 24) + rng.normal(0, 0.3, (count, 2, 1))
        waves = np.sin(2 * np.pi * hours / 24) * between(0.02, 8, rng) * np.array([[1], [-3]])
        noise = between(0.002, 0.3, rng) * rng.standard_normal(waves.shape)
        return np.asarray(rng.normal(20, 1, (count, 2, 1)) + waves + noise, np.float32)
    site = _Site(slots, rng)
    return np.array([site.sensor() for _ in range(count)], np.float32)


class _Site:
    def __init__(self, slots: int, rng: np.random.Generator) -> None:
        self.rng, self.slots = rng, slots
        self.hours = np.arange(slots // _COARSE) * _COARSE / HOUR + rng.uniform(0, 7 * 24)
        self.indoors = rng.random() < 0.5
        daylight = np.cos(np.pi * np.clip((self.hours % 24 - 12) / rng.uniform(8, 16), -0.5, 0.5))
        self.clear = sigmoid(2.5 * self.wander(between(15, 120, rng)) + rng.uniform(-1, 2.5))
        self.shine = daylight * sigmoid(
            self.some(0.9, 0.5, 3) * self.wander(0.4) + 8 * self.clear - 4
        )
        showers = self.pulses(self.some(0.8, 0.1, 1), 1, 14) * between(1, 5, rng)
        self.outside = (
            self.lag(0.75 * self.shine + 0.25 * daylight, rng.uniform(1, 4)) * between(3, 18, rng)
            + self.lag(self.wander(between(30, 150, rng)), 3) * self.some(0.95, 0.7, 5)
            + self.lag(self.wander(3), 0.3) * self.some(0.9, 0.1, 0.8)
            + self.lag(showers, between(0.1, 1, rng))
        )
        self.regimes = np.array([self.lag(self.wander(between(2, 30, rng)), 0.5) for _ in range(3)])
        self.gusts, self.damp = self.wander(between(2, 12, rng)), self.lag(self.wander(30), 1)
        self.schedules = [self.schedule() for _ in range(rng.integers(1, 4))]
        self.demand = np.exp(self.some(0.7, 0.1, 0.6) * self.lag(self.wander(60), 3))
        self.level, self.humidity = rng.uniform(-5, 28), rng.uniform(30, 90)
        self.shelter = between(0.03, 0.6, rng) if self.indoors else 1
        self.inertia = between(1, 10, rng) if self.indoors else between(0.03, 0.6, rng)
        self.variety = between(0.05, 0.7, rng)
        self.patches = self.some(0.7, 0.3, 4 if self.indoors else 10)
        self.local = between(0.03, 0.7, rng)
        self.heating = self.some(0.7, 0.5, 5) * self.indoors * rng.choice([-1, 1])
        self.cycling = self.some(0.5, 0.03, 1.2) * self.indoors
        self.moods = self.some(0.8, 0.2, 0.8)  # blinds open, and rooms change hands
        self.visits = self.some(0.8 if self.indoors else 0.3, 0.15, 2)
        self.turbulence = self.some(0.9, 0.003, 0.08) * (1 if self.indoors else 8)
        self.gustiness = rng.uniform(0.1, 0.7)
        self.response = between(0.002, 0.1, rng)  # of the sensors, in hours
        self.noise = self.some(0.8, 0.002, 0.08)

    def sensor(self) -> list[np.ndarray]:
        rng = self.rng
        working = self.schedules[rng.integers(len(self.schedules))]
        visits = self.pulses(between(0.1, 3, rng), 0.1, 5) * (0.3 + working) * self.own(self.visits)
        slow = self.weather() + self.use(working, visits)
        stirred = self.gustiness * (self.gusts + 0.6 * self.wander(between(1, 12, rng)))
        stirred = np.exp(stirred) * (0.5 + 1.5 * (working if self.indoors else self.shine))
        strength = self.fine(stirred) * self.own(self.turbulence)
        eddies = self.wander(between(0.01, 0.15, rng), 1)
        air = self.lag(self.fine(slow - slow.mean()) + eddies * strength, self.response, 1)

        damp = (self.damp + self.lag(self.wander(6), 0.5) * self.local) * 0.15 + 0.02 * visits
        damp = self.fine(damp) + 0.03 * rng.random() * eddies[::-1] * strength
        humidity = self.humidity * np.exp(damp - rng.uniform(0.03, 0.06) * air)
        noise = self.own(self.noise) * rng.standard_normal((2, self.slots), np.float32)
        level = self.level + rng.normal(0, 2 * self.variety)
        return [level + air + noise[0], 100 * np.tanh(humidity / 90) + 4 * noise[1]]

    def weather(self) -> np.ndarray:
        """As one spot feels it: late, at its own hours of sun, and with changes of its own."""
        rng = self.rng
        gain = self.shelter * self.own(1) ** (1 if self.indoors else 0.3)
        sunny = np.exp(-(((self.hours % 24 - rng.uniform(7, 18)) / rng.uniform(0.5, 3)) ** 4))
        sun = self.lag(self.shine * sunny * self.mood(), between(0.1, 0.8, rng))
        return np.asarray(
            self.lag(self.outside, self.own(self.inertia)) * gain
            + sun * self.patches * rng.random() ** 2
            + rng.standard_normal(3) @ self.regimes * self.local * (0.4 + self.clear) / 1.5
            + self.lag(self.wander(between(2, 60, rng)), 0.7) * self.own(self.local) / 2
            + self.lag(self.wander(100), 5) * between(0.03, 0.5, rng)
        )

    def use(self, working: np.ndarray, visits: np.ndarray) -> np.ndarray:
        """What heating, its thermostat and visitors add."""
        rng = self.rng
        heating = self.lag(working * self.demand * self.mood() ** 0.5, between(0.05, 1.5, rng))
        phase = np.cumsum(np.exp(0.3 * self.wander(3))) * _COARSE / HOUR / between(0.15, 1.5, rng)
        cycles = self.lag(np.sign(np.sin(2 * np.pi * phase)), 0.08)
        cycles *= working if rng.random() < 0.7 else 1
        return np.asarray(
            heating * self.own(self.heating) * rng.uniform(0, 1.5)
            + cycles * self.own(self.cycling) * (rng.random() < 0.7)
            + self.lag(visits, between(0.03, 1.5, rng))
        )

    def own(self, usual: float) -> float:
        """One sensor's version of the site's figure."""
        return float(usual * np.exp(self.variety * self.rng.standard_normal()))

    def mood(self) -> np.ndarray:
        return np.asarray(np.exp(self.moods * self.lag(self.wander(80), 3)))

    def schedule(self) -> np.ndarray:
        """When a zone is in use: on most working days, at about the same hours."""
        days, rng = (self.hours // 24).astype(int), self.rng
        count = days.max() + 1
        used = (np.arange(count) % 7 < rng.choice([5, 5, 7])) ^ (rng.random(count) < 0.07)
        shifts = rng.standard_normal((2, count)) * between(0.05, 1.5, rng)
        start, end = shifts + np.array([[rng.uniform(5, 9)], [rng.uniform(16, 22)]])
        hours = self.hours % 24
        return np.asarray(used[days] & (hours > start[days]) & (hours < end[days]), np.float32)

    def pulses(self, per_day: float, shortest: float, longest: float) -> np.ndarray:
        pulses, rng = np.zeros(len(self.hours), np.float32), self.rng
        for start in rng.integers(len(pulses), size=rng.poisson(per_day * self.slots / HOUR / 24)):
            length = int(between(shortest, longest, rng) * HOUR / _COARSE)
            pulses[start : start + length] += rng.laplace(0, 0.7)
        return pulses

    def wander(self, hours: float, pace: int = _COARSE) -> np.ndarray:
        """A random walk of unit variance that forgets in this many hours."""
        kept = np.exp(-pace / HOUR / hours)
        steps = self.rng.standard_normal(self.slots // pace, np.float32)
        steps[1:] *= np.sqrt(1 - kept**2)
        return np.asarray(lfilter([1], [1, -kept], steps), np.float32)

    def lag(self, values: np.ndarray, hours: float, pace: int = _COARSE) -> np.ndarray:
        kept = np.exp(-pace / HOUR / hours)
        return np.asarray(values[0] + lfilter([1 - kept], [1, -kept], values - values[0]), "f4")

    def fine(self, coarse: np.ndarray) -> np.ndarray:
        places = np.arange(self.slots)
        return np.asarray(np.interp(places, places[::_COARSE], coarse), np.float32)

    def some(self, share: float, low: float, high: float) -> float:
        """A strength, at this share of sites."""
        return between(low, high, self.rng) * (self.rng.random() < share)
