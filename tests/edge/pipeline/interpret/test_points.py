"""Typed points, through a whole agent."""

import random
from math import inf, nan

from sensegate_edge.core.points import MAX_POINTS, Point, PointSet, PointUpdate
from sensegate_edge.runtime.actions.erase import erase
from support.privacy import HOUR, T0, Recipient, gateway, output

ROOMS = '[[place]]\ntopic = "bus/{room}"\nbuilding = "B"\nfloor = "1"\n'


def point_set(*rows, device="ahu"):
    """Each row has a name and a unit, and perhaps a description."""
    points = (
        Point(f"analog,{number}", name, *said or [None], unit)
        for number, (name, unit, *said) in enumerate(rows)
    )
    return PointSet(f"bus/{device}", device, "BACnet", tuple(points))


async def released(folder, updates, config="", privacy="4444"):
    recipient = Recipient()
    async with gateway(folder, config + output(privacy), recipient) as agent:
        for update in updates:
            agent.context.clock.advance(update.arrival)
            agent.accept_points(update)
        await agent.commit()
        agent.pipeline.close_buckets()
    return recipient.readings


def rows(releases):
    return [
        (field.attribute, field.channel, value, field.unit)
        for release in releases
        for field, value in zip(release.layout.fields, release.values, strict=True)
    ]


async def test_a_stated_unit_is_converted_and_an_unknown_one_is_kept(tmp_path):
    points = point_set(
        ("Zone temp", "degrees-fahrenheit"),
        ("Room temp", "degrees-reaumur"),
        ("Space temp", "delta-degrees-fahrenheit"),
        ("AV_7", "kilowatts", "Total active power"),
    )
    [release] = await released(tmp_path, [PointUpdate(points, [21.2, 17.0, 20.5, 1.5], T0)])
    assert [(row[0], *row[2:]) for row in rows([release])] == [
        ("temperature", -6.0, "degC"),  # although 21.2 looks like degC
        ("other", 17.0, "degrees-reaumur"),
        ("other", 20.5, "delta-degrees-fahrenheit"),
        ("power", 1500, "W"),
    ]
    assert not any(field.unit_guessed for field in release.layout.fields)


async def test_bad_quality_is_untrusted_and_a_missing_value_is_no_reading(tmp_path):
    points = point_set(*((f"Room {number} CO2", "ppm") for number in range(5)))
    update = PointUpdate(points, [None, 500.0, nan, 600.0, inf], T0, bad_quality=[0, 3])
    [release] = await released(tmp_path, [update])
    assert release.values == [500, 600]
    assert [one.verdict for one in release.judgements] == ["unknown", "untrusted"]


async def test_values_of_bad_quality_are_not_learned_after_a_crash(tmp_path):
    """The second start scores the journal's readings again, from the first one's snapshot."""
    points, recipient = point_set(("Total energy", "kilowatt-hours")), Recipient()
    flagged = range(30, 40)
    for steps, crash in ((range(30), False), (flagged, True), (range(40, 45), False)):
        async with gateway(tmp_path, output("4444"), recipient, crash=crash) as agent:
            for step in steps:
                bad, time = [0] * (step in flagged), T0 + 60 * step
                total = 2750 + step / 50 + (step - 29) / 20 * len(bad)
                agent.context.clock.advance(time)
                agent.accept_points(PointUpdate(points, [total], time, bad_quality=bad))
    verdicts = [one.judgements[0].verdict for one in recipient.readings]
    assert verdicts[30:] == ["untrusted"] * 10 + ["trusted"] * 5


async def test_rules_rank_above_what_the_device_says(tmp_path):
    rules = (
        '[[field]]\nname = "X1"\nattribute = "co2"\nunit = "ppm"\nscale = 10\nchannel = "a"\n'
        '[[field]]\npath = "/analog,1"\ndrop = true\n'
    )
    points = point_set(("X1", "percent"), ("Humidity", "percent"), ("Voltage", "V"))
    found = await released(tmp_path, [PointUpdate(points, [61, 40, 230], T0)], rules)
    assert rows(found) == [("co2", "a", 610, "ppm"), ("voltage", None, 230, "V")]


async def test_a_binary_point_follows_its_own_words(tmp_path):
    points = (
        Point("a", "Door", states=("Open", "Closed")),
        Point("b", "Window", states=("Closed", "Open")),
        Point("c", "Pump", attribute="running", states=("Open", "Closed")),
        Point("d", "Fan Status", states=("Running", "Stopped")),
        Point("e", "Fan Status 2", states=("Normal", "Alarm")),
        Point("f", "Filter", states=("Clean", "Dirty")),
        Point("g", "Smoke Detector", states=("Alarm", "Normal")),
        Point("h", "Water Leak", states=("Normal", "Alarm")),
    )
    update = PointUpdate(PointSet("t", "d", "BACnet", points), [True] * 8, T0)
    assert [row[::2] for row in rows(await released(tmp_path, [update]))] == [
        ("contact", False),
        ("contact", True),
        ("running", True),
        ("running", False),
        ("other", True),
        ("other", True),
        ("smoke", False),
        ("leak", True),
    ]


