"""Encodes releases as SenML in JSON (RFC 8428).

A pack that uses a secondary unit of RFC 8798, such as ppm or kWh, says so with `"bver": 26`, as
RFC 9100 requires. Any other pack is plain version 10, which every reader accepts.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import orjson

from sensegate_edge.core.readings import Place, Released
from sensegate_edge.formats.encoders import Format
from sensegate_edge.formats.encoders.rows import Row, rows

_VALUE_LABELS = {bool: "vb", str: "vs", int: "v", float: "v"}
_UNITS = {"degC": "Cel", "%": "/100"}
_UNITS_OF_ATTRIBUTES = {
    ("humidity", "%"): "%RH",
    ("battery_level", "%"): "%EL",
    ("latitude", "deg"): "lat",
    ("longitude", "deg"): "lon",
}
# IANA's registry of secondary units.
_SECONDARY_UNIT_SYMBOLS = (
    "ms min h MHz kW kVA kvar Ah Wh kWh varh kvarh kVAh Wh/km KiB GB Mbit/s B/s MB/s mV mA dBm "
    "ug/m3 mm/h m/h ppm /100 /1000 hPa mm cm km km/h ppb ppt VAh mg/l ug/l g/l"
)
_SECONDARY_UNITS = frozenset(_SECONDARY_UNIT_SYMBOLS.split())
_VERSION_WITH_SECONDARY_UNITS = 26
# Readers ignore unknown labels, unless they end in an underscore.
_EXTENSIONS = ("trust", "verdict", "reason", "unit_guessed", "unit_doubtful", *Place._fields)


class PackFormat(Format):
    """A SenML format. The first record of a pack gives the version for all of them."""

    def document(self, releases: Iterable[Released]) -> bytes:
        body = self.separator.join(self._parts(releases))
        return body and self.opening + body + self.closing

    def stream(self, releases: Iterable[Released]) -> Iterator[bytes]:
        """It gives nothing before the last release, on which the version may depend."""
        yield self.opening + self.separator.join(self._parts(releases)) + self.closing + b"\n"

    def encode_records(self, found: list[Row]) -> bytes:
        return orjson.dumps(found)[1:-1]

    def _parts(self, releases: Iterable[Released]) -> list[bytes]:
        parts: list[bytes] = []
        first: list[Row] = []
        has_secondary_units = False
        for found in filter(None, map(records, releases)):
            first = first or found
            has_secondary_units |= any(one.get("u") in _SECONDARY_UNITS for one in found)
            parts.append(self.encode_records(found))
        if has_secondary_units:
            first[0] = {"bver": _VERSION_WITH_SECONDARY_UNITS, **first[0]}
            parts[0] = self.encode_records(first)
        return parts


def records(release: Released) -> list[Row]:
    """A release's SenML records. A record must have a value, so null readings are left out."""
    found = [_record(row) for row in rows(release) if row["value"] is not None]
    if release.time_unknown:
        found = [record | {"time_unknown": True} for record in found]
    if found:
        # Bases last until the next, so every release sets both, even to nothing.
        owner = [release.device] if release.device else filter(None, release.place)
        base = "".join(f"{_name(part)}/" for part in owner)
        found[0] = {"bn": base, "bt": round(release.time or 0, 3), **found[0]}
    return found


def _record(row: Row) -> Row:
    attribute, channel, unit = row["attribute"], row["channel"], row["unit"]
    record: Row = {"n": _name(attribute if channel is None else f"{attribute}/{channel}")}
    if unit:
        record["u"] = _UNITS_OF_ATTRIBUTES.get((attribute, unit)) or _UNITS.get(unit, unit)
    record[_VALUE_LABELS[type(row["value"])]] = row["value"]
    return record | {key: row[key] for key in _EXTENSIONS if row.get(key) is not None}


@lru_cache(maxsize=4096)
def _name(text: str) -> str:
    """Section 4.5.1 allows few characters in a name, and fewer at its start."""
    name = re.sub(r"[^A-Za-z0-9:./_-]", lambda found: f"_{ord(found[0]):x}", text)
    return name if name[:1].isalnum() else f"x{name}"


def encode(release: Released) -> bytes:
    return orjson.dumps(records(release))[1:-1]


FORMAT = PackFormat("application/senml+json", encode, b"[", b",", b"]")
