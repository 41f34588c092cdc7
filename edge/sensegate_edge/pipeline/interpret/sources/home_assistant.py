"""Parses Home Assistant's MQTT discovery messages, for one entity or for a whole device."""

import re
from collections.abc import Iterator
from typing import Any

from sensegate_edge.pipeline.interpret.limits import MAX_TOPIC_LENGTH
from sensegate_edge.pipeline.interpret.sources.announcements import (
    Announcement,
    Availability,
    Entity,
    parse_json,
    state_text,
    table_of,
    tables_of,
    text_of,
)
from sensegate_edge.pipeline.interpret.sources.value_templates import parse_template
from sensegate_models.attributes.vocabulary import OTHER

ORIGIN = "Home Assistant discovery"
OWN_ID_PREFIX = "sensegate_"  # of the entities that SenseGate's own output announces

# Those of its mqtt/abbreviations.py that matter here.
_ABBREVIATIONS = {
    "avty": "availability", "avty_t": "availability_topic", "avty_tpl": "availability_template",
    "cmps": "components", "cns": "connections", "curr_temp_t": "current_temperature_topic",
    "curr_temp_tpl": "current_temperature_template", "dev": "device", "dev_cla": "device_class",
    "ent_cat": "entity_category", "hum_stat_t": "target_humidity_state_topic",
    "hum_state_tpl": "target_humidity_state_template", "ids": "identifiers", "p": "platform",
    "pl_avail": "payload_available", "pl_not_avail": "payload_not_available",
    "pl_off": "payload_off", "pl_on": "payload_on", "pos_clsd": "position_closed",
    "pos_open": "position_open", "pos_t": "position_topic", "pos_tpl": "position_template",
    "stat_off": "state_off", "stat_on": "state_on", "stat_t": "state_topic",
    "stat_val_tpl": "state_value_template", "t": "topic",
    "temp_stat_t": "temperature_state_topic", "temp_stat_tpl": "temperature_state_template",
    "temp_unit": "temperature_unit", "uniq_id": "unique_id",
    "unit_of_meas": "unit_of_measurement", "val_tpl": "value_template",
}  # fmt: skip
_is_command = re.compile(r"(\w+_)?(command_topic|cmd_t)|set_\w+_(topic|t)").fullmatch
_SAME_NAME = (
    "apparent_power aqi conductivity current distance energy frequency humidity illuminance ph pm1 "
    "pm10 power power_factor pressure reactive_power speed temperature voltage volume weight "
    "wind_direction wind_speed"
)
_SENSOR_CLASSES = {name: name for name in _SAME_NAME.split()} | {
    "atmospheric_pressure": "pressure", "battery": "battery_level", "carbon_dioxide": "co2",
    "carbon_monoxide": "co", "gas": "volume", "irradiance": "solar_radiation",
    "moisture": "soil_moisture", "nitrogen_dioxide": "no2", "ozone": "o3", "pm25": "pm2_5",
    "precipitation": "rain", "precipitation_intensity": "rain_rate", "signal_strength": "rssi",
    "sound_pressure": "sound_level", "sulphur_dioxide": "so2", "volatile_organic_compounds": "voc",
    "volatile_organic_compounds_parts": "voc", "volume_flow_rate": "flow_rate", "water": "volume",
    # A stored amount rises and falls, so it is no meter.
    "energy_storage": OTHER, "volume_storage": OTHER,
    "enum": OTHER, "monetary": OTHER, "data_size": OTHER, "data_rate": OTHER,
    "temperature_delta": OTHER, "absolute_humidity": OTHER, "energy_distance": OTHER,
}  # fmt: skip
_BINARY_CLASSES = {
    **dict.fromkeys(("door", "garage_door", "opening", "window"), "contact"),
    **dict.fromkeys(("motion", "occupancy", "presence"), "occupancy"),
    "battery": "battery_low",
    "moisture": "leak",
    "running": "running",
    "smoke": "smoke",
}
# The values that climates, humidifiers, covers and valves have besides their state.
_MORE_VALUES = {
    "current_temperature": "temperature",
    "temperature_state": "temperature_setpoint",
    "current_humidity": "humidity",
    "target_humidity_state": "humidity_setpoint",
    "position": "position",
}


def parse(topic: str, payload: bytes) -> list[Announcement]:
    """Raises ValueError if the payload is malformed."""
    config = _expanded(table_of(parse_json(payload)))
    levels = topic.split("/")
    if "components" in config:
        shared = {key: value for key, value in config.items() if key != "components"}
        parts = [_expanded(table_of(one)) for one in table_of(config["components"]).values()]
        # A component with nothing but its platform is one that is being removed.
        found = [(str(one.get("platform")), shared | one) for one in parts if len(one) > 1]
    else:  # <prefix>/<component>/[<node>/]<object>/config
        known = [one for one in levels[-4:-2] if one in _PARSED_COMPONENTS]
        found = [(known[0] if known else "", config)]
    return [
        _announcement(component, one)
        for component, one in found
        if not str(one.get("unique_id")).startswith(OWN_ID_PREFIX)
    ]


