"""Infers a message's schema by walking its tree.

Names, units, scale factors, devices and times can stand anywhere above or beside a value. The walk
carries them down in a `Scope`, and groups the values by device and time into records.
"""

from functools import cached_property

from sensegate_edge.pipeline.interpret import key_patterns, keywords, regrouping, senml
from sensegate_edge.pipeline.interpret.companions import DESCRIPTION_ROLE, mark_by_key
from sensegate_edge.pipeline.interpret.declared_units import DeclaredUnits, Scale
from sensegate_edge.pipeline.interpret.device_and_time import (
    MAX_ID_LENGTH,
    ConfiguredAttribute,
    DeviceAndTimeFinder,
    DeviceSource,
    looks_like_id,
    looks_like_time,
)
from sensegate_edge.pipeline.interpret.named_values import (
    TARGETS,
    NamedValue,
    find_named_value,
    label_of,
)
from sensegate_edge.pipeline.interpret.payload_times import TimeSource
from sensegate_edge.pipeline.interpret.quality_flags import find_quality_flags
from sensegate_edge.pipeline.interpret.repeated_items import (
    MAX_TIME_SOURCES,
    Item,
    ItemTemplates,
    shape_of,
)
from sensegate_edge.pipeline.interpret.schema import (
    FieldGroup,
    FieldSchema,
    RecordSchema,
    group_records,
)
from sensegate_edge.pipeline.interpret.scope import (
    SETTING_ROLE,
    Scope,
    enter_object,
    with_declarations,
)
from sensegate_edge.pipeline.interpret.tabular import ROWS, expand_tables
from sensegate_edge.pipeline.interpret.topic_names import is_quantity, topic_name
from sensegate_edge.pipeline.interpret.tree import Node, ValueReader, normalise_key
from sensegate_models.attributes.words import MAX_NAME_LENGTH

_UNIT_ROLE = ("unit", "it gives a unit")


def infer_schema(
    root: Node, reader: ValueReader, configured: ConfiguredAttribute | None
) -> tuple[RecordSchema, ...]:
    """The records of a message.

    Args:
        root: The message's tree, which this rewrites.
        reader: Gives the values and the topic, and notes which ones were used.
        configured: Looks up the operator's rules, if there are any.
    """
    walker = _SchemaWalker(root, reader, DeviceAndTimeFinder(reader, configured))
    if root.is_leaf and not root.key:
        device, name, parents = topic_name(reader.topic())
        scope = Scope(DeviceSource(name=device or "unknown"), names=(name,), parents=parents)
        walker.leaf(root, scope._replace(stable_path=(*parents, name)), True)
    elif root.is_leaf:
        walker.leaf(root, Scope(), root.tag in keywords.VALUES)
    else:
        role = SETTING_ROLE if root.tag in keywords.SETTINGS else None
        names = (root.key,) if root.key and root.tag not in keywords.CONTAINERS else ()
        walker.object(root, Scope(names=names, role=role), is_root=True)
    return group_records(walker.found, find_quality_flags(root))


