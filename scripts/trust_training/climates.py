"""Simulates temperature and humidity sensors, as training data for the sensor-trust networks.

The public data covers only three places, so this adds many more: weather, sun, heating schedules,
thermostats, visitors, turbulence and sensor noise, indoors and outdoors.
Every effect has a random strength, and may be absent. Temperatures are in degC.
"""

import numpy as np
from scipy.signal import lfilter

from sensegate_models.network import Floats, sigmoid
from sensegate_models.sensor_trust.windows import SLOT_SECONDS

HOUR = 3600 // SLOT_SECONDS
_COARSE = 6  # slots; slow effects are simulated at this interval, and then interpolated


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def simulate_climate(count: int, slots: int, rng: np.random.Generator) -> Floats:
    """Temperature and humidity at one site, as sensors x channels x slots."""
    if rng.random() < 0.05:  # a sine wave with noise, as test rigs and simulators send
        hours = np.arange(slots) / HOUR + rng.uniform(0, 24) + rng.normal(0, 0.3, (count, 2, 1))
        waves = np.sin(2 * np.pi * hours / 24) * log_uniform(0.02, 8, rng) * np.array([[1], [-3]])
        noise = log_uniform(0.002, 0.3, rng) * rng.standard_normal(waves.shape)
        return np.asarray(rng.normal(20, 1, (count, 2, 1)) + waves + noise, np.float32)
    site = _Site(slots, rng)
    return np.array([site.sensor() for _ in range(count)], np.float32)


