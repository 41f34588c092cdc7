"""Train the bundled node selector on synthetic fleets."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import click

from sensegate_cloud.lab.simulation.selector_training import train_selector
from sensegate_cloud.selection.dqn import BUNDLED_WEIGHTS


@click.command(help=__doc__)
@click.option("--episodes", default=240, show_default=True, help="Simulated runs to train on.")
@click.option("--seed", default=0, show_default=True)
@click.option("--jobs", default=1, show_default=True, help="Processes that play episodes.")
@click.option("--out", type=click.Path(path_type=Path), default=BUNDLED_WEIGHTS)
def main(episodes: int, seed: int, jobs: int, out: Path) -> None:
    with ProcessPoolExecutor(jobs, get_context("spawn")) as executor:
        train_selector(out, episodes, seed, executor)


if __name__ == "__main__":
    main()