async def test_any_subset_keeps_each_points_channel_with_few_layouts(tmp_path):
    names = [(f"VAV-{number} ZN-T", "degC") for number in range(255)] + [("Temp", "degC")] * 5
    points, chance, updates = point_set(*names[-3:], *names), random.Random(1), []
    for second in range(150):
        positions = chance.sample(range(263), chance.choice([1, 2, 5, 60]))
        values = [20 + position / 1000 for position in positions]
        updates.append(PointUpdate(points, values, T0 + second, positions))
    found = await released(tmp_path, updates)
    streams = {(channel, value) for _, channel, value, _ in rows(found)}
    assert len(rows(found)) == sum(len(update.values) for update in updates)
    assert len(streams) == len(dict(streams)) == len({value for _, value in streams}) == 263
    assert len({one.layout.fields for one in found if len(one.values) > 1}) <= 24


async def test_aggregates_keep_plant_from_rooms_and_count_a_total_once(tmp_path):
    values = {
        ("VAV-1 ZN-T", "degC"): 21.0,
        ("VAV-2 Temp", "degC"): 23.0,
        ("AHU1.SA-T", "degC"): 14.0,
        ("AI_2", "degC", "Return air temperature"): 25.0,
        ("Temp 3", "degC", "Outside air"): 5.0,
        ("CWS-T", "degC"): 29.0,
        ("Chiller leaving temp", "degC"): 7.0,
        ("AV1", "kW", "Total active power"): 3.0,
        **{(f"AV{n + 1}", "kW", f"Active power L{n}"): 1.0 for n in (1, 2, 3)},
        ("Voltage L1-N", "V"): 230.0,
    }
    sets = [point_set(*values, device=f"room-{number}") for number in range(5)]
    updates = [PointUpdate(one, [*values.values()], T0 + 60 * n) for n in range(3) for one in sets]
    found = {row[:2]: row[2] for row in rows(await released(tmp_path, updates, ROOMS, "2134"))}
    assert found == {
        ("temperature", None): 22,
        ("temperature", "supply"): 14,
        ("temperature", "return"): 25,
        ("temperature", "outdoor"): 5,
        ("temperature", "supply_water"): 29,
        ("temperature", "device"): 7,
        ("power", None): 3000,
        ("voltage", None): 230,
    }


async def test_a_source_time_dates_a_value_once_and_then_the_value_still_holds(tmp_path):
    points, old = point_set(("CO2", "ppm"), ("Humidity", "%")), T0 - 72 * HOUR
    updates = [
        PointUpdate(points, [500, 40], T0, times=[old, T0 - 1]),
        PointUpdate(points, [500, 41], T0 + 10, times=[old, T0 + 9]),
        PointUpdate(points, [42], T0 + 20, [1], times=[0.0]),  # an unset clock
        PointUpdate(points, [43, 44], T0 + 30, [1, 1], times=[T0 + 21, T0 + 22]),
    ]
    found = await released(tmp_path, updates)
    assert [(one.time - T0, *one.values) for one in found] == [
        (-72 * HOUR, 500), (-1, 40), (9, 41), (10, 500), (20, 42), (21, 43), (22, 44),
    ]  # fmt: skip
    assert [one.values for one in found if one.time_replaced] == [[42]]


async def test_a_wrong_device_clock_is_learned_from_the_newest_time(tmp_path):
    points, slow = point_set(("CO2", "ppm"), ("Humidity", "%")), 2 * HOUR + 200
    async with gateway(tmp_path, output("4444"), Recipient()) as agent:
        for now in range(int(T0), int(T0) + 600, 30):
            times = [now - slow, now - slow - now % 7 - 1]
            agent.accept_points(PointUpdate(points, [500, 40], now, times=times))
        await agent.commit()
        assert agent.pipeline.timing.device_clocks.offsets() == {"ahu": -slow}


async def test_no_text_or_number_stops_the_journal(tmp_path):
    points = PointSet("t\ud800", "d\ud800", "OPC UA", (Point("p\ud800", "n\ud800", "\ud800"),))
    values = ["a\ud800", 2**70, True, "x" * 10**6, -1.5]
    found = await released(tmp_path, [PointUpdate(points, [one], T0) for one in values])
    assert [one.values[0] for one in found] == ["a\\ud800", 2.0**70, True, "x" * 1024, -1.5]


async def test_too_many_points_are_set_aside_with_the_limit(tmp_path):
    count = MAX_POINTS + 1
    points = point_set(*[("CO2", "ppm")] * count)
    async with gateway(tmp_path, output("4444"), Recipient()) as agent:
        agent.accept_points(PointUpdate(points, [500] * count, T0))
        await agent.commit()
        [[rejected]] = agent.pipeline.rejects.log.since(0)
        assert "limit of 10,000" in rejected.reason and not rejected.is_message


async def test_points_are_counted_listed_and_erased(tmp_path):
    points = point_set(("CO2", "ppm"), ("Humidity", "%"))
    async with gateway(tmp_path, output("4444"), Recipient()) as agent:
        agent.accept_points(PointUpdate(points, [500, 40], T0))
        await agent.commit()
        pipeline = agent.pipeline
        assert (pipeline.totals.messages, pipeline.totals.readings) == (1, 2)
        assert [one.path for one in pipeline.interpreter.seen()] == ["/analog,0", "/analog,1"]
        assert (await erase(agent, ["ahu"]))["readings"] == 2
        assert not pipeline.interpreter.seen()
