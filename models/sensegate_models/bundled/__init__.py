"""The weights that ship with the package. Each has a model card beside it."""

from pathlib import Path

FOLDER = Path(__file__).parent
