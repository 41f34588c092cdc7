from pathlib import Path

import click

from sensegate_edge.cli.options import config_option
from sensegate_edge.config import load_config
from sensegate_edge.pipeline.release.advice import review
from sensegate_models.errors import UserError


@click.command()
@config_option
def check(config_path: Path) -> None:
    """Validate the configuration, and say what each recipient can learn."""
    config = load_config(config_path)
    found, faults = review(config), []
    for output in found.outputs:
        destination = output.settings.destination
        _section(f"Output to {destination}, privacy {output.settings.privacy}", output.learns)
        if output.releases_nothing:
            faults.append(
                f"The output to {destination} can release nothing. {output.releases_nothing}"
            )
    for task in config.task:
        _section(f"Task {task.name}", getattr(task, "sends", []))
    for warning in found.warnings:
        click.echo(f"Warning: {warning}")
    if faults:
        raise UserError("\n".join(faults))
    click.echo(f"{config_path} is valid.")


def _section(title: str, sentences: list[str]) -> None:
    click.echo("\n  ".join([f"{title}:", *sentences]))
