"""Keeps the field rules (mappings) that the cloud sends, which say what a message's fields mean.

They apply after those of the gateway's own config. A rule could rename a private field as a public
one, or scale a value past its rounding, and it acts before every output. So by default they are
accepted only if no output or place hides anything.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import orjson

from sensegate_edge.core.validation import read_settings
from sensegate_edge.pipeline.interpret.overrides import FieldRule, build_vocabulary
from sensegate_edge.pipeline.settings import PipelineSettings
from sensegate_edge.store.journal import Journal
from sensegate_proto.rollout_subjects import MAX_MAPPINGS_BYTES

log = logging.getLogger(__name__)

MAX_RULES = 1000
_SNAPSHOT = "cloud mappings"
_NOT_ALLOWED = (
    "the gateway's own file does not allow mappings from the cloud. Its owner can add "
    "accept_mappings = true to the cloud output"
)


@dataclass(frozen=True)
class _Sent:
    field: tuple[FieldRule, ...]


class CloudMappings:
    """The last valid mappings, which outlast a restart. `changed` is called after each change."""

    def __init__(
        self, config: PipelineSettings, journal: Journal, changed: Callable[[], None]
    ) -> None:
        self.rules: tuple[FieldRule, ...] = ()
        self._config, self._journal, self._changed = config, journal, changed
        self._text = ""
        if kept := journal.load(_SNAPSHOT):
            try:
                self.rules, self._text = self._read(kept.data.decode()), kept.data.decode()
            except ValueError as error:
                log.warning("The cloud's earlier mappings are dropped: %s", error)
                journal.save(_SNAPSHOT, b"")

    def follow(self, text: str) -> None:
        """Use the rules in a JSON text from the cloud.

        Raises ValueError, with a reason that is safe to send to the cloud, and then changes
        nothing.
        """
        if text != self._text:
            self.rules, self._text = self._read(text), text
            self._journal.save(_SNAPSHOT, text.encode())
            self._changed()
            log.info("Now using %d mappings from the cloud", len(self.rules))

    def _read(self, text: str) -> tuple[FieldRule, ...]:
        if not text:
            return ()
        if not self._config.accepts_cloud_mappings:
            raise ValueError(_NOT_ALLOWED)
        if len(text) > MAX_MAPPINGS_BYTES:
            raise ValueError(f"mappings may take {MAX_MAPPINGS_BYTES:,} bytes at most")
        rules = read_settings({"field": orjson.loads(text)}, _Sent, Path(), {}).field
        if len(rules) > MAX_RULES:
            raise ValueError(f"there may be {MAX_RULES:,} mappings at most")
        for number, rule in enumerate(rules):
            if rule.drop is False:
                raise ValueError(f"field[{number}]: only the gateway's own file can keep a field")
            try:
                build_vocabulary(self._config.attribute, [rule])
            except ValueError:
                # The error's own text may name the site's attributes.
                raise ValueError(
                    f"field[{number}]: the gateway does not know attribute {rule.attribute!r}, "
                    f"or unit {rule.unit!r} does not fit it"
                    if rule.unit
                    else f"field[{number}]: the gateway does not know attribute {rule.attribute!r}"
                ) from None
        return rules
