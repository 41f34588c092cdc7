"""The sensegate-edge command."""
