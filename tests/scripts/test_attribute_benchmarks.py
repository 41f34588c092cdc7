from scripts.bench import field_attributes, points


def test_the_development_messages_meet_the_target():
    tally = field_attributes.score()
    assert tally.recall >= 0.85
    assert tally.precision >= 0.95


def test_points_are_scored_by_their_class(tmp_path):
    table = tmp_path / "points.csv"
    table.write_text(
        "building,name,class\n"
        "a,AHU1.SA-T,supply_air_temp\n"  # right
        "a,XQZ,room_temp\n"  # missed
        "a,Zone Humidity,co2_sensor\n"  # missed and wrong
        "a,SF Status,pump\n"  # not scored
        "b,AHU2.SA-T,supply_air_temp\n"
    )
    tally = points.score(table, "a")
    assert (tally.right, len(tally.missed), len(tally.wrong)) == (1, 2, 1)
