"""An interpreter with the built-in profiles, which also records what it skips and is told."""

import json
from datetime import UTC
from functools import cache

from sensegate_edge.core.readings import Message
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

NOW = 1_790_000_000.0
_runtime = cache(open_runtime)


class Site:
    def __init__(self, rules=(), profiles=None):
        self.interpreter = Interpreter(_runtime("numpy"), UTC, STANDARD, rules, profiles=profiles)
        self.sources = self.interpreter.sources
        self.skipped, self.notices = [], []
        self.sources.on_skipped = self.skipped.append
        self.sources.on_notice = lambda one: self.notices.append((one.device, one.is_online))

    def send(self, topic, payload):
        """The samples of a payload, which is text or else is sent as JSON."""
        text = payload if isinstance(payload, str) else json.dumps(payload)
        return self.interpreter.interpret(Message(topic, text.encode(), NOW))

    def read(self, topic, payload):
        """The message's one device, and its measured values by attribute and any channel."""
        samples = self.send(topic, payload)
        (device,) = {sample.device for sample in samples}
        return device, {
            " ".join(filter(None, field[:2])): round(value, 6) if type(value) is float else value
            for sample in samples
            for field, value in zip(sample.layout.fields, sample.values, strict=True)
            if STANDARD[field.attribute].kind != "label"
        }

    def restarted(self):
        site = Site()
        site.sources.restore(self.sources.snapshot())
        return site
