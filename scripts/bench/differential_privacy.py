"""Measures what differential privacy costs in accuracy, on KETI through the real agent.

Usage: python scripts/bench/differential_privacy.py DATA_FOLDER
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

EPSILONS = (1, 4, 8)
OUTPUT = """
[[output]]
type = "file"
path = "{name}.jsonl"
privacy = "2134"
"""


def main(data: Path) -> None:
    columns = ["timestamp", "room", "floor", "co2"]
    table = pd.read_csv(data / "buildings/keti-sdh-1min.csv.gz", usecols=columns)
    hours = pd.to_datetime(table.timestamp, utc=True).dt.floor("h").rename("time")
    rooms = table.groupby(["floor", hours, "room"]).co2.mean().dropna().groupby(["floor", "time"])
    exact = rooms.mean()[rooms.size() >= 5]
    config = OUTPUT.format(name="none") + "".join(
        OUTPUT.format(name=epsilon) + f"noise = {{epsilon = {epsilon}, budget = 10000}}\n"
        for epsilon in EPSILONS
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table.to_csv(folder / "keti.csv", index=False)
        (folder / "sensegate.toml").write_text(config)
        command = [sys.executable, "-m", "sensegate_edge", "replay", "keti.csv"]
        subprocess.run(command, cwd=folder, check=True)
        for epsilon in ("none", *EPSILONS):
            released = pd.read_json(folder / f"{epsilon}.jsonl", lines=True)
            released["time"] = pd.to_datetime(released.time, utc=True)
            errors = (released.set_index(["floor", "time"]).value - exact).abs().dropna()
            print(
                f"epsilon {epsilon}: {len(errors)} of {len(exact)} floor-hours, "
                f"mean error {errors.mean():.1f} ppm"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
