"""The `sensegate-edge enrol` command, which joins a cloud and adds its output to the config."""

from dataclasses import replace
from pathlib import Path

import click
import tomlkit

from sensegate_edge.cli.options import config_option
from sensegate_edge.cli.presets import choose_policy, privacy_option
from sensegate_edge.config import Config, load_config
from sensegate_edge.config.privacy_review import OutputReview, review
from sensegate_edge.outputs import OutputSettings
from sensegate_edge.outputs.cloud import CloudOutputSettings
from sensegate_edge.uplink.enrolment import change_address
from sensegate_edge.uplink.enrolment import enrol as join_cloud


@click.command()
@click.argument("token", envvar="SENSEGATE_TOKEN", required=False)
@config_option
@click.option("--name", help="What the cloud should call this gateway.")
@click.option("--address", metavar="HOST:PORT", help="Dial this, not the token's address.")
@click.option("--no-check", is_flag=True, help="Take a new address at which no cloud answers yet.")
@privacy_option
def enrol(
    token: str | None,
    config_path: Path,
    name: str | None,
    address: str | None,
    no_check: bool,
    privacy: str | None,
) -> None:
    """Join a cloud, with a TOKEN from `sensegate tokens create`.

    If the gateway's cloud has moved, give --address and no token.
    """
    config = load_config(config_path)
    if token is None:
        if address is None or name or privacy:
            raise click.UsageError("Give a TOKEN, or only --address if the cloud has moved.")
        change_address(config.state_dir, address, check=not no_check)
        click.echo(f"The gateway dials {address} from its next connection on.", err=True)
        return
    written = next((output for output in config.output if output.kind == "cloud"), None)
    cloud = written or CloudOutputSettings()
    nothing = _review(config, cloud).releases_nothing
    if privacy is None and (written is None or nothing):
        privacy = choose_policy(cloud.privacy, nothing)
    cloud = replace(cloud, privacy=privacy or cloud.privacy)
    outcome = _review(config, cloud)
    # Before the token is spent, so that a config which cannot be written costs nothing.
    if cloud != written:
        _write_policy(config_path, cloud.privacy)

    node = join_cloud(config.state_dir, token, name, address)
    click.echo(f"Enrolled as {node}. The cloud's policy is {cloud.privacy}.", err=True)
    if outcome.releases_nothing:
        click.echo(
            f"Warning: the cloud will get nothing. Fix privacy or [[place]] in {config_path}.",
            err=True,
        )
    else:
        click.echo(" ".join(outcome.learns), err=True)


def _review(config: Config, cloud: OutputSettings) -> OutputReview:
    return review(replace(config, output=(cloud,))).outputs[0]


def _write_policy(config_path: Path, privacy: str) -> None:
    """Set the cloud output's policy in the file, and keep the file's comments and order."""
    document = tomlkit.parse(config_path.read_text(encoding="utf-8-sig"))
    outputs = document.get("output", tomlkit.aot())
    if not isinstance(outputs, list):  # a single [output]
        single, outputs = document.pop("output"), tomlkit.aot()
        outputs.append(single)
    clouds = [output for output in outputs if output["type"].lower() == "cloud"]
    if clouds:
        clouds[0]["privacy"] = privacy
    else:
        outputs.append({"type": "cloud", "privacy": privacy})
    document.setdefault("output", outputs)
    config_path.write_text(tomlkit.dumps(document), encoding="utf-8")
