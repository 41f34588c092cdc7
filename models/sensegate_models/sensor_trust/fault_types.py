"""The types of sensor fault that the detector reports, and the reason that users see for each."""

from enum import IntEnum, auto


class Fault(IntEnum):
    """A type of sensor fault. Those in `NETWORK_CLASSES` also index the network's output."""

    NONE = -1
    # The recurrent network's classes, in the order of its outputs.
    STUCK = auto()  # the value does not change
    SPIKES = auto()  # single readings jump away and back
    NOISE = auto()  # the readings are far rougher than usual
    DRIFT = auto()  # the level moves away from that of correlated sensors
    REPLAY = auto()  # the readings are a copy of earlier ones
    # Reported in place of DRIFT when there is no correlated sensor to compare with.
    UNUSUAL_LEVEL = auto()


NETWORK_CLASSES = (Fault.STUCK, Fault.SPIKES, Fault.NOISE, Fault.DRIFT, Fault.REPLAY)

REASONS = {
    Fault.STUCK: "stuck",
    Fault.SPIKES: "spiking",
    Fault.NOISE: "noisy",
    Fault.DRIFT: "drifting from its neighbours",
    Fault.REPLAY: "repeating its past",
    Fault.UNUSUAL_LEVEL: "out of its usual range",
}
