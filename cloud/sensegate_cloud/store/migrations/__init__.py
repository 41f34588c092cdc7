"""Alembic runs `env`, which applies the files in `versions`."""
