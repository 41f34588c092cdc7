"""Interpret, score and release."""
