"""Register tables: how they are read, and what is done about a wrong word order or address."""

import random
import struct

import pytest

from sensegate_common.errors import UserError
from sensegate_edge.inputs.modbus.register_table import read_register_table
from support.modbus import HEADER, HOLDING, INPUT, FakeServer, client, floats, write_table

CLEAN = HEADER + "Voltage L1,input,16,float32,low first,0.5,V\nPump,coil,3,bool,,,\n"
METER = {"Voltage": (231.47, "V"), "Current": (4.318, "A"), "Power": (987.6, "W")}
METER |= {"Frequency": (49.98, "Hz"), "Energy": (12345.67, "kWh")}


def rows_of(folder, text, addressing="wire"):
    (path := folder / "table.csv").write_text(text, newline="")
    return [row._replace(line=0) for row in read_register_table(path, addressing)]


def meter_table(folder, start=10, order="high first", table="input"):
    rows = (
        f"{name},{table},{start + 2 * at},float32,{order},1,{unit}"
        for at, (name, (_, unit)) in enumerate(METER.items())
    )
    return write_table(folder, *rows)


def meter_values(table=INPUT, low_first=False):
    return floats(table, 10, *(value for value, _ in METER.values()), low_first=low_first)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace(",", "\t"),
        "Meter in the cellar\n\n" + CLEAN.replace("\nPump", "\n,,,,,,\nRelays,,,,,,\nPump"),
        HEADER + "Voltage L1, Input Register, 0x10, FLOAT, CDAB, 1/2, V\nPump, Coils, 3.0\n",
        HEADER + "Voltage  L1,3x,0010h,real,Low-First,x0.5,V\nPump,FC1,3,bit,-,-,-\n",
        "Unit,Name,Address,Table,Data Type,Word Order,Multiplier,Notes\n"
        "V,Voltage L1,16,input,float32,low first,5E-01,see page 4\n,Pump,3,coil,,,,\n",
    ],
)
def test_a_table_is_read_as_spreadsheets_save_it_and_people_type_it(tmp_path, text):
    assert rows_of(tmp_path, text) == rows_of(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("row", "fix"),
    [
        ("x,holding,5,float32,,1,V", "needs a word_order"),
        ("x,holding,5,float32,little endian,1,V", "unclear"),
        ("x,holding,5,int,,1,V", "Write one of int16"),
        ("x,3,5,int16,,1,V", "Write holding, input"),
        ("x,holding,0010,int16,,1,V", "Write 10 or 0x0010"),
        ("x,holding,1A,int16,,1,V", "like 100 or 0x64"),
        ("x,holding,5.3,bool,,,", "bit 3"),
        ("x,holding,1.000,int16,,1,V", "not one whole number"),
        ("x,holding,400001,int16,,1,V", 'addressing = "modicon"'),
        ("x,holding,65535,int32,ABCD,1,V", "past the last"),
        ("x,holding,,int16,,1,V", "no address"),
        ("x,holding,5,int16,,0,V", "number to multiply by"),
        ('x,holding,5,int16,,"1,000",V', "could be 1.0 or 1000"),
        ("x,holding,5,int16,,1,0.1 V", "holds a factor"),
        ("x,coil,5,float32,,,", "one bit"),
        ("x,holding,5,bit 16,,,", "bit 0 to bit 15"),
        ("FIRST,holding,5,int16,,1,V", "line 2 is also named"),
        ("x,holding,1,int16,,1,V", "overlaps first on line 2"),
    ],
)
def test_a_wrong_or_ambiguous_row_names_its_line_and_the_fix(tmp_path, row, fix):
    with pytest.raises(UserError, match=f"table.csv, line 3: .*{fix}"):
        rows_of(tmp_path, f"{HEADER}first,holding,0,uint32,high first,1,W\n{row}\n")


def test_a_column_that_changes_values_is_never_ignored(tmp_path):
    with pytest.raises(UserError, match="'Gain' would be ignored"):
        rows_of(tmp_path, "name,table,address,type,Gain\nx,holding,1,int16,10\n")


def test_the_number_of_rows_is_limited(tmp_path):
    with pytest.raises(UserError, match="over 10,000 rows"):
        rows_of(tmp_path, HEADER + "".join(f"p{at},coil,{at},bool,,,\n" for at in range(10_001)))


@pytest.mark.parametrize(
    ("addressing", "cells", "span"),
    [
        ("wire", "holding,40001", "holding 40001"),
        ("one-based", "holding,1", "holding 0"),
        ("modicon", "holding,40001", "holding 0"),
        ("modicon", ",30011", "input 10"),
        ("modicon", "holding,465536", "holding 65535"),
    ],
)
def test_addressing_gives_the_address_on_the_wire(tmp_path, addressing, cells, span):
    (row,) = rows_of(tmp_path, f"{HEADER}x,{cells},int16,,1,V\n", addressing)
    assert str(row.span) == span


