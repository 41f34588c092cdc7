"""Hourly figures of devices whose points are named as manuals and integrators name them."""

import pytest

from sensegate_edge.core.points import Point, PointSet, PointUpdate
from support.privacy import T0, Recipient, gateway, output


async def figures(folder, rows, privacy="3134"):
    """Each row has a name, a unit and a value. A meter's value is what it counts."""
    points = tuple(
        Point(f"/{name}@{at}", name, unit=unit) for at, (name, unit, _) in enumerate(rows)
    )
    points, recipient = PointSet("bus/a", "a", "Modbus", points), Recipient()
    async with gateway(folder, '[[place]]\nroom = "1"\n' + output(privacy), recipient) as agent:
        for step in range(3):
            values = [
                100 * (at + 1) + value * step / 2 if unit == "kWh" else value
                for at, (_, unit, value) in enumerate(rows)
            ]
            agent.context.clock.advance(T0 + 600 * step)
            agent.accept_points(PointUpdate(points, values, T0 + 600 * step))
        await agent.commit()
        agent.pipeline.close_buckets()
    return {
        " ".join(filter(None, field[:2])): round(value, 1)
        for release in recipient.readings
        for field, value in zip(release.layout.fields, release.values, strict=True)
    }


@pytest.mark.parametrize("total", ["Total system power", "3-phase power", "Overall plant power"])
async def test_phases_count_once_whatever_their_total_is_called(tmp_path, total):
    rows = [(f"Phase {number} power", "W", 100.0 * number) for number in (1, 2, 3)]
    assert await figures(tmp_path, [*rows, (total, "W", 600.0)]) == {"power": 600}


async def test_a_three_phase_meter(tmp_path):
    line_to_line = ("Voltage A-B", "Voltage L-L Avg", "Line 1 to Line 2 volts", "Voltage U23")
    rows = [
        *((name, "V", 400.0) for name in line_to_line),
        *((name, "V", 230.0) for name in ("Voltage A-N", "Phase 2 line to neutral volts")),
        *((f"Current {phase}", "A", 10.0 + at) for at, phase in enumerate("ABC")),
        ("Sum of line currents", "A", 33.0),
        ("Frequency of supply voltages", "Hz", 50.0),
        ("Power Factor Total", "---", 0.9),
        ("Import Wh since last reset", "kWh", 2),
        ("Active Energy Received", "kWh", 1),
        ("Total kWh", "kWh", 3),
        ("Active Energy Delivered + Received", "kWh", 3),
    ]
    assert await figures(tmp_path, rows) == {
        "voltage": 230,
        "voltage line_to_line": 400,
        "current": 11,
        "frequency": 50,
        "power_factor": 0.9,
        "energy": 2,
        "energy export": 1,
    }


async def test_an_air_handler(tmp_path):
    rows = [
        ("SF-KW", "kilowatts", 7.5),
        ("CHW Load", "tons-refrigeration", 1.0),
        ("HW Load", "btus-per-hour", 1000.0),
        ("CHWS-T", "degF", 41.0),
        ("HWS-T", "degF", 158.0),
        ("CHW-DT", "degF", 10.0),
        ("ZN-T", "degF", 68.0),
        ("AUX TEMP", "degF", 95.0),
        ("Runtime", "h", 1234.0),
    ]
    assert await figures(tmp_path, rows) == {
        "power": 7500,
        "power cooling": 3516.9,
        "power heat": 293.1,
        "run_time": 0,
        "temperature chilled_supply": 5,
        "temperature supply_water": 70,
        "temperature": 20,
        "temperature device": 35,
    }


@pytest.mark.parametrize(("name", "is_open"), [("xWindowClosed", 0), ("xWindowOpen", 1)])
async def test_a_contact_is_true_when_open(tmp_path, name, is_open):
    assert list((await figures(tmp_path, [(name, None, True)], "4444")).values()) == [is_open]


@pytest.mark.parametrize(
    ("name", "unit", "expected"),
    [
        ("Voltage", "V", {"voltage": 23040}),
        ("Voltage", "mV", {"battery_voltage": 23}),
        ("Battery voltage", "V", {}),  # it is untrusted
    ],
)
async def test_thousands_of_volts_are_no_battery_unless_named_so(tmp_path, name, unit, expected):
    rows = [(name, unit, 23040), ("Temperature", "degC", 4.0)]
    assert await figures(tmp_path, rows) == expected | {"temperature": 4}


async def test_an_amount_counts_once_however_often_it_is_polled(tmp_path):
    point = Point("/0", "Consumption", unit="kWh", attribute="energy", channel="interval")
    points, recipient = PointSet("bus/a", "a", "Modbus", (point,)), Recipient()
    async with gateway(tmp_path, '[[place]]\nroom = "1"\n' + output("3134"), recipient) as agent:
        for minute in range(120):
            agent.context.clock.advance(now := T0 + 60 * minute)
            agent.accept_points(PointUpdate(points, [(1.0, 2.0, 1.5, 0.5)[minute // 15 % 4]], now))
        await agent.commit()
        agent.pipeline.close_buckets()
    assert recipient.readings[-1].values == [5.0]
