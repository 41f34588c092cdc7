"""SunSpec discovery and decoding. The register images are encoded by pysunspec2."""

import random
from collections import Counter
from contextlib import suppress

import pytest
from sunspec2.device import Model

from sensegate_common.errors import UserError
from sensegate_edge.core.senses import sense_of
from sensegate_edge.inputs.modbus.sunspec.chain import ModelHeader
from sensegate_edge.inputs.modbus.sunspec.meanings import RULES, meaning_of
from sensegate_edge.inputs.modbus.sunspec.models import lay_out
from sensegate_models.attributes.vocabulary import STANDARD
from support.modbus import HOLDING, FakeServer, client, common, model, registers, sunspec

INVERTER = model(103, W=5000, W_SF=0)
VENDOR = b"\xfa\x7b\0\3" + bytes(6)


async def meanings(*models, **chain):
    """Each value by its device, attribute and channel."""
    async with FakeServer(sunspec(*models, **chain)) as server, client(server.url) as unit:
        await unit.read()
    found = [((name, one.attribute, one.channel), value) for name, one, value in unit.readings()]
    assert len(dict(found)) == len(found)
    return dict(found)


async def of_one_device(*models):
    return {key[1:]: value for key, value in (await meanings(common(), *models)).items()}


@pytest.mark.parametrize("base", [40000, 0, 50000])
@pytest.mark.parametrize("end", [b"\xff\xff\0\0", b"\xff\xff", b"", bytes(4), b"\0\x67\xff\xff"])
async def test_it_finds_each_base_skips_vendor_models_and_stops_at_any_end(base, end):
    found = await meanings(common(), VENDOR, INVERTER, base=base, end=end)
    assert found == {("Acme Sun 5 A1", "power", "generated"): 5000}


async def test_an_inverter_with_its_strings_storage_and_ratings():
    inverter = {"A": 1234, "AphA": 411, "A_SF": -2, "PPVphAB": 4001, "PhVphC": 2299, "V_SF": -1}
    inverter |= {"W": 85, "W_SF": 2, "WH": 7_000_000, "WH_SF": 1, "Hz": 5002, "Hz_SF": -2}
    inverter |= {"DCW": 8700, "DCW_SF": 0, "TmpSnk": -52, "Tmp_SF": -1}
    modules = [{"DCW": 4000}, {"DCW": 4700}, {"IDStr": "StDisCha 4", "DCW": 100}]
    assert await of_one_device(
        model(103, **inverter),
        model(120, WRtg=10_000, WRtg_SF=0),
        model(122, ActWh=70_000_000),
        model(124, WChaMax=5000, WChaMax_SF=0, ChaState=805, ChaState_SF=-1),
        model(160, DCW_SF=0, module=modules),
    ) == {
        ("current", None): 12.34,
        ("current", "L1"): 4.11,
        ("frequency", None): 50.02,
        ("voltage", "L1-L2"): 400.1,
        ("voltage", "L3"): 229.9,
        ("power", "generated"): 8500,
        ("energy", "generated"): 70_000_000,
        ("power", "dc"): 8700,
        ("power", "dc 1"): 4000,
        ("power", "dc 2"): 4700,
        ("power", "discharged 3"): 100,
        ("device_temperature", "heat sink"): -5.2,
        ("battery_level", None): 80.5,
    }


async def test_the_700_series_and_a_weather_station():
    ac = model(701, W=300, WL2=100, W_SF=1, TotWhInj=2**40, TotWh_SF=0, PF=-950, PF_SF=-3)
    dc = model(714, NPrt=1, DCV_SF=-1, Prt=[{"DCV": 4005}])
    weather = model(307, TmpAmb=-35, WndDir=270)
    assert await of_one_device(ac, model(702, WMaxRtg=9, W_SF=3), dc, weather) == {
        ("power", "generated"): 3000,
        ("power", "generated L2"): 1000,
        ("energy", "generated"): 2**40,
        ("power_factor", None): -0.95,
        ("voltage", "dc 1"): 400.5,
        ("temperature", "outdoor"): -3.5,
        ("wind_direction", None): 270,
    }


@pytest.mark.parametrize("second_common", [common("M7", "Meter"), b""])
async def test_a_meter_behind_an_inverter_is_its_own_device(second_common):
    meter = model(213, W=-250.5, TotWhImp=1000.0, TotWhExp=300.0, TotWhExpPhB=100.0)
    name = "Acme Meter M7" if second_common else "Acme Sun 5 A1 meter"
    assert await meanings(common(), INVERTER, second_common, meter) == {
        ("Acme Sun 5 A1", "power", "generated"): 5000,
        (name, "power", None): -250.5,
        (name, "energy", "import"): 1000,
        (name, "energy", "export"): 300,
        (name, "energy", "export L2"): 100,
    }


async def test_meters_without_serial_numbers_are_told_apart():
    meter = common("", "Meter") + model(203, W=1, W_SF=0)
    first, second = (key[0] for key in await meanings(meter, meter))
    assert first.startswith("Acme Meter 127.0.0.1:")
    assert second == f"{first} 2"


async def test_markers_zero_accumulators_and_bad_scale_factors_make_no_reading():
    points = {"W": -32768, "W_SF": 0, "A": 65535, "A_SF": 0, "WH": 0, "WH_SF": 0}
    points |= {"Hz": 5000, "VA": 1, "VA_SF": 11, "DCW": 0, "DCW_SF": 0}
    assert await of_one_device(model(103, **points), model(113)) == {("power", "dc"): 0}


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ({"PF": -97.5}, -0.975),
        ({"PF": 0.975}, 0.975),
        ({"PF": 1.0, "W": 500.0, "VA": 500.0}, 1),
        ({"PF": 0.8, "W": 4.0, "VA": 500.0}, 0.008),
    ],
)
async def test_a_power_factor_may_be_in_percent_or_a_fraction(points, expected):
    assert (await of_one_device(model(113, **points)))["power_factor", None] == expected


