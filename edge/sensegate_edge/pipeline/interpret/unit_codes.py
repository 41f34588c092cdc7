"""The numeric codes by which BACnet and DLMS name units, and LwM2M names quantities."""

import re

# ASHRAE 135, BACnetEngineeringUnits.
BACNET_UNITS = {
    2: "mA", 3: "A", 5: "V", 6: "kV", 16: "J", 17: "kJ", 18: "Wh", 19: "kWh", 20: "BTU",
    27: "Hz", 29: "%RH", 30: "mm", 31: "m", 32: "in", 33: "ft", 35: "W/m2", 37: "lx", 38: "fc",
    47: "W", 48: "kW", 49: "MW", 53: "Pa", 54: "kPa", 55: "bar", 56: "psi", 58: "inH2O",
    61: "inHg", 62: "degC", 63: "K", 64: "degF", 74: "m/s", 75: "km/h", 78: "mph", 80: "m3",
    82: "l", 83: "gal", 90: "deg", 95: "", 96: "ppm", 97: "ppb", 98: "%", 124: "mV", 133: "hPa",
    134: "mbar", 146: "MWh",
    8: "VA", 9: "kVA", 10: "MVA", 11: "var", 12: "kvar", 13: "Mvar", 15: "", 21: "therm",
    39: "kg", 40: "lb", 41: "tonne", 50: "BTU/h", 51: "hp", 52: "tonref", 57: "cmH2O", 59: "mmHg",
    70: "d", 71: "h", 72: "min", 73: "s", 76: "ft/s", 77: "ft/min", 79: "ft3", 81: "impgal",
    84: "cfm", 85: "m3/s", 86: "impgal/min", 87: "l/s", 88: "l/min", 89: "gal/min", 104: "rpm",
    118: "cm", 126: "MJ", 129: "kHz", 132: "mW", 135: "m3/h", 136: "l/h", 142: "cfs",
    147: "kBTU", 157: "kBTU/h", 159: "ms", 165: "m3/min",
    46: "lb/h", 122: "kOhm", 137: "kWh/m2", 139: "MJ/m2", 166: "m/s2", 203: "varh", 204: "kvarh",
    207: "permille", 232: "dBA", 240: "kVAh", 242: "varh", 243: "kvarh",
}  # fmt: skip
# IEC 62056-6-2, which SML meters follow too.
DLMS_UNITS = {
    4: "d", 5: "h", 6: "min", 7: "s", 8: "deg", 11: "m", 12: "m/s", 16: "m3/h", 17: "m3/d",
    18: "m3/d", 20: "kg", 56: "%",
    9: "degC", 13: "m3", 14: "m3", 15: "m3/h", 19: "l", 23: "Pa", 24: "bar", 25: "J", 27: "W",
    28: "VA", 29: "var", 30: "Wh", 31: "VAh", 32: "varh", 33: "A", 35: "V", 44: "Hz", 52: "K",
    255: "",
}  # fmt: skip

# OMA LwM2M: an object, an instance, and the resource that holds a sensor's value.
# What the numbers mean is in the lexicon.
is_lwm2m_path = re.compile(r"(?:^|/)33\d\d/\d+/(?:5700|5500|5601|5602)$").search
