"""The kinds of alert, each with what it means and what a person should do about it."""

from typing import NamedTuple

INPUT_FAILING, OUTPUT_FAILING = "input_failing", "output_failing"
JOURNAL_FILLING, WRONG_CLOCK = "journal_filling", "wrong_clock"
# A gateway raises these about itself. They say nothing of a reading, so every policy lets them out.
GATEWAY_FAULTS = (INPUT_FAILING, OUTPUT_FAILING, JOURNAL_FILLING, WRONG_CLOCK)
# The cloud raises these about a gateway. The kind is also the alert's handle.
OFFLINE, SHARED_KEY = "offline", "shared_key"
ABOUT_GATEWAY = (*GATEWAY_FAULTS, OFFLINE, SHARED_KEY)


class Meaning(NamedTuple):
    """An alert in plain words. `what` is a clause that names no host, path, topic or device."""

    what: str
    advice: str


_SEE_STATUS = "On the gateway, run sensegate-edge status to see which one, and why."
# Both tables are in order of urgency.
BUILT_IN_RULES = {
    "smoke": Meaning("smoke is detected", "Follow the site's fire procedure now."),
    "leak": Meaning("a leak is detected", "Go and look, and shut off the water if need be."),
    "low_battery": Meaning("a battery is low", "Replace or charge the battery."),
}
# An `untrusted` alert whose attribute is `traffic_trust` is about a device, and not its sensors.
SUSPICIOUS_TRAFFIC = Meaning(
    "a device's network traffic is suspicious",
    "Disconnect the device and check it. If the traffic is intended, run sensegate-edge mark good.",
)
KINDS = {
    "rule": Meaning("a rule's condition is met", "Check the conditions there."),
    OFFLINE: Meaning(
        "the gateway is offline", "Check its power and network, and that the agent is running."
    ),
    SHARED_KEY: Meaning(
        "two gateways use the same key",
        "Stop the copy, or enrol it with a token of its own. If you know of no copy, revoke the "
        "node with sensegate nodes revoke.",
    ),
    INPUT_FAILING: Meaning("an input is failing", _SEE_STATUS),
    OUTPUT_FAILING: Meaning("an output is failing", _SEE_STATUS),
    JOURNAL_FILLING: Meaning(
        "the journal is filling up",
        "Readings will soon be lost. On the gateway, run sensegate-edge status, and fix the output "
        "that is behind or make room on the disk.",
    ),
    WRONG_CLOCK: Meaning(
        "the gateway's clock is wrong",
        "Readings may get wrong times. On the gateway, check NTP with timedatectl.",
    ),
    "untrusted": Meaning(
        "a sensor's readings are untrusted", "Check the sensor, and recalibrate or replace it."
    ),
    "silent": Meaning("a device has stopped reporting", "Check its battery, power and network."),
}
