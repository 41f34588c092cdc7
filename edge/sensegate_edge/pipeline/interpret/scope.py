"""What a value inherits from the objects around it, while `schema_inference` walks a message."""

import re
from collections.abc import Mapping
from itertools import islice
from types import MappingProxyType
from typing import NamedTuple

from sensegate_edge.pipeline.interpret import keywords
from sensegate_edge.pipeline.interpret.declared_units import DeclaredUnits, Scale
from sensegate_edge.pipeline.interpret.device_and_time import DeviceSource
from sensegate_edge.pipeline.interpret.key_patterns import names_quantity
from sensegate_edge.pipeline.interpret.named_values import NamedValue
from sensegate_edge.pipeline.interpret.payload_times import TimeSource
from sensegate_edge.pipeline.interpret.schema import Hints
from sensegate_edge.pipeline.interpret.tabular import ROWS, TableContext
from sensegate_edge.pipeline.interpret.tree import Node, normalise_key
from sensegate_models.attributes.vocabulary import OTHER
from sensegate_models.attributes.words import MAX_NAME_LENGTH

_MAX_SIBLINGS, _MAX_HINTS, _MAX_PARENTS = 24, 16, 6
_is_of_amperes = re.compile("phase|line|neutral|total|av|m[aie]|unit|ch|in|out|string").match
SETTING_ROLE = (OTHER, "it is among settings, not measurements")


class Scope(NamedTuple):
    """What a node inherits from the objects around it."""

    device: DeviceSource = DeviceSource()
    device_is_certain: bool = False
    times: tuple[TimeSource, ...] = ()
    table: TableContext = TableContext()
    parents: tuple[str, ...] = ()
    stable_path: tuple[str, ...] = ()
    siblings: tuple[str, ...] = ()
    # For values with no name of their own:
    names: tuple[str, ...] = ()
    unit: str | None = None
    scale: Scale | None = None
    # For values with a name of their own:
    named_value: str | None = None  # the name of the value beside them, which is not theirs
    units: tuple[dict[str, str], ...] = ()
    hints: Hints = ()
    declared: DeclaredUnits | None = None
    legend: Mapping[str, str] = MappingProxyType({})  # names for numbered keys, by their tags
    role: tuple[str, str] | None = None
    in_envelope: bool = False


def enter_object(scope: Scope, child: Node, is_value: bool) -> Scope:
    """The scope inside a nested object, whose key becomes a parent unless it is a container."""
    key = child.key[-MAX_NAME_LENGTH:]
    scope = scope._replace(
        stable_path=(*scope.stable_path, key) if key and key != ROWS else scope.stable_path,
        in_envelope=scope.in_envelope or child.tag in keywords.ENVELOPES,
    )
    # "current" is a quantity if it wraps a value, and otherwise means "now".
    is_amperes = child.tag == "current" and (
        child.inner() or all(len(tag) < 4 or _is_of_amperes(tag) for tag in child.singles())
    )
    if is_value or (child.tag in keywords.CONTAINERS and not is_amperes):
        return scope
    parents = (*scope.parents, key)[-_MAX_PARENTS:]
    if child.tag.isdigit() or child.tag in keywords.STATISTICS:
        names = tuple(f"{name} {key}" for name in scope.names)
        if names:
            return scope._replace(names=names, parents=scope.parents[:-1])
    scale = scope.declared.scale_of(key) if scope.declared else None
    return scope._replace(parents=parents, names=(key,), unit=None, scale=scale)


def with_declarations(
    scope: Scope,
    node: Node,
    named_value: NamedValue,
    declared: DeclaredUnits,
    labels: tuple[str, ...],
) -> Scope:
    """The scope with the names, units and scales that an object declares for its members."""
    hints = [("", unit) for unit in (named_value.unit,) if unit]
    hints += islice(declared.units.items(), _MAX_HINTS)
    added = (*labels, *named_value.names[:1])
    keys = (group[0].key[-MAX_NAME_LENGTH:] for group in node.members.values())
    # The key above a named value is a second name for it only if it says what is measured.
    outer_names = filter(names_quantity, scope.names) if named_value.names else scope.names
    return scope._replace(
        parents=(*scope.parents, *added)[-_MAX_PARENTS:],
        stable_path=(*scope.stable_path, *added),
        siblings=scope.siblings if named_value.value else tuple(islice(keys, _MAX_SIBLINGS)),
        names=(*named_value.names, *outer_names)[:_MAX_PARENTS],
        named_value=named_value.names[0] if named_value.names else None,
        unit=named_value.unit or scope.unit,
        scale=named_value.scale or declared.scales.get("") or scope.scale,
        units=(declared.units, *scope.units) if declared.units else scope.units,
        hints=(*hints, *scope.hints)[:_MAX_HINTS] if hints else scope.hints,
        declared=declared if declared.scales else scope.declared,
        role=scope.role
        or (SETTING_ROLE if normalise_key("".join(added)) in keywords.SETTINGS else None),
    )
