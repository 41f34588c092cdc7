"""Fleets on one machine."""
