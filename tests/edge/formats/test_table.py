import gzip
from datetime import UTC

import pytest

from sensegate_common.errors import UserError
from sensegate_edge.formats.table import open_table

CLEAN = "time,room,co2\n2024-02-01 09:00,a,1234.5\n2024-02-13 09:00,b,\n"
ROWS = [(1706778000, "a", 1234.5), (1707814800, "b", None)]


def read(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with open_table(path) as table:
        time, room, co2 = map(table.column, ("time", "room", "co2"))
        read_time = table.time_reader(time, UTC)
        return [(read_time(row[time]), row[room], table.value(row[co2])) for _, row in table.rows()]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("co2", "CO2"),
        CLEAN.replace("\n", ",\n\n,,,\n"),
        "Air quality,,\nExported,2024-03-01,\n\n" + CLEAN,
        ",time,room,co2\n0,2024-02-01 09:00,a,1234.5\n1,2024-02-13 09:00,b,NaN\n",
        "sep=;\ntime;room;co2\n01.02.2024 09:00;a;1.234,5\n13.02.2024 09:00;b;\n",
        "Report\ntime;room;co2\n01/02/2024 09:00;a;1234,5\n13/02/2024 09:00;b;n/a\n",
        'time,room,co2\n2/1/2024 9:00 AM,a,"1,234.5"\n2/13/2024 9:00 AM,b,\n',
        "time,room,co2\n01/02/2024 09:00,a,1234.5\nCO2,time,room\n,13/02/2024 09:00,b\n",
        "Room,Start\na,2024-02-01\nSerial,123\n" + CLEAN,
    ],
)
def test_tables_as_users_save_them_read_alike(tmp_path, content):
    assert read(tmp_path, content) == ROWS


def test_a_compressed_table_is_read(tmp_path):
    assert read(tmp_path, gzip.compress(CLEAN.encode()), "table.csv.gz") == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.partition("\n")[2], "no row of column names"),
        (CLEAN.replace("co2", "gas"), "Its columns are: time, room, gas"),
        (CLEAN + "2024-02-14 09:00,c,400,5\n", "line 4: 4 cells"),
        (CLEAN + "time,room,co2,rh\n2024-02-14 09:00,c,400,5\n", "line 4: a new header adds"),
        ("time,room,co2\n01/02/2024,a,1\n", "line 2: '01/02/2024' is ambiguous"),
        ("time,room,co2\n45323.375,a,1\n", "spreadsheet's days"),
        ('time,room,co2\n2024-02-01,a,"1,234"\n', "could be 1.234 or 1234"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match="No such file"), open_table(tmp_path / "absent.csv"):
        pass


@pytest.mark.parametrize(
    ("cell", "value"),
    [("(3.25)", -3.25), ("3.25-", -3.25), ("\uff12\uff11\uff0e5", 21.5), ("(00325)", "(00325)")],
)
def test_numbers_as_spreadsheets_write_them(tmp_path, cell, value):
    assert read(tmp_path, f"time,room,co2\n2024-02-01 09:00,a,{cell}\n")[0][2] == value
