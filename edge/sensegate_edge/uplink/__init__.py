"""The gateway's connection to its cloud."""