class _Site:
    """The random parameters and shared signals of one site, from which sensors are drawn."""

    def __init__(self, slots: int, rng: np.random.Generator) -> None:
        self.rng, self.slots = rng, slots
        self.hours = np.arange(slots // _COARSE) * _COARSE / HOUR + rng.uniform(0, 7 * 24)
        self.indoors = rng.random() < 0.5
        daylight = np.cos(np.pi * np.clip((self.hours % 24 - 12) / rng.uniform(8, 16), -0.5, 0.5))
        self.clear = sigmoid(2.5 * self.red_noise(log_uniform(15, 120, rng)) + rng.uniform(-1, 2.5))
        self.sunshine = daylight * sigmoid(
            self.strength(0.9, 0.5, 3) * self.red_noise(0.4) + 8 * self.clear - 4
        )
        showers = self.pulses(self.strength(0.8, 0.1, 1), 1, 14) * log_uniform(1, 5, rng)
        self.outside = (
            self.low_pass(0.75 * self.sunshine + 0.25 * daylight, rng.uniform(1, 4))
            * log_uniform(3, 18, rng)
            + self.low_pass(self.red_noise(log_uniform(30, 150, rng)), 3)
            * self.strength(0.95, 0.7, 5)
            + self.low_pass(self.red_noise(3), 0.3) * self.strength(0.9, 0.1, 0.8)
            + self.low_pass(showers, log_uniform(0.1, 1, rng))
        )
        self.regimes = np.array(
            [self.low_pass(self.red_noise(log_uniform(2, 30, rng)), 0.5) for _ in range(3)]
        )
        self.gusts, self.moisture = (
            self.red_noise(log_uniform(2, 12, rng)),
            self.low_pass(self.red_noise(30), 1),
        )
        self.schedules = [self.schedule() for _ in range(rng.integers(1, 4))]
        self.demand = np.exp(self.strength(0.7, 0.1, 0.6) * self.low_pass(self.red_noise(60), 3))
        self.level, self.humidity = rng.uniform(-5, 28), rng.uniform(30, 90)
        self.shelter = log_uniform(0.03, 0.6, rng) if self.indoors else 1
        self.inertia = log_uniform(1, 10, rng) if self.indoors else log_uniform(0.03, 0.6, rng)
        self.sensor_variation = log_uniform(0.05, 0.7, rng)
        self.direct_sun = self.strength(0.7, 0.3, 4 if self.indoors else 10)
        self.local = log_uniform(0.03, 0.7, rng)
        self.heating = self.strength(0.7, 0.5, 5) * self.indoors * rng.choice([-1, 1])
        self.cycling = self.strength(0.5, 0.03, 1.2) * self.indoors
        # Blinds are opened, and rooms change use.
        self.gain_variation = self.strength(0.8, 0.2, 0.8)
        self.visits = self.strength(0.8 if self.indoors else 0.3, 0.15, 2)
        self.turbulence = self.strength(0.9, 0.003, 0.08) * (1 if self.indoors else 8)
        self.gustiness = rng.uniform(0.1, 0.7)
        self.response = log_uniform(0.002, 0.1, rng)  # of the sensors, in hours
        self.noise = self.strength(0.8, 0.002, 0.08)

    def sensor(self) -> list[np.ndarray]:
        """The temperature and the humidity of one more sensor."""
        rng = self.rng
        working = self.schedules[rng.integers(len(self.schedules))]
        visits = (
            self.pulses(log_uniform(0.1, 3, rng), 0.1, 5) * (0.3 + working) * self.vary(self.visits)
        )
        slow = self.weather() + self.occupancy_effects(working, visits)
        mixing = self.gustiness * (self.gusts + 0.6 * self.red_noise(log_uniform(1, 12, rng)))
        mixing = np.exp(mixing) * (0.5 + 1.5 * (working if self.indoors else self.sunshine))
        strength = self.upsample(mixing) * self.vary(self.turbulence)
        eddies = self.red_noise(log_uniform(0.01, 0.15, rng), 1)
        air = self.low_pass(self.upsample(slow - slow.mean()) + eddies * strength, self.response, 1)

        moisture = (
            self.moisture + self.low_pass(self.red_noise(6), 0.5) * self.local
        ) * 0.15 + 0.02 * visits
        moisture = self.upsample(moisture) + 0.03 * rng.random() * eddies[::-1] * strength
        humidity = self.humidity * np.exp(moisture - rng.uniform(0.03, 0.06) * air)
        noise = self.vary(self.noise) * rng.standard_normal((2, self.slots), np.float32)
        level = self.level + rng.normal(0, 2 * self.sensor_variation)
        return [level + air + noise[0], 100 * np.tanh(humidity / 90) + 4 * noise[1]]

    def weather(self) -> np.ndarray:
        """The weather at one sensor: delayed, with its own hours of sun and local variation."""
        rng = self.rng
        gain = self.shelter * self.vary(1) ** (1 if self.indoors else 0.3)
        sunny = np.exp(-(((self.hours % 24 - rng.uniform(7, 18)) / rng.uniform(0.5, 3)) ** 4))
        sun = self.low_pass(self.sunshine * sunny * self.slow_gain(), log_uniform(0.1, 0.8, rng))
        return np.asarray(
            self.low_pass(self.outside, self.vary(self.inertia)) * gain
            + sun * self.direct_sun * rng.random() ** 2
            + rng.standard_normal(3) @ self.regimes * self.local * (0.4 + self.clear) / 1.5
            + self.low_pass(self.red_noise(log_uniform(2, 60, rng)), 0.7)
            * self.vary(self.local)
            / 2
            + self.low_pass(self.red_noise(100), 5) * log_uniform(0.03, 0.5, rng)
        )

    def occupancy_effects(self, working: np.ndarray, visits: np.ndarray) -> np.ndarray:
        """What heating, its thermostat and visitors add."""
        rng = self.rng
        heating = self.low_pass(
            working * self.demand * self.slow_gain() ** 0.5, log_uniform(0.05, 1.5, rng)
        )
        phase = (
            np.cumsum(np.exp(0.3 * self.red_noise(3)))
            * _COARSE
            / HOUR
            / log_uniform(0.15, 1.5, rng)
        )
        cycles = self.low_pass(np.sign(np.sin(2 * np.pi * phase)), 0.08)
        cycles *= working if rng.random() < 0.7 else 1
        return np.asarray(
            heating * self.vary(self.heating) * rng.uniform(0, 1.5)
            + cycles * self.vary(self.cycling) * (rng.random() < 0.7)
            + self.low_pass(visits, log_uniform(0.03, 1.5, rng))
        )

    def vary(self, usual: float) -> float:
        """One sensor's own value of a site-wide parameter, drawn from a log-normal."""
        return float(usual * np.exp(self.sensor_variation * self.rng.standard_normal()))

    def slow_gain(self) -> np.ndarray:
        return np.asarray(np.exp(self.gain_variation * self.low_pass(self.red_noise(80), 3)))

    def schedule(self) -> np.ndarray:
        """When a zone is in use: on most working days, at about the same hours."""
        days, rng = (self.hours // 24).astype(int), self.rng
        count = days.max() + 1
        used = (np.arange(count) % 7 < rng.choice([5, 5, 7])) ^ (rng.random(count) < 0.07)
        shifts = rng.standard_normal((2, count)) * log_uniform(0.05, 1.5, rng)
        start, end = shifts + np.array([[rng.uniform(5, 9)], [rng.uniform(16, 22)]])
        hours = self.hours % 24
        return np.asarray(used[days] & (hours > start[days]) & (hours < end[days]), np.float32)

    def pulses(self, per_day: float, shortest: float, longest: float) -> np.ndarray:
        """Rectangular events at random times, lasting from `shortest` to `longest` hours."""
        pulses, rng = np.zeros(len(self.hours), np.float32), self.rng
        for start in rng.integers(len(pulses), size=rng.poisson(per_day * self.slots / HOUR / 24)):
            length = int(log_uniform(shortest, longest, rng) * HOUR / _COARSE)
            pulses[start : start + length] += rng.laplace(0, 0.7)
        return pulses

    def red_noise(self, hours: float, interval: int = _COARSE) -> np.ndarray:
        """An Ornstein-Uhlenbeck (AR(1)) process of unit variance, with this time constant."""
        decay = np.exp(-interval / HOUR / hours)
        steps = self.rng.standard_normal(self.slots // interval, np.float32)
        steps[1:] *= np.sqrt(1 - decay**2)
        return np.asarray(lfilter([1], [1, -decay], steps), np.float32)

    def low_pass(self, values: np.ndarray, hours: float, interval: int = _COARSE) -> np.ndarray:
        """A first-order low-pass filter with this time constant."""
        decay = np.exp(-interval / HOUR / hours)
        return np.asarray(values[0] + lfilter([1 - decay], [1, -decay], values - values[0]), "f4")

    def upsample(self, coarse: np.ndarray) -> np.ndarray:
        places = np.arange(self.slots)
        return np.asarray(np.interp(places, places[::_COARSE], coarse), np.float32)

    def strength(self, probability: float, low: float, high: float) -> float:
        """An effect's strength: log-uniform with this probability, and otherwise zero."""
        return log_uniform(low, high, self.rng) * (self.rng.random() < probability)
