"""Keeps the fuzzer's targets in working order."""

import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
_RUN_SEEDS = """
from scripts.fuzz import TARGETS, seeds
for name, target in TARGETS.items():
    for seed in seeds(name):
        target(seed)
        target(seed[: len(seed) // 2])
    print(name)
"""


def test_every_target_takes_its_seeds_whole_and_cut_short():
    command = [sys.executable, "-c", _RUN_SEEDS]
    done = subprocess.run(command, cwd=REPOSITORY, check=True, capture_output=True, text=True)
    assert done.stdout.split() == ["message", "table", "model", "meanings", "trust"]
