"""Train the node selector's DQN on synthetic fleets, and compare it with each fixed rule."""

from pathlib import Path

import click

from sensegate_cloud.selection.dqn import BUNDLED_WEIGHTS, DqnSelector
from sensegate_cloud.selection.learning import learn, mean_return, save_weights
from sensegate_cloud.selection.rules import RULES

UNSEEN_FLEETS = range(10_000, 10_100)


def rule_return(rule: int) -> float:
    return mean_return(lambda _: rule, UNSEEN_FLEETS)


@click.command(help=__doc__)
@click.option("--steps", default=40_000, show_default=True, help="Rounds to practise.")
@click.option("--seed", default=0, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default=BUNDLED_WEIGHTS)
def main(steps: int, seed: int, out: Path) -> None:
    save_weights(learn(steps, seed), out)
    click.echo(f"{'dqn':24}{mean_return(DqnSelector(out).act, UNSEEN_FLEETS):6.2f}")
    for rule, name in enumerate(RULES):
        click.echo(f"{name:24}{rule_return(rule):6.2f}")


if __name__ == "__main__":
    main()
