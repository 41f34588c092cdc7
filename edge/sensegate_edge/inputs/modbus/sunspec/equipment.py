"""One piece of equipment in a SunSpec chain, such as an inverter or the meter behind it."""

from collections.abc import Mapping, Sequence

from sensegate_edge.core.points import Point, PointSet, PointUpdate
from sensegate_edge.core.readings import Value
from sensegate_edge.inputs.modbus.plausibility import MAX_FLOAT
from sensegate_edge.inputs.modbus.registers import Span
from sensegate_edge.inputs.modbus.sunspec.chain import ModelHeader
from sensegate_edge.inputs.modbus.sunspec.meanings import meaning_of
from sensegate_edge.inputs.modbus.sunspec.models import ModelPoint
from sensegate_models.attributes.vocabulary import OTHER

Registers = Mapping[Span, bytes]
Models = Sequence[tuple[ModelHeader, Sequence[ModelPoint]]]

_MAX_FRACTION = 1.05  # a power factor above this is in percent


class Equipment:
    """Turns the registers of some models into points.

    Where two models give one quantity, as 103 and 701 do, the first that has a value is used.

    Args:
        data: The models' registers at discovery.
    """

    def __init__(self, name: str, models: Models, data: Registers) -> None:
        chosen: dict[object, tuple[Point, ModelPoint]] = {}
        for header, points in models:
            labels = {one.block: one.text(data).lower() for one in points if one.name == "IDStr"}
            for source in points:
                if meaning := meaning_of(header.id, source, labels.get(source.block, "")):
                    attribute, unit, channel = meaning
                    block = f"{source.group}/{source.block}/" if source.group else ""
                    path = f"/{header.id}/{block}{source.name}"
                    key = path if attribute == OTHER else (attribute, channel)
                    rival = chosen[key][1] if key in chosen else None
                    if not rival or (
                        rival.number(data) is None and source.number(data) is not None
                    ):
                        point = Point(path, source.name, source.label, unit, attribute, channel)
                        chosen[key] = point, source
        self._sources = [source for _, source in chosen.values()]
        described = tuple(point for point, _ in chosen.values())
        self.point_set = PointSet(f"modbus/{name}", name, "SunSpec", described)
        self._power_factors = _find_power_factors(described)
        self._has_sent_percent = False

    def update(self, data: Registers, arrival: float) -> PointUpdate:
        numbers = [source.number(data) for source in self._sources]
        for at, power, apparent in self._power_factors:
            if factor := numbers[at]:
                watts, volt_amperes = (
                    None if one is None else numbers[one] for one in (power, apparent)
                )
                numbers[at] = self._as_fraction(factor, watts, volt_amperes)
        bad = [at for at, one in enumerate(numbers) if type(one) is float and abs(one) > MAX_FLOAT]
        values: list[Value] = list(numbers)
        return PointUpdate(self.point_set, values, arrival, bad_quality=bad)

    def _as_fraction(self, factor: float, watts: float | None, volt_amperes: float | None) -> float:
        """Makers send a power factor in percent or as a fraction, whatever the model says."""
        size = abs(factor)
        if size > _MAX_FRACTION:
            is_percent = self._has_sent_percent = True
        elif watts is not None and volt_amperes:
            ratio = abs(watts / volt_amperes)
            is_percent = ratio < size / 10 and (self._has_sent_percent or watts != 0)
        else:
            is_percent = self._has_sent_percent
        return round(factor / 100, 9) if is_percent else factor


def _find_power_factors(points: Sequence[Point]) -> list[tuple[int, int | None, int | None]]:
    """The position of each power factor, and of the active and apparent power of its phase."""
    positions = {point.path.upper(): at for at, point in enumerate(points)}
    return [
        (at, *(positions.get(point.path.upper().replace("/PF", name)) for name in ("/W", "/VA")))  # type: ignore[misc]
        for at, point in enumerate(points)
        if point.attribute == "power_factor"
    ]
