"""Injects a scenario's sensor faults into the payloads of a gateway's messages.

The agent's own interpreter finds the field, so this works for any vendor's JSON or XML.
"""

import random
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import orjson

from sensegate_cloud.lab.fleets.scenario import SensorFault
from sensegate_cloud.lab.simulated_building import HOUR
from sensegate_edge.config import Config
from sensegate_edge.core.readings import BadMessageError, Message
from sensegate_edge.core.validation import choose
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_models.runtimes import open_runtime

Change = Callable[[float], float]

_SPIKE_PROBABILITY = 0.1
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?")


def inject_fault(
    messages: list[Message], fault: SensorFault, start: float, config: Config, seed: int
) -> list[Message]:
    """The messages with a fault applied. Raises ValueError if it would change nothing.

    Args:
        start: The time from which the fault's hours count.
        config: The gateway's config, whose mappings say what each field means.
        seed: For noise and spikes.
    """
    interpreter = Interpreter(
        open_runtime(),
        config.zone,
        config.vocabulary,
        config.field,
        profiles=config.loaded_profiles,
    )
    rng, first_values = random.Random(seed), dict[str, float]()
    devices, attributes = set[str](), set[str]()

    def paths_in(message: Message) -> Iterator[str | None]:
        """The paths of the fields that the fault applies to. It also notes every name seen."""
        with suppress(BadMessageError):
            for sample in interpreter.interpret(message):
                devices.add(sample.device)
                if sample.device.casefold() == fault.device.casefold():
                    for field in sample.layout.fields:
                        attributes.add(field.attribute)
                        if fault.kind == "silent" or field.attribute == fault.attribute.lower():
                            yield field.path

    def change_for(path: str, hours: float) -> Change:
        size = fault.size or 0
        changes: dict[str, Change] = {
            "stuck": lambda value: first_values.setdefault(path, value),
            "offset": lambda value: value + size,
            "drift": lambda value: value + size * hours,
            "noise": lambda value: value + rng.gauss(0, size),
            "spikes": lambda value: value + size * (rng.random() < _SPIKE_PROBABILITY),
            "constant": lambda _: size,
        }
        return changes[fault.kind]

    result, is_injected = [], False
    for message in messages:
        hour = (message.arrival - start) / HOUR
        paths = list(paths_in(message))
        if paths and fault.covers(hour):
            is_injected = True
            if fault.kind == "silent":
                continue
            for path in filter(None, paths):
                payload = change_number_at(
                    message.payload, path, change_for(path, hour - fault.at_hour)
                )
                message = replace(message, payload=payload)
        result.append(message)
    if not is_injected:
        choose(fault.device, sorted(devices), "the device ")
        if fault.kind != "silent":
            choose(fault.attribute, sorted(attributes), f"for {fault.device}, the attribute ")
        raise ValueError(f"{fault.device} reports nothing then. Change at_hour or hours.")
    return result


def change_number_at(payload: bytes, path: str, change: Change) -> bytes:
    """The payload with a change to the number at a JSON Pointer or a plain XPath."""
    try:
        is_xml = payload.lstrip().startswith(b"<")
        return (_change_xml if is_xml else _change_json)(payload, path, change)
    except (LookupError, TypeError, ValueError, SyntaxError):
        raise ValueError(f"{path} is not a number in JSON or XML, so it takes no fault.") from None


def _change_json(payload: bytes, path: str, change: Change) -> bytes:
    parent = top = [orjson.loads(payload)]
    key: Any = 0
    for step in path.split("/")[1:]:
        parent = parent[key]
        key = int(step) if isinstance(parent, list) else step.replace("~1", "/").replace("~0", "~")
    value = parent[key]
    parent[key] = _change_text(value, change) if isinstance(value, str) else _round(change(value))
    return orjson.dumps(top[0])


def _change_xml(payload: bytes, path: str, change: Change) -> bytes:
    root = ElementTree.fromstring(payload)
    elements, _, attribute = path.partition("/@")
    steps = "".join(f"/{{*}}{step}" for step in elements.split("/")[2:])  # in any namespace
    element = root.findall(f".{steps}")[0]
    if attribute:
        element.set(attribute, _change_text(element.attrib[attribute], change))
    else:
        element.text = _change_text(element.text or "", change)
    return bytes(ElementTree.tostring(root))


def _change_text(text: str, change: Change) -> str:
    """Change the first number in a text, and keep the rest, such as a unit."""
    number = _NUMBER.findall(text)[0]
    return text.replace(number, str(_round(change(float(number.replace(",", "."))))), 1)


def _round(value: float) -> float:
    return round(value, 4)
