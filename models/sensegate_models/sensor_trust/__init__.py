"""Sensor trust: decides whether each two-hour window of a sensor's readings is faulty.

The method extends "IoT Data Trust Evaluation via Machine Learning". A gateway has no labels, so it
takes its own history as the normal class, and the same history with synthetic faults as the other.

A *stream* is one quantity of one device, such as a thermometer's temperature. Its *neighbours* are
the streams of that quantity that correlate best with it, and its *sibling* is another channel of
the same device. `detector.Detector` is the entry point. For each window it runs these modules:

    window_stats       summarises each stream's readings
    fault_rules        finds faults that are certain without a network
    window_features    compares the window with the stream's past, neighbours and sibling
    context_features   adds what happened in earlier windows
    noise_features     measures how the steps change direction, for the noise network
    anomaly_scores     runs the networks, and `thresholds` says what score is a fault
    fault_injection    makes training examples, on which `site_model` trains
    profiles           refits each stream's profile: its usual statistics, levels and neighbours

`explanations` says what a faulty window showed and what was expected.
`paper_features` and `paper_faults` are the paper's own features and faults, as it gives them.
"""

from sensegate_models.sensor_trust.networks import bundled_network

__all__ = ["bundled_network"]
