"""Invents labelled fields, and fits the attribute model to them."""
