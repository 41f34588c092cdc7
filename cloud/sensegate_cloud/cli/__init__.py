"""The sensegate command."""
