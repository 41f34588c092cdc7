"""The cloud's database."""
