"""Federated rounds, over any transport."""
