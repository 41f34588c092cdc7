"""Simulated benign devices, on whose flow records the bundled traffic network is trained."""