@pytest.mark.parametrize("order", ["ABCDEFGH", "GHEFCDAB", "BADCFEHG", "HGFEDCBA"])
def test_each_type_is_decoded_in_each_order(tmp_path, order):
    chance = random.Random(order)
    types = {"int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "int64": "q", "uint64": "Q"}
    for name, code in (types | {"float32": "f", "float64": "d"}).items():
        (row,) = rows_of(tmp_path, f"{HEADER}x,holding,0,{name},{order},1,\n")
        for _ in range(50):
            data = bytes(chance.randrange(127) + 128 * (at == 0) for at in range(2 * row.span.size))
            places = [at for letter in order if (at := ord(letter) - ord("A")) < len(data)]
            assert struct.pack(f">{code}", row.decode(bytes(data[at] for at in places))) == data


async def test_nan_makes_no_reading_and_a_missing_value_marker_is_untrusted(tmp_path):
    rows = "a,input,0,float32,ABCD,1,V", "b,input,2,int16,,0.1,°C", "flags,input,3,uint16"
    values = floats(INPUT, 0, float("nan")) | {(INPUT, 2): 0x8000, (INPUT, 3): 0xFFFF}
    async with (
        FakeServer(values) as server,
        client(server.url, registers=write_table(tmp_path, *rows)) as meter,
    ):
        assert (await meter.read()).keys() == {"b", "flags"}
        assert meter.bad() == {"b"}


async def test_floats_in_the_wrong_order_are_untrusted_even_when_they_look_plausible(tmp_path):
    chance = random.Random(2)
    async with FakeServer({}) as server:
        async with client(server.url, registers=meter_table(tmp_path)) as meter:
            for _ in range(100):
                values = (value * chance.uniform(0.9, 1.1) for value, _ in METER.values())
                server.units[1] = floats(INPUT, 10, *values, low_first=True)
                assert (await meter.read()).keys() <= meter.bad()
            assert "word order or address is probably wrong" in meter.device.warning
        async with client(server.url, registers=meter_table(tmp_path, order="CDAB")) as meter:
            await meter.read()
            assert not meter.bad()


async def test_floats_that_are_read_one_register_late_are_untrusted(tmp_path):
    async with (
        FakeServer(meter_values() | {(INPUT, 20): 0}) as server,
        client(server.url, registers=meter_table(tmp_path, start=11)) as meter,
    ):
        assert (await meter.read()).keys() == meter.bad() == METER.keys()


async def test_one_absurd_float_leaves_the_others_trusted(tmp_path):
    async with (
        FakeServer(meter_values() | floats(INPUT, 12, 4.5, low_first=True)) as server,
        client(server.url, registers=meter_table(tmp_path)) as meter,
    ):
        await meter.read()
        assert meter.bad() == {"Current"}
        (hint,) = await meter.device.hints()
        assert "fix for the whole table" not in hint
        assert 'fix for this row: word_order "low first" (Current = 4.5 A)' in hint


@pytest.mark.parametrize(
    ("start", "low_first", "fix"),
    [
        (10, True, 'word_order "low first"'),
        (11, False, "addresses 1 lower"),
        (9, False, "addresses 1 higher"),
    ],
)
@pytest.mark.parametrize("has_holes", [True, False])
async def test_probe_finds_a_wrong_word_order_or_offset(tmp_path, start, low_first, fix, has_holes):
    around = {} if has_holes else {(INPUT, at): 0 for at in range(30)}
    async with (
        FakeServer(around | meter_values(low_first=low_first)) as server,
        client(server.url, registers=meter_table(tmp_path, start)) as meter,
    ):
        (hint,) = await meter.device.hints()
        assert f"Likely fix for the whole table: {fix} (Voltage = 231.47 V" in hint


async def test_probe_does_not_take_the_next_phase_for_a_fix(tmp_path):
    table = tmp_path / "one.csv"
    table.write_text(
        "name,table,address,type,word_order,scale,unit\nVoltage,input,0,float32,low first,1,V"
    )
    async with (
        FakeServer(floats(INPUT, 0, 230.1, 230.2)) as server,
        client(server.url, registers=table) as meter,
    ):
        (hint,) = await meter.device.hints()
        assert 'whole table: word_order "high first" (Voltage = 230.1 V). Also plausible' in hint


@pytest.mark.parametrize("elsewhere", [{}, {(HOLDING, at): 0 for at in range(40000, 40030)}])
async def test_modicon_numbers_that_are_taken_for_addresses_give_no_readings(tmp_path, elsewhere):
    table = meter_table(tmp_path, 40011, table="holding")
    async with FakeServer(meter_values(HOLDING) | elsewhere) as server:
        async with client(server.url, registers=table) as meter:
            with pytest.raises(UserError, match='set addressing = "modicon"'):
                await meter.read()
        async with client(server.url, registers=table, addressing="modicon") as meter:
            assert await meter.read() == {name: value for name, (value, _) in METER.items()}


async def test_a_device_may_really_have_registers_at_40001(tmp_path):
    async with (
        FakeServer({(HOLDING, 40001): 7, (HOLDING, 0): 8}) as server,
        client(server.url, registers=write_table(tmp_path, "x,holding,40001,int16")) as meter,
    ):
        assert await meter.read() == {"x": 7}
