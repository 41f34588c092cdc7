"""Prints what the gateways and the cloud made of each thing that went wrong in the building."""

from datetime import datetime
from itertools import pairwise
from typing import Any

import click

from sensegate_cloud.lab.demo import building
from sensegate_cloud.lab.demo.summary import LOCAL_ALERTS_FILE, DemoRun, print_heading
from sensegate_cloud.lab.fleets.fleet import Fleet
from sensegate_cloud.lab.simulated_building import HOUR
from sensegate_cloud.text_tables import print_table
from sensegate_edge.core.timestamps import format_time

Row = dict[str, Any]


def print_building_events(fleet: Fleet, run: DemoRun) -> None:
    """Print a section each for the thermometers, the meter, the leak and the camera."""
    readings = list(run.readings())
    alerts = [one for one in run.on_site(LOCAL_ALERTS_FILE) if one["state"] == "raised"]
    _print_thermometers([one for one in readings if one["attribute"] == "temperature"])
    _print_meter(fleet, [one for one in readings if one["attribute"] == "energy"])
    _print_leak(fleet, [one for one in alerts if one.get("rule") == "leak"])
    _print_camera([one for one in alerts if one["attribute"] == "traffic_trust"])


def _print_thermometers(readings: list[Row]) -> None:
    """Compare the verdicts with the known faults: each one's delay, and the false alarms."""
    starts = {fault.room: format_time(fault.start) for fault in building.FAULTS}
    first_alarm: dict[str, Row] = {}
    sound = []
    for reading in readings:
        if reading["time"] < starts.get(reading["room"], "never"):
            sound.append(reading)
        elif reading["verdict"] == "untrusted":
            first_alarm.setdefault(reading["room"], reading)
    print_heading(f"Faulty thermometers: {len(first_alarm)} of {len(starts)} were caught")
    rows = []
    for fault in building.FAULTS:
        row = {"room": fault.room, "fault": fault.kind, "caught": "never"}
        if alarm := first_alarm.get(fault.room):
            hours = _seconds_after(fault.start, alarm) / HOUR
            row["caught"] = f"after {hours:.0f} h" if hours else "at once"
            row["reason_given"] = alarm["reason"]
        rows.append(row)
    print_table(rows, ("room", "fault", "caught", "reason_given"))
    false_alarms = sum(reading["verdict"] == "untrusted" for reading in sound)
    click.echo(f"False alarms: {false_alarms:,} of {len(sound):,} sound temperatures.")


def _print_meter(fleet: Fleet, readings: list[Row]) -> None:
    """Compare the cloud's figure for the hour of the glitch with what the loads used."""
    hour, floor = building.GLITCH_TIME // HOUR * HOUR, building.KITCHEN.floor
    around = [
        one
        for one in readings
        if one["room"] == building.GLITCH_ROOM
        and abs(_seconds_after(building.GLITCH_TIME, one)) <= building.REPORT_SECONDS
    ]
    print_heading(f"A meter glitch, in room {building.GLITCH_ROOM}")
    print_table(around, ("time", "value", "unit", "verdict", "reason"))
    span = "--since", format_time(hour), "--until", format_time(hour + HOUR)
    stored = fleet.run_json_command("readings", "list", "--attribute", "energy", *span)
    figure = ", ".join(f"{row['value']:.3f} {row['unit']}" for row in stored) or "nothing"
    used = sum(building.PLUG_WATTS.values()) / 1000
    leap = max(after["value"] - before["value"] for before, after in pairwise(around))
    click.echo(f"For that hour on floor {floor}, the cloud has {figure}.")
    click.echo(f"The simulated loads used {used:.3f} kWh. The glitch would have added {leap:.0f}.")


def _print_leak(fleet: Fleet, alerts: list[Row]) -> None:
    """Show the same alert as the gateway has it, and as the policy lets the cloud see it."""
    print_heading("A water leak, with no rule written for it")
    in_cloud = [one for one in fleet.run_json_command("alerts", "list") if one["rule"] == "leak"]
    rows = [
        *(alert | {"seen_by": "the gateway"} for alert in alerts),
        *(alert | {"seen_by": "the cloud"} for alert in in_cloud),
    ]
    if not print_table(rows, ("seen_by", "rule", "floor", "room", "device")):
        click.echo("It raised no alert.")


def _print_camera(alerts: list[Row]) -> None:
    print_heading("An infected camera, in Zeek's log of connections")
    for alert in alerts:
        seconds = _seconds_after(building.INFECTION_TIME, alert)
        click.echo(f"{alert['device']} was distrusted after {seconds:.0f} s, because")
        click.echo(f"{alert['reason']}.")
    if not alerts:
        click.echo("It raised no alert.")


def _seconds_after(start: float, row: Row) -> float:
    return datetime.fromisoformat(row["time"]).timestamp() - start