class _SchemaWalker:
    """Visits the nodes, and collects the fields in `found` with their devices and times."""

    def __init__(self, root: Node, reader: ValueReader, finder: DeviceAndTimeFinder) -> None:
        self._root, self._reader, self._finder = root, reader, finder
        self.found: list[FieldGroup] = []
        self._numbered: set[Node] = set()  # items that only their position tells apart

    @cached_property
    def _tags_with_fractions(self) -> set[str]:
        """The keys whose values have decimals somewhere, and so are no scaled integers."""
        return {leaf.tag for leaf in self._root.leaves() if self._reader.has_fraction(leaf)}

    def object(self, node: Node, scope: Scope, is_root: bool = False, list_length: int = 1) -> None:
        """Visit an object. `list_length` is the length of the list that it is in."""
        if is_root and "bn" in node.members:
            senml.check_usable(node, [node], self._reader)
        for group in node.members.values():
            senml.check_usable(node, group, self._reader)
        table = expand_tables(node, self._reader, scope.table)
        regrouping.group_numbered_keys(node)
        regrouping.name_lwm2m_resources(node, self._reader)
        if legend := regrouping.read_legend(node, self._reader):
            scope = scope._replace(legend=legend)
        mark_by_key(node, self._reader)
        declared = DeclaredUnits(node, self._reader)
        is_top = is_root or not scope.stable_path
        named_value = find_named_value(node, declared, self._reader, is_top)
        is_decimals = declared.scales.get("", Scale()).is_decimals
        if is_decimals and named_value.value in self._tags_with_fractions:
            declared.scales[""] = Scale()  # it only says how many to show
        before = scope
        if not scope.in_envelope and not scope.role:
            is_series = bool(table.step) or any(one.delay is not None for one in node.children())
            scope = self._locate(node, scope, named_value, is_root, is_series, list_length)
        is_distinct = scope.device != before.device or bool(named_value.names)
        labels = label_of(
            node, named_value, self._reader, list_length, is_distinct, scope.in_envelope, is_root
        )
        is_sample = scope.times != before.times or node.delay is not None
        if list_length > 1 and not (labels or is_distinct or is_sample):
            labels = (str(node.position),)
            self._numbered.add(node)
        scope = with_declarations(scope, node, named_value, declared, labels)._replace(table=table)
        if named_value.is_alone and (is_top or not scope.names):
            device, name, parents = topic_name(self._reader.topic())
            if device and not scope.names and scope.device == DeviceSource() and is_quantity(name):
                scope = scope._replace(
                    device=DeviceSource(name=device),
                    parents=(*parents, *scope.parents),
                    stable_path=(*parents, name, *scope.stable_path),
                )
            scope = scope._replace(names=(*scope.names, name))
        if is_root and "bn" in node.members and senml.is_pack(node, [node]):
            self._pack(node, [node], scope)
            return
        templates = ItemTemplates(self._reader, scope.device, scope.times)
        for group in node.members.values():
            if senml.is_pack(node, group):
                self._pack(node, group, scope)
                continue
            for child in group:
                item = _as_item(node, child, scope, named_value, declared, len(group))
                if item and (repeated := templates.apply(item)):
                    self.found.append(repeated)
                    continue
                found, asked = len(self.found), len(self._reader.asked)
                self._member(node, child, scope, named_value, declared, len(group))
                if item and child not in self._numbered:
                    templates.add(item, self.found[found:], self._reader.asked[asked:])

    def leaf(self, node: Node, scope: Scope, is_value: bool) -> None:
        """Add a field. With `is_value`, its key is a word like "value", and `scope` names it."""
        key = node.key[-MAX_NAME_LENGTH:]
        names, parents, unit, scale = scope.names, scope.parents, scope.unit, scope.scale
        if is_value:
            parents = tuple(parent for parent in parents if parent not in names[:1])
        elif names and _continues_name(node, scope):
            parents = tuple(parent for parent in parents if parent != names[0])
            names = tuple(f"{name} {key}" for name in names)
        else:
            if node.is_numeric and scope.named_value in parents:
                parents = tuple(parent for parent in parents if parent != scope.named_value)
            listed = scope.legend.get(node.tag) if node.is_numeric else None
            names, unit, scale = (listed, key) if listed else (key,), None, None
            if scope.declared:
                scale = scope.declared.scale_of(key)
        own = None
        if scope.units:
            named = normalise_key(names[0]) if names else ""
            tags = (named, node.tag, node.tag.removesuffix("value"))
            own = next((units[tag] for units in scope.units for tag in tags if tag in units), None)
        field = FieldSchema(
            node.kind,
            names,
            parents,
            ".".join(scope.stable_path) or key,
            scope.siblings,
            node.kind[1:] or node.unit or unit or own,
            scope.hints,
            scale,
            scope.role,
            scope.in_envelope,
        )
        self.found.append((scope.device, scope.times, (field,), [node]))

    def _member(
        self,
        node: Node,
        child: Node,
        scope: Scope,
        named_value: NamedValue,
        declared: DeclaredUnits,
        list_length: int,
    ) -> None:
        """Visit one member of `node`. Its key may be a name, a time or a device."""
        key, is_value = (
            child.key[-MAX_NAME_LENGTH:],
            child.tag == named_value.value or not child.key,
        )
        role = scope.role or _role(node, child, named_value, declared)
        if looks_like_time(key):
            scope, is_value = scope._replace(times=(TimeSource((), text=key),)), True
        elif not child.is_leaf and not scope.in_envelope and _is_device_key(node, child):
            scope = scope._replace(device=DeviceSource(name=key), device_is_certain=True)
        elif child.is_leaf:
            scope = scope._replace(stable_path=(*scope.stable_path, key)) if key else scope
        else:
            scope = enter_object(scope, child, is_value)
        if role != scope.role:
            scope = scope._replace(role=role)
        if not child.is_leaf:
            self.object(child, scope, list_length=list_length)
            return
        if list_length > 1 and child.position is not None:
            place = str(child.position)
            scope = scope._replace(
                parents=(*scope.parents, place), stable_path=(*scope.stable_path, place)
            )
            is_value = is_value or (child.tag in keywords.CONTAINERS and child.tag != "current")
        # A unit or scale for no member in particular is for the only number, if there is one.
        if child is named_value.only_number and not is_value:
            child.unit = child.unit or declared.unit
            if "" in declared.scales:
                scope = scope._replace(names=(key,), unit=None, scale=declared.scales[""])
                is_value = True
        elif not (is_value or named_value.value or role) and (
            shared := declared.shared_scale(child)
        ):
            scope, is_value = scope._replace(names=(key,), unit=None, scale=shared), True
        self.leaf(child, scope, is_value)

    def _locate(
        self,
        node: Node,
        scope: Scope,
        named_value: NamedValue,
        is_root: bool,
        is_series: bool,
        list_length: int,
    ) -> Scope:
        """The scope with the object's own device and time, where they outrank inherited ones."""
        deep = is_root or node.position is not None
        device, times = self._finder.find(node, deep, named_value.taken, is_root, is_series)
        if node.timed_by is not None or node.delay is not None:
            scope, times = scope._replace(times=_series_times(node, scope, list_length)), ()
        elif times and scope.times and not deep and not named_value.value:
            # A vague time within an object does not outrank the message's own.
            times = tuple(source for source in times if source.is_sure)
        if times:
            scope = scope._replace(
                times=tuple(dict.fromkeys(times + scope.times))[:MAX_TIME_SOURCES]
            )
        if device:
            tag, source = device
            is_certain = tag not in keywords.VAGUE_DEVICES and tag not in ("sensorid", "nodeid")
            is_first = scope.device == DeviceSource()
            if deep:
                # Within a device, a list's vague ids tell its channels apart.
                counts = (
                    is_certain
                    or is_first
                    or not (scope.device_is_certain or named_value.value or source.is_local)
                )
            else:
                counts = is_certain and (is_first or tag in keywords.DEVICES)
            if counts:
                scope = scope._replace(device=source, device_is_certain=is_certain)
        return scope

    def _pack(self, holder: Node, records: list[Node], outer: Scope) -> None:
        """Add the fields of a SenML pack."""
        for record, device, name, unit, time, offsets in senml.resolve(
            holder, records, self._reader
        ):
            scope = outer._replace(
                device=DeviceSource(name=device[-MAX_ID_LENGTH:]) if device else outer.device,
                times=(time,) if time else outer.times,
                names=(name[-MAX_NAME_LENGTH:],),
                siblings=(),
            )
            for child in record.children():
                stable_path = (*outer.stable_path, scope.names[0] or unit or "", child.key)
                own = scope._replace(stable_path=tuple(filter(None, stable_path)))
                if child.key in senml.VALUES and (child.key != "bv" or not child.is_numeric):
                    offset = offsets.get(child.key)
                    # A sum is the value's integral over time, so that of watts is joules.
                    own_unit = "J" if child.key == "s" and unit == "W" else unit
                    own = own._replace(
                        unit=own_unit, scale=Scale(offset=offset) if offset else None
                    )
                    self.leaf(child, own, True)
                else:
                    role = _UNIT_ROLE if child.key in ("u", "bu") else DESCRIPTION_ROLE
                    self.leaf(child, own._replace(role=role), False)


