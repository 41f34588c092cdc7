import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_models.attributes.units import converter, parse_unit
from sensegate_models.attributes.vocabulary import STANDARD

SPELLINGS = {
    "degC": ["°C", "℃", "ºC", "Cel", "CEL", "degrees-celsius", "degreesCelsius", "Grad Celsius"],
    "degF": ["obix:units/fahrenheit", "[degF]", "FAH", "http://qudt.org/vocab/unit/DEG_F"],
    "ug/m3": ["µg/m³", "μg/m^3", "GQ", "micrograms-per-cubic-meter", "ug m-3"],
    "m/s": ["m s-1", "metres per second", "MTS", "wmoUnit:m_s-1"],
    "kWh": ["KWH", "kilowatt_hours", "kW·h", "kilowattHours"],
    "%": ["%RH", "% r.F.", "P1", "percent-relative-humidity"],
    "mW": ["mW", "mw"],
    "MW": ["MW", "Mw"],
    "mWh": ["mWH", "mW·h"],
    "MWh": ["MWH", "Mwh"],
    "ml": ["mL", "ml", "millilitres"],
    "Ml": ["ML", "Ml", "(ML)", "megalitres"],
    "mPa": ["mPa", "mPA"],
    "MPa": ["MPA", "Mpa", "mpa"],
    "mJ": ["mJ"],
    "mHz": ["mHz"],
    "mm": ["MM"],
    "dB": ["dB(A)"],
    "m3/h": ["m³/h", "CMH", "cubic-meters-per-hour", "m3 h-1"],
    "cfm": ["CFM", "ft³/min", "cubicFeetPerMinute"],
    "l/s": ["L/s", "liters-per-second"],
    "gal/min": ["GPM", "us-gallons-per-minute"],
    "kvar": ["kVAr", "KVAR", "kilovolt-amperes-reactive"],
    "Mvar": ["MVAr"],
    "inH2O": ["in. w.c.", "inH₂O", '"WC', "inches-of-water"],
    "uS/cm": ["µS/cm", "μS/cm", "microsiemens per centimeter"],
    "pCi/L": ["pCi/l"],
    "rpm": ["RPM", "U/min", "min-1", "revolutions-per-minute"],
    "h": ["hrs", "Std.", "Hours"],
}


@pytest.mark.parametrize("symbol", SPELLINGS)
def test_spellings(symbol):
    assert {parse_unit(text).symbol for text in SPELLINGS[symbol]} == {symbol}


def test_canonical_units_spell_themselves():
    units = {attribute.unit for attribute in STANDARD.values()} - {None}
    assert {parse_unit(unit).symbol for unit in units} == units


@pytest.mark.parametrize("text", ["", "-", "kitchen", "MV", "MA", "Mm", "mCal", "x" * 1000])
def test_what_is_no_unit(text):
    assert parse_unit(text) is None


@pytest.mark.parametrize(
    ("value", "source", "target", "expected"),
    [
        (70.7, "degF", "degC", 21.5),
        (21.5, "degC", "degF", 70.7),
        (294.65, "K", "degC", 21.5),
        (101325, "Pa", "hPa", 1013.25),
        (3.6, "GJ", "kWh", 1000),
        (36, "km/h", "m/s", 10),
        (0.3, "ppm", "ppb", 300),
        (-100, "dBW", "dBm", -70),
        (1000, "cfm", "m3/h", 1699.01079552),
        (2, "pCi/L", "Bq/m3", 74),
        (1.2, "mS/cm", "uS/cm", 1200),
        (100, "lb", "kg", 45.359237),
        (0.5, "in/h", "mm/h", 12.7),
        (90, "minutes", "h", 1.5),
        (1.5, "kVA", "VA", 1500),
    ],
)
def test_conversions_have_no_rounding_error(value, source, target, expected):
    assert converter(source, target)(value) == expected


@pytest.mark.parametrize(("source", "cause"), [("kW", "measures power"), ("zork", "not a known")])
def test_a_failed_conversion_names_the_cause(source, cause):
    with pytest.raises(ValueError, match=cause):
        converter(source, "kWh")


@given(st.text())
def test_any_text_is_a_unit_or_none(text):
    unit = parse_unit(text)
    assert unit is None or parse_unit(unit.symbol) == unit
