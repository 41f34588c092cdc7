"""Tables as loggers and databases export them, read as `translate` and `replay` read them."""

from datetime import UTC
from zoneinfo import ZoneInfo

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_common.errors import UserError
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.formats.recording import Recording, Unreadable
from sensegate_edge.formats.table import open_table
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

TOA5 = """\
"TOA5","Orchard","CR300","7","CR300.Std.10","CPU:o.CR300","99","Table1"
"TIMESTAMP","RECORD","BattV_Min","AirT_Avg","RH","WS_Avg","Baro","Rain_Tot"
"TS","RN","Volts","{}","%","knots","inHg","inch"
"","","Min","Avg","Smp","Avg","Smp","Tot"
"2025-05-06 07:00:00",0,13.1,50,55,10,29.92,0.1
"""
INFLUX = """\
#group,false,false,true,true,false,false,true,true,true
#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string
#default,_result,,,,,,,,
,result,table,_start,_stop,_time,_value,_field,_measurement,{}
,,0,2025-03-01T00:00:00Z,2025-03-02T00:00:00Z,2025-03-01T06:30:00Z,{}
"""


@pytest.fixture
def read(tmp_path):
    def read(text, zone=UTC, **options):
        (tmp_path / "log.csv").write_text(text, "utf-8")
        return list(Recording(zone, 0.0, **options).read(tmp_path / "log.csv"))

    return read


def readings(messages):
    interpreter = Interpreter(open_runtime(), UTC, STANDARD)
    return [
        (sample.device, format_time(sample.time), field.attribute, round(value, 2))
        for message in messages
        for sample in interpreter.interpret(message)
        for field, value in zip(sample.layout.fields, sample.values, strict=True)
        if STANDARD[field.attribute].kind != "label"
    ]


def times(messages):
    return [format_time(one.arrival) for one in messages]


def test_a_hobo_export_has_its_zone_and_units_in_the_names(read):
    serials = "(LGR S/N: 42, SEN S/N: 42)"
    messages = read(
        f'"Plot Title: Loft"\n"#","Date Time, GMT+02:00","Temp, °F {serials}","RH, % {serials}",'
        f'"Stopped {serials}"\n1,06/21/25 01:30:00 PM,68.0,41.5\n'
        "2,06/21/25 02:30:00 PM,77,40,Logged\n"
    )
    assert [row[1:] for row in readings(messages)] == [
        ("2025-06-21T11:30:00Z", "temperature", 20),
        ("2025-06-21T11:30:00Z", "humidity", 41.5),
        ("2025-06-21T12:30:00Z", "temperature", 25),
        ("2025-06-21T12:30:00Z", "humidity", 40),
    ]


def test_toa5_has_a_row_of_units_which_may_change_in_a_joined_file(read):
    found = [row[2:] for row in readings(read(TOA5.format("Deg F") + TOA5.format("Deg C")))]
    assert found[:6] == [
        ("battery_voltage", 13.1),
        ("temperature", 10),
        ("humidity", 55),
        ("wind_speed", 5.14),
        ("pressure", 1013.21),
        ("rain", 2.54),
    ]
    assert found[7] == ("temperature", 50)


def test_commands_with_fixed_columns_skip_the_units_and_a_short_row(tmp_path, caplog):
    (tmp_path / "a.dat").write_text(TOA5.format("Deg C") + '"2025-05-06 08:00:00",1,13.1,5\n')
    with open_table(tmp_path / "a.dat") as table:
        assert [line for line, _ in table.rows()] == [5]
    assert "line 6" in caplog.text


def test_each_table_of_an_influx_export_names_its_device_and_field(read):
    text = "\n".join(
        [
            INFLUX.format("sensor_id", "19.5,temperature,air,north"),
            INFLUX.format("location", "44,value,humidity,cellar"),
            INFLUX.format("entity_id", "68,value,°F,loft_temperature"),
        ]
    )
    assert readings(read(text)) == [
        ("north", "2025-03-01T06:30:00Z", "temperature", 19.5),
        ("cellar", "2025-03-01T06:30:00Z", "humidity", 44),
        ("loft_temperature", "2025-03-01T06:30:00Z", "temperature", 20),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "time,device,name,value,unit\n2025-01-20 08:00,a,temperature,68,°F\n",
        "Zeit;Sensor;Wert;Einheit\n20.01.2025 08:00;Temperatur Flur;68,0;°F\n",
        "time,sensor,value\n2025-01-20 08:00,temperature,20\n",
        "Date;Time;Temp\n;;[°F]\n20.01.2025;08:00;68\n",
        ";Temp;Note\nTime;°F;-\n2025-01-20 08:00;68;\n",
        "Year,Month,Day,Hour,Minute,temperature\n2025,1,20,8,0,20\n",
        "millis,timestamp,date,clock,temperature\n5,120400,2025/01/20,08:00:00,20\n",
    ],
)
def test_other_layouts_of_one_reading(read, text):
    assert [row[1:] for row in readings(read(text))] == [
        ("2025-01-20T08:00:00Z", "temperature", 20)
    ]


