"""The agent that runs on a gateway."""

__version__ = "0.1.0"