@pytest.mark.parametrize("max_count", [125, 20])
async def test_a_value_never_meets_the_scale_factor_of_another_moment(max_count):
    chance = random.Random(3)
    images = [
        sunspec(common(), model(701, W=watts, W_SF=factor), model(203, W=watts, W_SF=factor))
        for watts, factor in ((5000, 0), (500, 1))
    ]
    async with FakeServer(images[0], max_count=max_count) as server, client(server.url) as unit:
        await unit.read()
        seen = Counter()
        for _ in range(30):
            moment = len(server.requests) + chance.randrange(30)

            def switch(request, frame, moment=moment):
                if len(server.requests) == moment:
                    images.reverse()
                    server.units[1] = images[0]
                return frame

            server.tamper = switch
            await unit.read()
            seen.update(value for _, _, value in unit.readings())
        assert seen == {5000: 60}


async def test_a_replaced_device_or_a_moved_model_is_noticed_at_once():
    async with FakeServer(sunspec(common(), INVERTER)) as server, client(server.url) as unit:
        await unit.read()
        server.units[1] = sunspec(common("B2"), INVERTER)
        await unit.read()
        assert unit.updates[0].point_set.device == "Acme Sun 5 B2"
        server.units[1] = sunspec(common("B2"), model(113, W=12.5))
        assert await unit.read() == {"W": 12.5}


async def test_probe_goes_on_past_a_base_that_gets_no_answer():
    async with (
        FakeServer(sunspec(common(), INVERTER, base=0), is_rtu=True) as server,
        client(server.url, is_one_read=True, timeout_seconds=1) as unit,
    ):
        server.tamper = lambda request, frame: b"" if request[2] == 40000 else frame
        assert await unit.read() == {"W": 5000}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({(HOLDING, at): 0 for at in range(9)}, "no SunSpec marker"),
        (sunspec(common(), VENDOR), r"no SunSpec model with measurements, only \[1, 64123\]"),
        (sunspec(b"\x01\x2f\x4e\x20"), "claim over 5,000 points"),
    ],
)
async def test_a_device_with_nothing_to_read_names_the_cause(values, cause):
    async with FakeServer(values) as server, client(server.url) as unit:
        with pytest.raises(UserError, match=cause):
            await unit.read()


async def test_an_endless_chain_is_cut_off():
    async with (
        FakeServer(sunspec(INVERTER, *[VENDOR] * 500)) as server,
        client(server.url) as unit,
    ):
        assert await unit.read() == {"W": 5000}
        assert "first 200" in unit.device.warning
        assert len(server.requests) < 210


async def test_random_models_never_crash():
    chance = random.Random(4)
    async with FakeServer({}) as server:
        for number in (1, *RULES) * 2:
            length = chance.randrange(200)
            data = number.to_bytes(2) + length.to_bytes(2) + chance.randbytes(2 * length)
            server.units[1] = registers(HOLDING, 40000, b"SunS" + data + INVERTER)
            async with client(server.url) as unit:
                with suppress(UserError):
                    await unit.read()
                assert unit.readings()


@pytest.mark.parametrize("number", RULES)
def test_each_meaning_has_the_unit_of_its_definition_and_a_channel_of_its_own(number):
    units = {"degC": "C", "m/s": "mps", "hPa": "HPa", "%": "Pct", "deg": "Degrees", "var": "Var"}
    found = [(meaning_of(number, one), one) for one in lay_out(ModelHeader(number, 0, 180))]
    found = [(meaning, one) for meaning, one in found if meaning and meaning.attribute != "other"]
    assert max(Counter((one.attribute, one.channel) for one, _ in found).values(), default=1) == 1
    for (attribute, unit, channel), point in found:
        assert attribute in STANDARD
        assert not unit or point.units in (unit, units.get(unit)) or point.units.startswith("%")
        if (
            attribute in ("energy", "power")
            and number in (101, 113, 701)
            and "DC" not in point.name
        ):
            sense = sense_of(attribute, channel, f"/{number}/{point.name}")
            assert sense.name == (None if "Abs" in point.name else "generated")
            assert len(sense.part) == point.name[-1].isdigit()


@pytest.mark.parametrize("number", [101, 103, 113, 124, 203, 213, 307, 308, 701, 713, 802])
def test_random_registers_are_decoded_as_pysunspec2_decodes_them(number):
    chance, length = random.Random(number), len(model(number)) // 2 - 2
    points = [one for one in lay_out(ModelHeader(number, 0, length)) if meaning_of(number, one)]
    for _ in range(10):
        words = [
            chance.choice((1, 2, 0xFFFE, 0x8000, chance.randrange(999))) for _ in range(length)
        ]
        image = b"".join(word.to_bytes(2) for word in (number, length, *words))
        theirs = Model(number, data=image)
        for point in points:
            spans = [point.span, *([point.scale_factor] * isinstance(point.scale_factor, tuple))]
            value = point.number({one: image[2 * one.start : 2 * one.end] for one in spans})
            other = theirs.points[point.name]
            factor = (
                theirs.points[other.sf].value if other.sf in theirs.points else other.sf_value or 0
            )
            if other.value is None or factor is None or abs(factor) > 10:
                assert value is None
            else:
                assert value == pytest.approx(other.value * 10.0**factor)
