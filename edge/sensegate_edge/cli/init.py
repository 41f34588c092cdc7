"""`sensegate-edge init`: writes a first config from what it hears on a broker."""

import asyncio
import json
import os
import time
from contextlib import suppress
from pathlib import Path

import click

from sensegate_common.errors import UserError
from sensegate_common.mqtt.client import connect
from sensegate_edge.cli.broker_survey import DISCOVERY_FILTERS, survey
from sensegate_edge.cli.place_suggestion import suggest_patterns
from sensegate_edge.cli.presets import ask, choose_policy, privacy_option
from sensegate_edge.config.places_file import write_places
from sensegate_edge.core.readings import Message
from sensegate_edge.inputs.mqtt import MqttInputSettings

LOCAL_BROKER = "mqtt://127.0.0.1:1883"
_OWN_TOPICS = ("clean", "sensegate")
_MAX_MESSAGES = 20_000
_MAX_DEVICES_SHOWN = 30

_CONFIG = """\
# SenseGate's agent. `sensegate-edge check` says what is wrong, and what each output reveals.
state_dir = "state"    # the journal and this gateway's key
timezone = {timezone}
places_file = {places_file}    # policies that group rooms leave out devices with no room

[[input]]
type = "mqtt"
url = {url}
topics = {topics}
{login}
# Readings for this site's own programs.
[[output]]
type = "mqtt"
url = {url}
topic = "clean/{{device}}"
format = "json"
privacy = "4444"    # Spatial, Identity, Temporal, Activity: 4 is everything, 0 is nothing
{login}{cloud}{places}"""
_CLOUD = """
# Takes effect after `sensegate-edge enrol`.
[[output]]
type = "cloud"
privacy = "{privacy}"
"""
_PATTERN = """
# These topics seem to name rooms. If they do, remove the "#" before the next two lines.
# [[place]]
# topic = {topic}
"""


@click.command()
@click.option(
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default="sensegate.toml",
    show_default=True,
    help="The file to write.",
)
@click.option("--url", help="The MQTT broker, such as mqtt://127.0.0.1:1883.  [default: ask]")
@click.option("--topic", "topics", multiple=True, help="A topic filter.  [default: those heard]")
@click.option("--username")
@click.option("--password", envvar="SENSEGATE_MQTT_PASSWORD", show_envvar=True)
@click.option("--seconds", type=click.FloatRange(0), default=5, help="How long to listen.")
@privacy_option
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def init(
    config_path: Path,
    url: str | None,
    topics: tuple[str, ...],
    username: str | None,
    password: str | None,
    seconds: float,
    privacy: str | None,
    force: bool,
) -> None:
    """Listen to a broker for a moment, show what is understood, and write a config."""
    if config_path.exists() and not force:
        raise UserError(f"{config_path} exists. Give another --config, or --force to replace it.")
    if url is None and os.isatty(0):
        url = ask("MQTT broker", LOCAL_BROKER, str)
    try:
        broker = MqttInputSettings(
            url=url or LOCAL_BROKER, topics=topics or ("#",), username=username, password=password
        )
    except ValueError as error:
        raise UserError(str(error)) from None
    # A broker that nobody named is written into the file, but not contacted.
    messages = asyncio.run(_listen(broker, seconds)) if url and seconds else []
    understood, filters, measured_topics = survey(messages, topics)
    _show_understood(understood)
    patterns = list(suggest_patterns(measured_topics))
    places_file = config_path.with_name("places.csv")
    privacy = privacy or choose_policy(
        "2134", "No device has a room yet, and a home with under 5 rooms never has enough."
    )

    login = {"username": username, "password": password}
    text = _CONFIG.format(
        timezone=_toml(_local_zone()),
        url=_toml(broker.url),
        topics=_toml(filters or ["sensors/#"]),
        login="".join(f"{key} = {_toml(value)}\n" for key, value in login.items() if value),
        cloud=_CLOUD.format(privacy=privacy) if privacy else "",
        places_file=_toml(places_file.name),
        places="".join(_PATTERN.format(topic=_toml(one)) for one in patterns),
    )
    config_path.touch()
    config_path.chmod(0o600)  # it may come to hold passwords
    config_path.write_text(text, encoding="utf-8")
    if not places_file.exists():  # or else it has someone's work in it
        write_places(places_file, sorted(name for name in understood if understood[name]))
        click.echo(f"Wrote {places_file}. Fill in where each device is.", err=True)
    for pattern in patterns:
        click.echo(f"The topics {pattern} seem to name rooms. The config offers that.", err=True)
    click.echo(f"Wrote {config_path}. Next: sensegate-edge run --config {config_path}", err=True)


async def _listen(broker: MqttInputSettings, seconds: float) -> list[Message]:
    click.echo(f"Listening to {broker.public_url} for {seconds:g} s...", err=True)
    try:
        client = await connect(broker, f"sensegate-init-{os.getpid()}")
    except OSError as error:
        raise UserError(
            f"No answer from {broker.public_url}: {error}. Check the address and the login, "
            "or write the config without listening: --seconds 0"
        ) from None
    heard: list[Message] = []
    with suppress(OSError):  # the time is up, or the broker has closed the connection
        async with asyncio.timeout(seconds):
            await client.subscribe([*DISCOVERY_FILTERS, *broker.topics], qos=0)
            async for message in client.messages():
                if message.payload and message.topic.partition("/")[0] not in _OWN_TOPICS:
                    heard.append(Message(message.topic, message.payload, time.time()))
                if len(heard) == _MAX_MESSAGES:
                    break
    await client.close()
    if not heard:
        click.echo("Nothing was heard. Slow sensors need more --seconds.", err=True)
    return heard


def _show_understood(understood: dict[str, dict[str, str]]) -> None:
    """Print each device with the readings that were recognised."""
    shown = sorted(understood, key=lambda name: (not understood[name], name))[:_MAX_DEVICES_SHOWN]
    for device in shown:
        readings = ", ".join(understood[device].values())
        click.echo(f"{_toml(device)}: {readings or 'nothing recognised'}")
    if len(understood) > len(shown):
        click.echo(f"and {len(understood) - len(shown)} more devices")


def _local_zone() -> str:
    return str(Path("/etc/localtime").resolve()).partition("zoneinfo/")[2] or "UTC"


def _toml(value: object) -> str:
    """JSON's strings and lists are TOML's too, except that TOML forbids a bare DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