def _continues_name(leaf: Node, scope: Scope) -> bool:
    """Whether a key such as `max` or `L1` only says which value of its object's quantity it is."""
    is_phase = bool(scope.named_value and key_patterns.is_phase(leaf.tag))
    is_degrees = leaf.tag in ("c", "f", "k") and "temp" in scope.names[0].lower()
    return is_phase or is_degrees or leaf.tag in keywords.STATISTICS or leaf.tag in TARGETS


def _as_item(
    node: Node,
    child: Node,
    scope: Scope,
    named_value: NamedValue,
    declared: DeclaredUnits,
    list_length: int,
) -> Item | None:
    """A member that may repeat another: an object in a list, or under a device's id or a time."""
    if not child.members:
        return None
    device, times, key = scope.device, scope.times, child.key[-MAX_NAME_LENGTH:]
    role = scope.role or _role(node, child, named_value, declared)
    name: tuple[object, ...]
    if child.timed_by is not None or child.delay is not None:
        is_located = not (role or scope.in_envelope or child.tag in keywords.ENVELOPES)
        if key != ROWS and (looks_like_time(key) or _is_device_key(node, child)):
            return None
        name = (child.key, child.timed_by is None)
        times = _series_times(child, scope, list_length) if is_located else times
    elif looks_like_time(key):
        name, times = (TimeSource,), (TimeSource((), text=key),)
    elif not scope.in_envelope and _is_device_key(node, child):
        name, device = (DeviceSource, child.tag in keywords.DEVICE_LISTS), DeviceSource(name=key)
    elif list_length > 1:
        name = (child.key,)
    else:
        return None
    leaves: list[Node] = []
    shape = name, role, list_length, child.position is None, shape_of(child, leaves)
    return Item(shape, leaves, device, times)


