"""Makes the MQTT discovery messages that give Home Assistant an entity for each stream.

A stream is one attribute and channel of one device. Entities are made from releases, the readings
as the output's privacy policy shows them, so they reveal nothing more.
"""

import json
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

import orjson

from sensegate_edge.core.readings import Field, MeterMode, Released
from sensegate_edge.core.senses import Sense, sense_of
from sensegate_edge.outputs import home_assistant_classes as classes
from sensegate_edge.pipeline.interpret.sources.home_assistant import OWN_ID_PREFIX
from sensegate_models.attributes.vocabulary import Attribute, Vocabulary

COMPONENTS = ("sensor", "binary_sensor")
_ON = "[true, 'on', 'ON', 'true', 'yes', 'occupied', 'detected', 'wet', 'open']"
_BINARY_STATE = f"'ON' if r.value in {_ON} or r.value is number and r.value > 0 else 'OFF'"


def mark_superseded(payload: bytes) -> bytes:
    """Add the key to a JSON state message that makes its entities ignore it."""
    return payload[:-1] + b',"superseded":true}'


class Discovery:
    """Describes streams as entities that read their state from the output's own messages.

    Args:
        prefix: Home Assistant's discovery prefix.
        names: The output's own names for attributes, which the releases already have.
    """

    def __init__(self, prefix: str, vocabulary: Vocabulary, names: dict[str, str]) -> None:
        self._prefix = prefix
        self._attributes = {names.get(name, name): known for name, known in vocabulary.items()}

    def configs(
        self, state_topic: str, release: Released, availability_topic: str | None
    ) -> Iterator[tuple[str, bytes]]:
        """A discovery topic and its payload for each stream of a release."""
        owner = release.device or " ".join(filter(None, release.place)) or "Site"
        device = {"identifiers": [_unique_id(owner)], "name": owner}
        if release.place.room:
            device["suggested_area"] = release.place.room
        modes = dict(release.meter_modes)
        for position, field in enumerate(release.layout.fields):
            attribute = self._attributes.get(field.attribute)
            if attribute is None or attribute.kind == "label":
                continue
            # In an aggregate, a state has become a share, and a meter an increase.
            is_binary = attribute.kind == "state" and release.judgements is not None
            unique_id = _unique_id(state_topic, field.attribute, field.channel)
            config: dict[str, Any] = {
                "name": " ".join(filter(None, (field.attribute.replace("_", " "), field.channel))),
                "unique_id": unique_id,
                "state_topic": state_topic,
                "availability_topic": availability_topic,
                "device": device,
                "value_template": _value_template(field, _BINARY_STATE if is_binary else "r.value"),
            }
            if is_binary:
                config["device_class"] = classes.BINARY_SENSOR_CLASSES.get(attribute.name)
            else:
                config |= _sensor_keys(field, attribute, release, modes.get(position, "rising"))
            payload = orjson.dumps({key: value for key, value in config.items() if value})
            yield f"{self._prefix}/{COMPONENTS[is_binary]}/{unique_id}/config", payload


def _value_template(field: Field, state: str) -> str:
    """A Jinja template for the stream's state. Home Assistant ignores an empty result."""
    # Names go in as string literals, so that none can become part of the template's code.
    channel = "none" if field.channel is None else _literal(field.channel)
    wanted = f"r.attribute == {_literal(field.attribute)} and r.channel == {channel}"
    usable = (
        "r.value is not none and r.get('verdict') != 'untrusted' "
        "and not value_json.get('superseded')"
    )
    # A policy that hides channels can make two readings alike. Their digits must not be joined.
    return (
        f"{{% for r in value_json.readings if {wanted} and {usable} %}}"
        f"{{% if loop.first %}}{{{{ {state} }}}}{{% endif %}}{{% endfor %}}"
    )


def _sensor_keys(
    field: Field, attribute: Attribute, release: Released, mode: MeterMode
) -> dict[str, str | None]:
    unit = classes.spelling(field.unit or "")
    device_class: str | None = None
    state_class: str | None = "measurement"
    if attribute.kind != "meter":
        device_class = classes.sensor_class(attribute.name, unit)
    elif release.judgements is not None and release.device is not None:
        # With no device, one topic may carry several meters, and each drop would count as a reset.
        names = [field.attribute, field.channel, field.path, release.device]
        device_class = classes.meter_class(attribute.name, unit, names)
        state_class = _meter_state_class(sense_of(attribute.name, field.channel), mode)
    if device_class == "wind_direction":
        state_class = "measurement_angle"
    return {"device_class": device_class, "state_class": state_class, "unit_of_measurement": unit}


def _meter_state_class(sense: Sense, mode: MeterMode) -> str | None:
    """Home Assistant takes a fall of a `total_increasing` sensor for a reset, and adds it all."""
    if sense.statistic or sense.period in ("interval", "past") or mode == "amounts":
        return None
    return "total" if "net" in (sense.name, mode) else "total_increasing"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _unique_id(*parts: str | None) -> str:
    return OWN_ID_PREFIX + blake2b(orjson.dumps(parts), digest_size=8).hexdigest()
