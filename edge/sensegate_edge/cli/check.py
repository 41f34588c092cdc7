"""`sensegate-edge check`: validates the config, and looks for faults on the gateway."""

import asyncio
from pathlib import Path

import click

from sensegate_common.errors import UserError
from sensegate_edge.cli.options import config_option
from sensegate_edge.config import load_config
from sensegate_edge.config.privacy_review import review
from sensegate_edge.runtime.check_result import CheckResult
from sensegate_edge.runtime.diagnostics import check_machine, check_peers
from sensegate_edge.runtime.place_review import review_places
from sensegate_edge.store.report import read_training


@click.command()
@config_option
@click.option("--offline", is_flag=True, help="Contact no broker, device, server or cloud.")
def check(config_path: Path, offline: bool) -> None:
    """Check the config, broker, clock, disk and certificate. Say what each recipient learns."""
    config = load_config(config_path)
    found, faults = review(config), []
    for output in found.outputs:
        destination = output.settings.destination
        _print_section(f"Output to {destination}, privacy {output.settings.privacy}", output.learns)
        if output.releases_nothing:
            faults.append(
                f"The output to {destination} can release nothing. {output.releases_nothing}"
            )
    statuses = read_training(config.state_dir)
    for task in config.tasks:
        if not config.has_cloud:
            lines = ["There is no cloud output, so it sends nothing for training."]
        elif (status := statuses.get(task.name, "")).startswith(f"{task.updates} updates;"):
            lines = [task.sends, f"Now: {status}."]
        else:
            lines = [task.sends]
        _print_section(f"Task {task.name}", lines)
    results = [
        CheckResult("warning", warning) for warning in (*found.warnings, *review_places(config))
    ]
    results += [*check_machine(config), *(() if offline else asyncio.run(check_peers(config)))]
    for level, text in results:
        if level == "fault":
            faults.append(text)
        else:
            click.echo(f"Warning: {text}" if level == "warning" else text)
    if faults:
        raise UserError("\n".join(faults))
    click.echo(f"{config_path} is valid.")


def _print_section(title: str, sentences: list[str]) -> None:
    click.echo("\n  ".join([f"{title}:", *sentences]))
