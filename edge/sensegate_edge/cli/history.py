"""`sensegate-edge history`: prints or plots a device's readings with their verdicts."""

from difflib import get_close_matches
from math import inf
from operator import itemgetter
from pathlib import Path

import click

from sensegate_common.errors import UserError
from sensegate_edge.cli.options import config_option, parse_time_or_age
from sensegate_edge.cli.tables import print_rows, with_format
from sensegate_edge.config import Config, load_config
from sensegate_edge.core.text import printable
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.pipeline.score.evidence import describe_finding
from sensegate_edge.runtime.visits import read_evidence
from sensegate_edge.store.history import MAX_POINTS, HistoryPoint, StreamKey, read_history
from sensegate_edge.store.report import read_heard

_COLUMNS = (
    "time",
    "device",
    "attribute",
    "channel",
    "path",
    "value",
    "unit",
    *HistoryPoint._fields[2:],
)


@click.command()
@config_option
@click.option("--device", required=True, help="The device's name.")
@click.option("--attribute", help="Only this attribute, such as co2.")
@click.option("--channel", help="Only this channel.")
@click.option(
    "--from", "--since", "start", metavar="TIME", help="From this time, or this long ago, as in 7d."
)
@click.option("--to", "--until", "end", metavar="TIME", help="Before this time.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw it in this .png, .svg or .pdf file, instead of printing a table.",
)
@with_format
def history(
    config_path: Path,
    device: str,
    attribute: str | None,
    channel: str | None,
    start: str | None,
    end: str | None,
    plot: Path | None,
    style: str,
) -> None:
    """Print or plot a device's readings, with their verdicts and the evidence for distrust.

    \b
    Example:
      sensegate-edge history --device lab-7 --attribute co2 --from 7d --plot co2.png
    """
    config = load_config(config_path)
    since = parse_time_or_age("--from", start, config.zone) if start else -inf
    until = parse_time_or_age("--to", end, config.zone) if end else inf
    if until <= since:
        raise UserError("The span ends before it starts. Check --from and --to.")
    attribute = attribute and attribute.casefold()
    found = read_history(config.state_dir, device, attribute, since, until)
    streams = {key: one for key, one in found.streams.items() if channel in (None, key.channel)}
    if not streams:
        _raise_if_unknown(config, device, attribute)
        click.echo(f"The journal has no such readings of {device!r} in that span.", err=True)
    if found.is_cut_short:
        click.echo(f"These are the newest {MAX_POINTS:,} readings. Use --to for more.", err=True)
    evidence = read_evidence(config).get(device, {})
    findings = {
        key: [one for one in kept if since <= one.time <= until]
        for key in streams
        for quantity, kept in evidence.items()
        if quantity == key[:3]
    }
    if plot and streams:
        from sensegate_edge.cli.history_plot import draw  # matplotlib is optional

        draw(plot, device, streams, findings, config.zone)
        click.echo(f"Wrote {plot}.", err=True)
    if not plot or style != "table":
        print_rows(_rows(device, streams), _COLUMNS, style)
    for key, kept in findings.items():
        for finding in kept:
            line = f"Evidence on {key.label}: {describe_finding(finding.as_row(key.unit))}"
            click.echo(printable(line), err=style != "table")


def _rows(device: str, streams: dict[StreamKey, list[HistoryPoint]]) -> list[dict[str, object]]:
    """A row for each reading, in order of time."""
    readings = [(one.time, key, one) for key, points in streams.items() for one in points]
    return [
        {"device": device, **key._asdict(), **point._asdict(), "time": format_time(time)}
        for time, key, point in sorted(readings, key=itemgetter(0))
    ]


def _raise_if_unknown(config: Config, device: str, attribute: str | None) -> None:
    heard = read_heard(config.state_dir)
    if device not in heard:
        folded = {name.casefold(): name for name in heard}
        close = get_close_matches(device.casefold(), folded, 1)
        fix = f"Did you mean {folded[close[0]]!r}?" if close else "See: sensegate-edge fields"
        raise UserError(f"The journal has no such readings of {device!r}. {fix}")
    if attribute and attribute not in heard[device]:
        raise UserError(
            f"{device!r} has no {attribute}. It has: {', '.join(sorted(heard[device]))}."
        )