def _series_times(row: Node, scope: Scope, list_length: int) -> tuple[TimeSource, ...]:
    """The times of a row of a series: from a list of times, or the start plus the row's delay."""
    if row.timed_by is not None:
        inherited = scope.times if row.delay is None else ()
        return tuple(dict.fromkeys((TimeSource((row.timed_by,)), *inherited)))[:MAX_TIME_SOURCES]
    if list_length == 1:
        return scope.times
    return tuple([source.delayed(row.delay or 0.0) for source in scope.times])


def _role(
    node: Node, child: Node, named_value: NamedValue, declared: DeclaredUnits
) -> tuple[str, str] | None:
    """The attribute and the reason, for a member that is a unit, a description or a setting."""
    if child in declared.unit_fields:
        return _UNIT_ROLE
    if child in declared.scale_fields or child.index in named_value.taken:
        return DESCRIPTION_ROLE
    if child.role or child.is_leaf:
        return child.role
    is_forecast = key_patterns.is_forecast_beside(child.tag, node.members)
    return SETTING_ROLE if is_forecast or key_patterns.is_settings(child.key) else None


def _is_device_key(node: Node, child: Node) -> bool:
    """Whether the key of an object names a device, as in {"0x1A2B": {"temp": 21}}."""
    if child.inner(keywords.SURE_VALUES) and not looks_like_id(child.key):
        return False
    is_listed = (
        node.tag in keywords.DEVICE_LISTS
        and node.position is None
        and child.position is None
        and not node.tag.startswith(child.tag)  # <devices><device>
        and len(child.key) > 2
    )
    return len(child.key) <= MAX_ID_LENGTH and (is_listed or bool(looks_like_id(child.key)))
