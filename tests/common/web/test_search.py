"""Searching and sorting by the text that a page shows."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_common.web.search import Query, natural_key, searchable

ROW = ("lab-7", "Bâtiment Ørsted, floor 3, room 2", "co2", "untrusted", "stuck at 1,250.5 ppm")


@pytest.mark.parametrize(
    "typed",
    ["", "room 2", "FLOOR 3 co2", "stuck", "batiment orsted", "BÂTI", "untrust", "lab_7", "1250.5"],
)
def test_words_on_the_screen_are_found(typed):
    assert Query(typed).matches(searchable(*ROW))


@pytest.mark.parametrize(
    "typed", ["floor 2 co2", "trusted", "lab-70", "room 3", "5", "floor -3", "co2-untrusted"]
)
def test_parts_of_other_words_are_not_found(typed):
    assert not Query(typed).matches(searchable(*ROW))


@pytest.mark.parametrize(
    ("typed", "found", "missed"),
    [
        ("2", "floor 2", "co2 on floor 20"),
        ("room-2", "room-2", "room-21"),
        ("room 413", "room413", "room 4130"),
        ("floor -1", "floor -1", "floor 1"),
        ("temp", "outdoorTemp", "attempts"),
        ("outdoortemp", "outdoorTemp", "outdoor"),
        ("0.1.0", "agent 0.1.0", "agent 0.10.0"),
        ("9f3a12", "9f3a1277c0", "09f3a12"),
        ("会議", "第二会議室", "食堂"),
    ],
)
def test_a_query_tells_near_misses_apart(typed, found, missed):
    assert Query(typed).filter([missed, found], lambda text: [text]) == [found]


@given(st.text(max_size=30))
def test_any_text_finds_itself(text):
    assert Query(text).matches(searchable(text))


def test_names_sort_as_people_count():
    names = ["-10", "-2", "0", "3", "Éclair", "fig", "room-2", "Room-10", "room-10b", "room-011"]
    assert all(natural_key(first) < natural_key(second) for first, second in pairwise(names))
    assert natural_key("a", "z") < natural_key("a b", None)
