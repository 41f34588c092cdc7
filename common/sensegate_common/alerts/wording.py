"""Writes alerts as one message for a person: what, where, since when, and what to do.

An alert is given as its JSON object, parsed. Keys that a privacy policy hides are null or absent.
Its handle is an opaque id, which is the same when it is raised and when it is cleared.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

from sensegate_common.alerts.kinds import (
    ABOUT_GATEWAY,
    BUILT_IN_RULES,
    KINDS,
    SUSPICIOUS_TRAFFIC,
    Meaning,
)

AlertJson = Mapping[str, Any]

MAX_LISTED = 20  # alerts that one message describes; the rest are counted
_MAX_COUNTED_KINDS = 5
_MAX_NAME_CHARS, _MAX_REASON_CHARS, _MAX_TITLE_CHARS = 60, 200, 150
_WHERE = ("node", "building", "floor", "room", "zone", "device")
_URGENCY = ("smoke", "leak", *KINDS, "low_battery")


class Message(NamedTuple):
    """Plain text, with no markup."""

    title: str
    body: str
    is_alarm: bool = False  # it tells of an alert that is open


class Sender(NamedTuple):
    """Who writes the message.

    Attributes:
        name: Starts the title.
        zone: The time zone in which times are shown.
        list_command: The command that lists this sender's alerts.
    """

    name: str
    zone: tzinfo
    list_command: str


class _Entry(NamedTuple):
    """What a message has of one alert: its raising, its clearing, or both."""

    raised: AlertJson | None
    cleared: AlertJson | None

    @property
    def alert(self) -> AlertJson:
        return self.raised or self.cleared or {}


def compose_test_message(sender: Sender) -> Message:
    """The message of the `alerts test` commands."""
    body = "This is a test. Alerts will reach you in the same way. There is nothing to do."
    return Message(f"{_one_line(sender.name)}: test message", body)


def compose(
    alerts: Iterable[AlertJson], sender: Sender, fits: Callable[[Message], bool]
) -> Message:
    """One message for one or more alerts, the most urgent first. It lists as many as `fits`."""
    entries = sorted(_pair_up(alerts), key=_order)
    title, is_alarm = _title(entries, sender), entries[0].cleared is None
    for listed in range(min(len(entries), MAX_LISTED), 0, -1):
        parts = [_describe(entry, sender) for entry in entries[:listed]]
        if rest := entries[listed:]:
            parts.append(_count(rest, sender))
        if fits(message := Message(title, "\n\n".join(parts), is_alarm)):
            break
    return message


def _pair_up(alerts: Iterable[AlertJson]) -> list[_Entry]:
    entries: dict[tuple[str | None, str], _Entry] = {}
    for alert in alerts:
        key = alert.get("node"), alert["handle"]
        if alert["state"] == "raised":
            entries[key] = _Entry(alert, None)
        else:
            entries[key] = _Entry(entries[key].raised if key in entries else None, alert)
    return list(entries.values())


def _order(entry: _Entry) -> tuple[bool, int]:
    return entry.cleared is not None, urgency_rank(entry.alert)


def urgency_rank(alert: AlertJson) -> int:
    """A sort key that puts the most urgent alert first."""
    rule = alert.get("rule")
    name = rule if rule in BUILT_IN_RULES else alert["kind"]
    return _URGENCY.index(name) if name in _URGENCY else len(_URGENCY)


def meaning_of(alert: AlertJson) -> Meaning:
    """What an alert says, and what to do about it."""
    rule, kind = alert.get("rule"), alert["kind"]
    if rule in BUILT_IN_RULES:
        return BUILT_IN_RULES[rule]
    if kind == "untrusted" and alert.get("attribute") == "traffic_trust":
        return SUSPICIOUS_TRAFFIC
    if rule and kind == "rule":
        return KINDS[kind]._replace(what=f'alert "{_one_line(rule)}"')
    return KINDS.get(kind) or Meaning(f'alert "{_one_line(kind)}"', "Look it up by its handle.")


def _headline(entry: _Entry) -> str:
    what = meaning_of(entry.alert).what
    return f"Cleared: {what}" if entry.cleared else what[0].upper() + what[1:]


def _where(alert: AlertJson) -> str:
    named = ((part.replace("node", "gateway"), alert.get(part)) for part in _WHERE)
    return ", ".join(f"{part} {_one_line(name)}" for part, name in named if name)


def _title(entries: list[_Entry], sender: Sender) -> str:
    title = f"{_one_line(sender.name)}: {_headline(entries[0])}"
    where = _where(entries[0].alert)
    more = f", and {len(entries) - 1:,} more" if len(entries) > 1 else ""
    return _one_line(f"{title} ({where})" if where else title, _MAX_TITLE_CHARS) + more


def _describe(entry: _Entry, sender: Sender) -> str:
    alert, meaning = entry.alert, meaning_of(entry.alert)
    is_about_gateway = alert["kind"] in ABOUT_GATEWAY
    reasons = dict.fromkeys(one.get("reason") for one in entry if one)
    details = "; ".join(_one_line(one, _MAX_REASON_CHARS) for one in reasons if one)
    lookup = f"On the gateway, sensegate-edge alerts {_one_line(alert['handle'])} names the device."
    lines = {
        "Where": _where(alert) or ("the gateway" if is_about_gateway else "not disclosed"),
        "Reading": _one_line(" ".join(filter(None, map(alert.get, ("attribute", "channel"))))),
        "Details": details != meaning.what and details,
        "Since": _time(entry.raised, sender.zone),
        "Cleared": _time(entry.cleared, sender.zone),
        "What to do": not entry.cleared
        and meaning.advice + ("" if is_about_gateway or alert.get("device") else f" {lookup}"),
        "Handle": _one_line(alert["handle"]),
    }
    return "\n".join([_headline(entry), *(f"{key}: {text}" for key, text in lines.items() if text)])


def _count(entries: list[_Entry], sender: Sender) -> str:
    counts = Counter(map(_headline, entries))
    lines = [f"{count:,} × {what}" for what, count in list(counts.items())[:_MAX_COUNTED_KINDS]]
    return "\n".join([f"And {len(entries):,} more. To see all: {sender.list_command}", *lines])


def _time(alert: AlertJson | None, zone: tzinfo) -> str | None:
    if not (alert and alert.get("time")):
        return None
    if alert.get("time_end"):  # the policy shows only the time bucket
        return f"between {_local(alert['time'], zone)} and {_local(alert['time_end'], zone)}"
    return _local(alert["time"], zone)


def _local(time: str, zone: tzinfo) -> str:
    try:
        return f"{datetime.fromisoformat(time).astimezone(zone):%Y-%m-%d %H:%M %Z}"
    except OverflowError:  # within a day of the calendar's ends
        return time


def _one_line(text: str, max_chars: int = _MAX_NAME_CHARS) -> str:
    """Shorten users' text, and blank what could start a new line or header, or reverse the text."""
    shown = "".join(char if char.isprintable() else " " for char in text[:max_chars])
    return shown + "…" * (len(text) > max_chars)
