"""`sensegate-edge alerts`: lists, acknowledges, silences and closes alerts.

An output's privacy policy may hide the device, so that its recipient sees only the alert's handle,
an opaque id. Given a handle, `list` shows the device. For a distrusted stream it shows the
latest evidence, or with a handle all that is kept.
"""

import asyncio
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
import orjson

from sensegate_common.alerts.silences import parse_silence
from sensegate_common.commands import format_count
from sensegate_common.errors import UserError
from sensegate_edge.cli.options import config_option, json_option
from sensegate_edge.config import load_config
from sensegate_edge.core.readings import Place
from sensegate_edge.outputs.notify import NotifyOutputSettings
from sensegate_edge.pipeline.score.evidence import describe_finding
from sensegate_edge.runtime import control


class _ListByDefault(click.Group):
    """Takes `alerts` and `alerts HANDLE` for `alerts list`. No handle spells a command's name."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        is_named = args and (args[0] in self.commands or args[0] in context.help_option_names)
        is_completing = context.resilient_parsing and not args
        return super().parse_args(context, args if is_named or is_completing else ["list", *args])


@click.group(cls=_ListByDefault)
def alerts() -> None:
    """List, acknowledge, silence and close alerts. With no command, it lists them."""


@alerts.command("list")
@click.argument("handle", required=False)
@config_option
@click.option(
    "--last", type=click.IntRange(0), default=100, show_default=True, help="How many changes."
)
@json_option
def list_alerts(handle: str | None, config_path: Path, last: int, as_json: bool) -> None:
    """List open and recent alerts, or show the device and evidence for a HANDLE (or its start)."""
    rows = control.call(load_config(config_path), "alerts", handle=handle, last=last)
    if as_json:
        click.echo(orjson.dumps(rows))
        return
    if not rows:
        click.echo("There are no alerts.", err=True)
    for row in rows:
        ended = f"{'closed' if row['closed'] else 'cleared'} {row['cleared']}"
        when = f"open since {row['raised']}" if row["open"] else ended
        when += f", acknowledged {row['acknowledged']}" if row["acknowledged"] else ""
        when += f", silenced until {row['silenced_until']}" if row["silenced_until"] else ""
        parts = (*Place._fields, "attribute", "channel")
        about = "".join(f", {part} {row[part]!r}" for part in parts if row[part])
        click.echo(
            f"{row['handle']} {row['rule'] or row['kind']}, {when}: {row['device']!r}{about}"
        )
        click.echo(f"    {row['reason']}")
        for finding in row["evidence"] if handle else row["evidence"][-1:]:
            click.echo(f"    {describe_finding(finding)}")


def _with_handles(command: Callable[..., None]) -> Callable[..., None]:
    """Decorator that adds `--config`, and `HANDLE...` or `--all`, which leaves `handles` empty."""

    @click.argument("handles", nargs=-1, metavar="[HANDLE]...")
    @click.option("--all", "every", is_flag=True, help="Every alert, in place of handles.")
    @config_option
    @wraps(command)
    def wrapper(handles: tuple[str, ...], every: bool, **options: Any) -> None:
        if bool(handles) == every:
            raise click.UsageError("Give some handles from `sensegate-edge alerts`, or else --all.")
        command(handles=handles, **options)

    return wrapper


@alerts.command()
@_with_handles
def ack(handles: tuple[str, ...], config_path: Path) -> None:
    """Acknowledge open alerts, to show that you are dealing with them. They stay open."""
    count = control.call(load_config(config_path), "acknowledge", handles=handles)
    click.echo(f"Acknowledged {format_count(count, 'alert')}.", err=True)


@alerts.command()
@_with_handles
def close(handles: tuple[str, ...], config_path: Path) -> None:
    """Close open alerts. One is raised again only if its cause ends and comes back."""
    count = control.call(load_config(config_path), "close", handles=handles)
    click.echo(f"Closed {format_count(count, 'alert')}.", err=True)


@alerts.command()
@_with_handles
@click.option(
    "--for", "seconds", type=parse_silence, required=True, metavar="DURATION", help="Such as 2h."
)
def silence(handles: tuple[str, ...], config_path: Path, seconds: float) -> None:
    """Send the outputs no new alerts like these for a time. Those open at its end go then."""
    count = control.call(load_config(config_path), "silence", handles=handles, seconds=seconds)
    click.echo(f"Began {format_count(count, 'silence')}.", err=True)


@alerts.command()
@_with_handles
def unsilence(handles: tuple[str, ...], config_path: Path) -> None:
    """End silences now."""
    count = control.call(load_config(config_path), "silence", handles=handles, seconds=0)
    click.echo(f"Ended {format_count(count, 'silence')}.", err=True)


@alerts.command("test")
@config_option
def send_test(config_path: Path) -> None:
    """Send a test message through each output of type notify."""
    config, problems = load_config(config_path), []
    if not (outputs := [one for one in config.output if isinstance(one, NotifyOutputSettings)]):
        raise UserError(f'{config_path} has no [[output]] with type = "notify". Add one.')
    for output in outputs:
        name = output.name or output.destination
        try:
            asyncio.run(output.notifier(config.zone).send_test())
        except OSError as error:
            problems.append(f"{name}: {str(error) or type(error).__name__}")
        else:
            click.echo(f"{name} has taken the test message.", err=True)
    if problems:
        raise UserError("\n".join(problems))