def test_places_that_differ_between_rows_are_different_devices(read):
    rows = "time,location,temperature\n2025-01-20 08:00,hall,20\n2025-01-20 08:00,{},5\n"
    assert [one.device for one in read(rows.format("shed"))] == ["hall", "shed"]
    assert [one.device for one in read(rows.format("hall"))] == [None, None]


@pytest.mark.parametrize(
    ("header", "hour"),
    [
        ("Date/Time", "03"),
        ("time_utc", "12"),
        ("Time (UTC-3:30)", "15"),
        ("Date-Time (CET)", "11"),
        ("Date-Time (EST/EDT)", "16"),
        ("Time (LST)", "03"),
        ("time (Europe/London)", "11"),
        ("Time zone: UTC+01:00\ntime", "11"),
        ("Zeitzone;Europe/Athens\ntime", "09"),
    ],
)
def test_a_stated_zone_wins_over_the_configured_one(read, header, hour):
    text = f"{header};co2;temperature\n2025-07-01 12:00;500;20\n"
    assert times(read(text, ZoneInfo("Asia/Tokyo")))[0][11:13] == hour


def test_the_order_of_dates_is_stated_given_or_shown_at_midnight(read):
    assert times(read("Date (dd/mm/yyyy),t\n03/04/2025,1\n")) == ["2025-04-03T00:00:00Z"]
    assert times(read("Date,t\nMM/DD/YYYY,°C\n03/04/2025,1\n")) == ["2025-03-04T00:00:00Z"]
    assert times(read("Date,t\n03/04/2025,1\n", date_order="day-first"))[0][:10] == "2025-04-03"
    rows = "Date,Time,t\n03/04/2025,23:00,1\n03/05/2025,{},1\n"
    assert times(read(rows.format("00:00")))[1] == "2025-03-05T00:00:00Z"
    with pytest.raises(UserError, match=r"line 2.*ambiguous.*dd/mm/yyyy"):
        read(rows.format("23:00"))


@given(st.sets(st.integers(1, 4), min_size=1), st.integers(0, 2), st.booleans())
def test_a_row_that_lacks_any_number_is_set_aside(tmp_path_factory, dropped, row, has_note):
    rows = [[f"2025-01-20 0{n}:00", "20.5", "40", "990", "3.1", "ok" * has_note] for n in range(3)]
    rows[row] = [cell for at, cell in enumerate(rows[row]) if at not in dropped]
    path = tmp_path_factory.mktemp("short") / "a.csv"
    path.write_text("\n".join(["time,t,rh,p,v,note", *map(",".join, rows)]))
    lines = list(Recording(UTC, 0.0).read(path))
    assert [isinstance(one, Unreadable) for one in lines] == [n == row for n in range(3)]
    assert {orjson.loads(one.payload)["v"] for n, one in enumerate(lines) if n != row} == {3.1}


def test_a_sites_details_above_the_table_give_its_zone(read):
    rows = read(
        "latitude,longitude,elevation,timezone\n41.9,12.5,20,Europe/Rome\n\n"
        "time,temperature (°C)\n2025-02-03T09:00,7.5\n"
    )
    assert readings(rows) == [("log", "2025-02-03T08:00:00Z", "temperature", 7.5)]


def test_a_serial_number_in_the_first_row_alone_loses_and_splits_nothing(read):
    rows = read(
        "No,Time,Temp (°C),Serial Number\n1,2025-02-03 09:00,4.5,9001234\n2,2025-02-03 09:05,4.6\n"
    )
    assert [(one[0], one[3]) for one in readings(rows)] == [("log", 4.5), ("log", 4.6)]


def test_a_standard_deviation_is_no_reading_and_a_day_ends_at_24(read):
    rows = read(
        '"TOA5","Orchard"\nTIMESTAMP,AirT_Avg,AirT_Std\nTS,Deg C,Deg C\n,Avg,Std\n'
        "2025-05-06 24:00:00,9.5,0.4\n"
    )
    assert readings(rows) == [("log", "2025-05-07T00:00:00Z", "temperature", 9.5)]


@pytest.mark.parametrize(("ids", "devices"), [(60, 1), (30, 30)])
def test_an_id_that_numbers_the_rows_is_no_device(read, ids, devices):
    lines = (f"{1 + n % ids},2025-02-03 09:{n:02},600\n" for n in range(60))
    assert len({one[0] for one in readings(read("id,time,co2\n" + "".join(lines)))}) == devices


def test_a_german_long_table_keeps_its_devices_apart(read):
    rows = read(
        "Zeitstempel;Gerät;Messgröße;Wert;Einheit\n"
        "03.02.2025 09:00;Flur;Temperatur;19,5;°C\n03.02.2025 09:00;Bad;Temperatur;73,4;°F\n"
    )
    assert [(one[0], one[3]) for one in readings(rows)] == [("Flur", 19.5), ("Bad", 23.0)]
