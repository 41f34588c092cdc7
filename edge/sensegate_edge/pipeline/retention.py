"""Tracks when each device was last heard, so that snapshots forget it after `max_days`.

The journal drops old readings by itself. This is for what was learned from them, such as trust
history, field meanings and meter totals.
"""

import time
from functools import lru_cache

import orjson

from sensegate_edge.core.readings import Layout
from sensegate_edge.pipeline.timing.gateway_clock import MIN_SET_TIME
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.names import HEARD_SNAPSHOT

_SWEEP_SECONDS = 3600
_MAX_DEVICES = 100_000
_MANY_DEVICES = 2000  # more than a commit of ordinary messages has


class Retention:
    """The devices that have been heard within the journal's `max_days`.

    Attributes:
        recent_layouts: The fields of each device heard since the last `expire`, which moves them
            on to `last_heard`. The per-message path only writes here, which is cheap.
        last_heard: For each device, the machine's time when it was last heard, and its attributes.
    """

    def __init__(self, journal: Journal) -> None:
        self.recent_layouts: dict[str, Layout] = {}
        self._journal = journal
        self.last_heard: dict[str, tuple[float, list[str]]] = journal.load_json(HEARD_SNAPSHOT, {})
        self._next_sweep = 0.0

    @property
    def has_much_to_do(self) -> bool:
        """Whether the next `expire` may take long."""
        return len(self.recent_layouts) > _MANY_DEVICES or time.monotonic() >= self._next_sweep

    def attributes(self, device: str) -> list[str]:
        """The attributes that the device is known to report."""
        known = self.last_heard[device][1] if device in self.last_heard else []
        new = (
            _attributes_of(self.recent_layouts[device]).difference(known)
            if device in self.recent_layouts
            else ()
        )
        return [*known, *new] if new else known

    def expire(self) -> bool:
        """Forget the devices that have been silent too long. Returns whether there were any."""
        now, kept_seconds = time.time(), self._journal.settings.max_days * 86400
        for device in self.recent_layouts:
            # Under an unset clock, a known device would later seem to have been silent for years.
            is_dated = now >= MIN_SET_TIME or device not in self.last_heard
            self.last_heard[device] = (
                now if is_dated else self.last_heard[device][0],
                self.attributes(device),
            )
        self.recent_layouts.clear()
        if time.monotonic() < self._next_sweep and len(self.last_heard) <= _MAX_DEVICES:
            return False
        self._next_sweep = time.monotonic() + min(_SWEEP_SECONDS, kept_seconds / 10)
        known = len(self.last_heard)
        newest = sorted(self.last_heard.items(), key=lambda item: -item[1][0])[
            : _MAX_DEVICES * 9 // 10
        ]
        self.last_heard = {device: last for device, last in newest if last[0] >= now - kept_seconds}
        return len(self.last_heard) < known

    def forget(self, devices: set[str]) -> None:
        """Drop devices that were erased."""
        for device in devices:
            self.recent_layouts.pop(device, None)
            self.last_heard.pop(device, None)

    def save(self) -> None:
        """Add `last_heard` to the journal's next commit."""
        self._journal.save(HEARD_SNAPSHOT, orjson.dumps(self.last_heard))


@lru_cache(maxsize=256)
def _attributes_of(layout: Layout) -> frozenset[str]:
    return frozenset(field.attribute for field in layout.fields)
