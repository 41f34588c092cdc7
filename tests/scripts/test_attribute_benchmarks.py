import json
from pathlib import Path

from scripts.attribute_training import product_messages
from scripts.attribute_training.product_messages import read_messages
from scripts.bench import devices, field_attributes, points, products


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


def test_product_messages_are_scored_by_attribute_and_value(tmp_path):
    fields = {
        "temperature_f>temperature=20": 68,  # right
        "xqz>power": 12,  # missed
        "humidity": 40,  # wrong
        "co2>?": 600,  # not scored
    }
    file = tmp_path / "messages.jsonl"
    for form in ("json", "xml"):
        file.write_text(json.dumps({"product": "a", "format": form, "message": {"data": fields}}))
        tally = devices.score([products.as_case(one) for one in read_messages(file)])
        assert (tally.right, len(tally.missed), len(tally.wrong)) == (1, 1, 1)


def test_no_test_product_is_among_the_training_messages():
    trained, tested = (
        {one.product for one in read_messages(Path(module.__file__).with_name("products.jsonl"))}
        for module in (product_messages, products)
    )
    assert tested
    assert trained.isdisjoint(tested)