def _announcement(component: str, config: dict[str, Any]) -> Announcement:
    device = _expanded(table_of(config.get("device")))
    identifier = device.get("identifiers") or device.get("connections") or ""
    while isinstance(identifier, list) and identifier:
        identifier = identifier[-1] if "identifiers" not in device else identifier[0]
    commands = (_topic(config, config[key]) for key in config if _is_command(key))
    return Announcement(
        ORIGIN,
        text_of(str(identifier)) or "",
        text_of(device.get("name")) or "",
        tuple(_entities(component, config)),
        tuple(filter(None, commands)),
        tuple(_availability(config)),
    )


def _entities(component: str, config: dict[str, Any]) -> Iterator[Entity]:
    if topic := _topic(config, config.get("state_topic")):
        text = config.get("value_template") or config.get("state_value_template")
        describe = _PARSED_COMPONENTS.get(component)
        entity = _entity(topic, text, describe is _number)._replace(
            name=text_of(config.get("name"))
        )
        if describe and entity.path is not None:
            yield describe(entity, config)
        else:
            yield Entity(topic, None if text or config.get("schema") == "json" else "")
    for key, attribute in _MORE_VALUES.items():
        if topic := _topic(config, config.get(f"{key}_topic")):
            entity = _entity(topic, config.get(f"{key}_template"), True)
            unit = text_of(config.get("temperature_unit")) if "temp" in key else "%"
            if attribute == "position":
                entity = _as_percent_open(entity, config)
            yield entity._replace(attribute=attribute, unit=unit)


def _entity(topic: str, text: object, is_number: bool) -> Entity:
    template = parse_template(text)
    if template is None or (is_number and template.choices):
        return Entity(topic, None)
    if (template.scale, template.offset) == (1, 0):
        return Entity(topic, template.path)
    return Entity(topic, template.path, scale=template.scale, offset=template.offset)


def _number(entity: Entity, config: dict[str, Any]) -> Entity:
    device_class = text_of(config.get("device_class")) or ""
    name = entity.name
    if device_class in ("gas", "water") and device_class not in (name or "").lower():
        name = f"{device_class} {name or ''}".strip()
    is_setting = "command_topic" in config or "cmd_t" in config
    attribute = None if is_setting else _SENSOR_CLASSES.get(device_class)
    if attribute == "temperature" and config.get("entity_category") == "diagnostic":
        attribute = "device_temperature"
    unit = text_of(config.get("unit_of_measurement"))
    return entity._replace(attribute=attribute, unit=unit, name=name, is_setting=is_setting or None)


def _binary_sensor(entity: Entity, config: dict[str, Any]) -> Entity:
    device_class = text_of(config.get("device_class"))
    attribute = _BINARY_CLASSES.get(device_class, OTHER) if device_class else None
    return _with_states(entity._replace(attribute=attribute), config)


def _switch(entity: Entity, config: dict[str, Any]) -> Entity:
    attribute = "running" if config.get("device_class") == "outlet" else None
    if config.get("entity_category") == "config":
        attribute = OTHER
    return _with_states(entity._replace(attribute=attribute), config)


def _text(entity: Entity, config: dict[str, Any]) -> Entity:
    return entity._replace(attribute=OTHER, is_secret=config.get("mode") == "password" or None)


_PARSED_COMPONENTS = {
    "sensor": _number,
    "number": _number,
    "binary_sensor": _binary_sensor,
    "switch": _switch,
    "text": _text,
}


def _with_states(entity: Entity, config: dict[str, Any]) -> Entity:
    template = parse_template(config.get("value_template"))
    if template is None or entity.scale:
        return Entity(entity.topic, None)
    on, off = (
        template.value_for(
            state_text(config.get(f"state_{one}", config.get(f"payload_{one}", one)))
        )
        for one in ("on", "off")
    )
    return entity._replace(on=on, off=off) if on or off else Entity(entity.topic, None)


def _as_percent_open(entity: Entity, config: dict[str, Any]) -> Entity:
    closed, opened = config.get("position_closed", 0), config.get("position_open", 100)
    if (closed, opened) == (0, 100):
        return entity
    if not (type(closed) is type(opened) is int) or closed == opened:
        return Entity(entity.topic, None)
    factor = 100 / (opened - closed)
    offset = ((entity.offset or 0) - closed) * factor
    return entity._replace(scale=(entity.scale or 1) * factor, offset=offset)


def _availability(config: dict[str, Any]) -> Iterator[Availability]:
    single = config | {
        "topic": config.get("availability_topic"),
        "value_template": config.get("availability_template"),
    }
    for one in (single, *map(_expanded, tables_of(config.get("availability")))):
        topic, template = (
            _topic(config, one.get("topic")),
            parse_template(one.get("value_template")),
        )
        if topic and template:
            online = template.value_for(state_text(one.get("payload_available", "online")))
            offline = template.value_for(state_text(one.get("payload_not_available", "offline")))
            yield Availability(topic, template.path, online or "online", offline or "offline")


def _topic(config: dict[str, Any], topic: object) -> str | None:
    """A topic, with the base topic in place of a ~ at its start or its end."""
    if not isinstance(topic, str):
        return None
    if isinstance(base := config.get("~"), str):
        topic = base + topic[1:] if topic.startswith("~") else topic
        topic = topic[:-1] + base if topic.endswith("~") else topic
    return topic if 0 < len(topic) <= MAX_TOPIC_LENGTH else None


def _expanded(config: dict[str, Any]) -> dict[str, Any]:
    return {_ABBREVIATIONS.get(key, key): value for key, value in config.items()}
