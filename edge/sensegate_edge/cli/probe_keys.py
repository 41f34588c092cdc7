"""Turns the URL and the options of `sensegate-edge probe` into an `[[input]]` table."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_args, get_origin, get_type_hints

from sensegate_common.errors import UserError
from sensegate_edge.core.validation import read_settings
from sensegate_edge.inputs import INPUTS, PROBED
from sensegate_edge.inputs.devices import DeviceInputSettings

HIDDEN = "FILL IN"
_is_serial_port = re.compile(r"COM\d+$|[./]").match


def input_table(arguments: Sequence[str]) -> tuple[dict[str, Any], DeviceInputSettings]:
    """The table, and the settings that it gives. Raises UserError if either is wrong."""
    pairs = list(_pairs(arguments))
    urls = [text for key, text in pairs if key is None]
    if len(urls) != 1:
        raise UserError("Give one URL, and then options such as --unit-id 2.")
    scheme, has_scheme, _ = urls[0].partition("://")
    kind = PROBED.get(scheme.lower() if has_scheme else "rtu" if _is_serial_port(scheme) else "")
    if kind not in INPUTS:
        raise UserError(
            "The URL must start with tcp:// for Modbus, bacnet://, opc.tcp://, http:// or "
            "https://, or be a serial port such as /dev/ttyUSB0."
        )
    settings_class: type[DeviceInputSettings] = resolve_name(INPUTS[kind])
    types = get_type_hints(settings_class)
    try:
        table = settings_class.keys_for_url(urls[0])
        for key, text in pairs:
            if key and get_origin(types.get(key)) is tuple:
                table[key] = [*table.get(key, ()), _value(text, types[key])]
            elif key:
                table[key] = _value(text, types.get(key))
        settings = read_settings(table, settings_class, Path.cwd(), {})
    except ValueError as error:
        raise UserError(str(error).replace("the top level", f"The {kind} input")) from None
    return {"type": kind, **table}, settings


def with_secrets_hidden(table: dict[str, Any], settings: DeviceInputSettings) -> dict[str, Any]:
    """The table, with a placeholder for each password or token."""
    secrets = {field.name for field in fields(settings) if not field.repr}
    return {key: HIDDEN if key in secrets else value for key, value in table.items()}


def _pairs(arguments: Sequence[str]) -> Iterator[tuple[str | None, str]]:
    """Each option's key and text. The URL has no key, and an option with no text is true."""
    rest = list(arguments)
    while rest:
        word = rest.pop(0)
        if not word.startswith("--"):
            yield None, word
            continue
        option, has_text, text = word[2:].partition("=")
        if not has_text:
            text = rest.pop(0) if rest and not rest[0].startswith("--") else "true"
        yield option.replace("-", "_"), text


def _value(text: str, hint: object) -> object:
    """The value of a key. Text stays text unless the key takes a number, or true or false."""
    types = {hint, *get_args(hint)}
    if Path in types:
        return str(Path(text).expanduser().absolute())  # so that the config can be anywhere
    if str not in types and re.fullmatch(r"[\w.+-]+", text):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            pass
    return text
