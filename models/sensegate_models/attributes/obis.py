"""OBIS codes (IEC 62056-61), by which meters name their registers: A-B:C.D.E*F."""

import re

_CODE = re.compile(
    r"(?:obis[\W_]?)?(?:(\d)[-_.]\d[:_.])?(\d{1,2})[._](\d{1,2})[._]\d{1,2}(?:[*._]\d{1,3})?",
    re.IGNORECASE | re.ASCII,
)
_HEX_CODE = re.compile(r"0([01])00([0-9a-f]{2})([0-9a-f]{2})[0-9a-f]{2}ff", re.IGNORECASE)

_ELECTRICITY = 1
_PHASES = (0, 20, 40, 60)  # added to group C for the total, L1, L2 and L3
_ACTIVE = (1, 2, 15, 16, 21, 22, 35, 36, 41, 42, 55, 56, 61, 62, 75, 76)
# By group C, the quantity, and group D: 7 is its present value, 8 its integral over time.
_REGISTERS = {
    **{(c, d): "topic.power" for c in _ACTIVE for d in (4, 6, 7)},
    **{(c, d): "topic.energy" for c in _ACTIVE for d in (8, 9, 29)},
    **{(c, 7): "topic.amps" for c in (11, 31, 51, 71, 91)},
    **{(c, 7): "topic.voltage" for c in (12, 32, 52, 72)},
    **{(c + phase, 7): "topic.reactive" for c in range(3, 9) for phase in _PHASES},
    **{(c + phase, 7): "topic.apparent" for c in (9, 10) for phase in _PHASES},
    **{(13 + phase, 7): "topic.pf" for phase in _PHASES},
    **{(14 + phase, 7): "topic.frequency" for phase in _PHASES},
    (24, 2): "topic.volume",  # a gas or water meter behind a P1 port
    (96, 1): "topic.serial",
    (1, 0): "topic.timestamp",
}


def obis_concept(name: str) -> str | None:
    """The lexicon's concept for a name that is an OBIS code."""
    if code := _CODE.fullmatch(name):
        medium, quantity, processing = int(code[1] or _ELECTRICITY), int(code[2]), int(code[3])
    elif code := _HEX_CODE.fullmatch(name):
        medium, quantity, processing = (int(group, 16) for group in code.groups())
    else:
        return None
    if medium > _ELECTRICITY:  # other media number their registers differently
        return "topic.reading"
    return _REGISTERS.get((quantity, processing), "foreign.misc")
