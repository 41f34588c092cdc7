"""`sensegate-edge status`: shows the agent's counts, failures and alerts."""

import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import click
import orjson

from sensegate_common.alerts.wording import urgency_rank
from sensegate_edge.cli.options import config_option, json_option
from sensegate_edge.config import Config, load_config
from sensegate_edge.core.text import printable
from sensegate_edge.runtime.control import NotRunningError, call_running
from sensegate_edge.store.flow_counts import FlowCounts
from sensegate_edge.store.report import read_status, read_training
from sensegate_models.privacy.levels import Policy

_MAX_LISTED = 10
_OUTPUT = "output {name} ({destination}, privacy {privacy}): {released:,} values released"
_OUTCOMES = (
    "  Of {readings:,} readings: {delivered:,} delivered, {waiting:,} waiting, "
    "{withheld:,} withheld, {late:,} late, {dropped:,} dropped, {set_aside:,} set aside"
)
_SKIPPED = (
    "  {skipped:,} messages were not stored: {excluded:,} excluded, {command:,} commands, {log:,} "
    "logs, {bridge:,} about bridges, {description:,} descriptions, {availability:,} of availability"
)
_BACKLOG = "  {backlog:,} messages are waiting. Readings are counted once this version has run."


@click.command()
@config_option
@json_option
def status(config_path: Path, as_json: bool) -> None:
    """Show the flow, each output's backlog, what policy withholds, and distrusted sensors."""
    config = load_config(config_path)
    report = read_status(config.state_dir)
    statuses = read_training(config.state_dir) if config.has_cloud else {}
    report["training"] = {t.name: statuses[t.name] for t in config.task if t.name in statuses}
    journal, cap = report["journal"], config.journal
    fit = cap.max_megabytes * 1e6 / (journal["bytes_an_hour"] or 1)
    journal["hours_that_fit"] = journal["bytes_an_hour"] and round(min(fit, cap.max_days * 24), 1)
    try:
        report |= {"running": True, **call_running(config, "status")}
    except NotRunningError:
        report["running"] = False
    if any(task.name == "traffic-trust" for task in config.task):
        warning = FlowCounts(**report["flows"]).warning(time.time() if report["running"] else None)
        if warning:
            report.setdefault("warnings", []).append(f"task traffic-trust: {warning}")
    click.echo(orjson.dumps(report) if as_json else "\n".join(_in_words(report, config)))


def _in_words(report: dict[str, Any], config: Config) -> Iterator[str]:
    if report["running"]:
        last = report["last_message"] or "none since it started"
        yield f"Running: {report['messages_a_minute']:,g} messages a minute. Last message: {last}"
    else:
        yield "Not running."
    yield "{messages:,} messages, {readings:,} readings, {rejected:,} set aside".format(**report)
    if report["skipped"]:
        yield _SKIPPED.format(skipped=report["skipped"], **report["skipped_by_kind"])
    yield from (f"Failing: {trouble}" for trouble in report.get("troubles", ()))

    yield from (f"Warning: {warning}" for warning in report.get("warnings", ()))
    for name, since in report["inputs_behind"].items() if report["running"] else ():
        yield f"Input {name} is behind since {since}. Buckets wait up to a day for its backlog."
    yield from _clocks_in_words(report["device_clocks"])
    if report["running"] and report["doubtful_fields"]["count"]:
        yield from _doubts_in_words(**report["doubtful_fields"])
    journal = report["journal"]
    yield f"\njournal: {journal['bytes'] / 1e6:,.1f} of {config.journal.max_megabytes:,g} MB"
    if journal["hours_that_fit"] is not None:
        yield f"  At this rate it holds an outage of {journal['hours_that_fit']:,g} hours."
    if journal["salvages"]:
        yield f"  It has been damaged and repaired {journal['salvages']} times. Check the disk."

    for output in report["outputs"]:
        yield _OUTPUT.format(**output)
        yield (_BACKLOG if output["readings"] is None else _OUTCOMES).format(**output)
        if hidden := _describe_hidden(Policy.parse(output["privacy"]).in_effect()):
            yield f"  Its policy withholds {', '.join(hidden)}."
        if output.get("tightened"):
            yield f"  The recipient has asked for at most {output['tightened']}."
        if output["releases_nothing"]:
            yield f"  It releases nothing. {output.get('starved') or 'See: sensegate-edge check'}"
    if any(report["cloud_restore"].values()):
        yield (
            "The cloud was restored from a backup. Of the releases that it lacked, {resent:,} were "
            "sent again, {withheld:,} were withheld, and {lost:,} were no longer in the journal."
        ).format(**report["cloud_restore"])
    if report["flows"]["connections"]:
        yield "flows: {connections:,} read, {local:,} from local devices".format(**report["flows"])
    yield from (f"task {task}: model {version}" for task, version in report["models"].items())
    yield from (f"task {task}: {status}" for task, status in report["training"].items())

    if alerts := report.get("alerts"):
        yield f"\nOpen alerts: {len(alerts):,}. See: sensegate-edge alerts"
        for alert in sorted(alerts, key=urgency_rank)[:_MAX_LISTED]:
            subject = f"{alert['device']!r} {alert['attribute'] or ''}".rstrip()
            yield f"  {subject}: {alert['reason']}"


def _doubts_in_words(count: int, first: list[dict[str, Any]]) -> Iterator[str]:
    yield f"Fields whose unit is in doubt, and that join no aggregate or alert rule: {count:,}"
    yield "  Check each line, and put it in the config's field list. See: sensegate-edge fields"
    for row in first:
        yield printable(f"  {row['config']},  # {row['why'].rpartition('; ')[2]}")


def _clocks_in_words(offsets: dict[str, int]) -> Iterator[str]:
    for device, seconds in sorted(offsets.items())[:_MAX_LISTED]:
        side = "ahead" if seconds > 0 else "behind"
        off_by = timedelta(seconds=abs(seconds))
        yield f"The clock of {device!r} is {off_by} {side}, which is allowed for."
    if len(offsets) > _MAX_LISTED:
        yield f"{len(offsets) - _MAX_LISTED:,} more devices' clocks are off. See: status --json"


def _describe_hidden(policy: Policy) -> list[str]:
    """What a policy hides, as phrases for a sentence."""
    parts = (
        (("all places", "floors and rooms", "rooms", "zones"), policy.spatial),
        (("device names",) * 3 + ("some device names",), policy.identity),
        (("all times", "days", "hours", "minutes"), policy.temporal),
        (("values", "exact values", "exact values", "decimals"), policy.activity),
    )
    hidden = [names[level] for names, level in parts if level < len(names)]
    return hidden and [*hidden, "and private fields that it does not allow"]
