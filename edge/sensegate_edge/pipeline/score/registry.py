"""Keeps the devices and streams that the scorer tracks, and shares out the window model's rows.

Both are limited, and passing devices (such as phones with rotating addresses) can far outnumber
the installed sensors. So a new stream gets a row only if one is free. A stream that goes on
reporting without one later takes the row of a stream that has gone. A stream that is still
reporting never loses its row, and is never forgotten to make room for a passing one.
"""

import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from sensegate_edge.core.readings import Sample
from sensegate_edge.core.senses import Sense, sense_of
from sensegate_edge.pipeline.score.activity import Activity
from sensegate_edge.pipeline.score.devices import Device
from sensegate_edge.pipeline.score.settings import ScoreSettings
from sensegate_edge.pipeline.score.streams import Quantity, Stream, new_stream
from sensegate_models.attributes.vocabulary import Vocabulary
from sensegate_models.sensor_trust.detector import Detector
from sensegate_models.sensor_trust.state import NO_ROW, StreamKind

# How far two healthy sensors may disagree: twice the accuracy of an everyday one.
_TOLERANCES = {("temperature", "degC"): 1, ("dew_point", "degC"): 2, ("humidity", "%"): 5}
MAX_TOPICS_OF_PUBLISHER = 4  # with more below it, a name is a site's or a hub's
_SMALL_TABLE_ROWS = 256  # about 3 MB
_MAX_SIBLING_CANDIDATES = 32  # the latest streams of a device, which may have thousands


class _Entry(NamedTuple):
    """What counts towards `max_streams`: a stream, or a device that has none."""

    device: Device
    quantity: Quantity | None
    activity: Activity

    @property
    def is_installed(self) -> bool:
        return self.activity.is_lasting and not self.activity.is_stale

    def priority(self) -> tuple[bool, bool, int, int, float]:
        """The entry with the lowest is the first to be forgotten."""
        device, _, activity = self
        silent_seconds = 0 if device.heard else device.silent_seconds
        windows = activity.active_windows + activity.active
        times_heard = device.times_heard + device.heard
        return self.is_installed, not activity.is_stale, windows, times_heard, -silent_seconds


class StreamRegistry:
    """The tracked devices by name, and which of the detector's rows each stream has."""

    def __init__(self, settings: ScoreSettings, vocabulary: Vocabulary, detector: Detector) -> None:
        self._settings, self._vocabulary, self._detector = settings, vocabulary, detector
        self.devices: dict[str, Device] = {}
        self._by_parent: dict[str, list[Device]] = {}  # by the name without its last level
        self._stream_count = 0
        self._evict_at = settings.max_streams
        self._free_rows: list[int] = []

    def streams(self) -> Iterator[tuple[Device, Quantity, Stream]]:
        for device in self.devices.values():
            for quantity, stream in device.streams.items():
                yield device, quantity, stream

    def get_or_add_device(self, sample: Sample) -> Device:
        device = self.devices.get(sample.device)
        if device is None:
            device = self.devices[sample.device] = Device(sample.device, sample.topic, sample.place)
            self._index(device)
        return device

    def devices_of(self, publisher: str) -> list[Device]:
        """The device of this name, or else those named after its topics, such as `name/data`."""
        if device := self.devices.get(publisher):
            return [device]
        below = self._by_parent.get(publisher, [])
        return below if len(below) <= MAX_TOPICS_OF_PUBLISHER else []

    def get_or_add_stream(self, device: Device, quantity: Quantity) -> Stream | None:
        """Returns None for a field that is not scored, such as a label."""
        stream = device.streams.get(quantity)
        if stream is None and (stream := new_stream(quantity, self._vocabulary)):
            device.streams[quantity] = stream
            self._stream_count += 1
            if stream.lacks_row:
                self._assign_free_row(device, quantity, stream)
        return stream

    def remove_stream(self, device: Device, quantity: Quantity) -> None:
        """Forget one stream, and free its row."""
        row = device.streams.pop(quantity).row
        self._stream_count -= 1
        if row != NO_ROW:
            self._detector.remove_streams(np.array([row]))
            self._free_rows.append(row)

    def close_window(self) -> None:
        """Count the window that has ended, and move rows from streams that have gone."""
        for device in self.devices.values():
            device.activity.close_window()
        waiting, stale = [], []
        for device, quantity, stream in self.streams():
            was_active = stream.activity.active
            stream.activity.close_window()
            if stream.lacks_row and was_active and stream.activity.is_lasting:
                waiting.append((device, quantity, stream))
            elif stream.row != NO_ROW and stream.activity.is_stale:
                stale.append(stream)

        # Rows are freed when waiting streams need them, those with the least history first.
        # Rows of streams that only passed are also freed to keep a large table from growing.
        in_use = len(self._detector.streams) - len(self._free_rows)
        shortage = min(len(waiting), in_use + len(waiting) - self._settings.max_modelled_streams)
        stale.sort(key=lambda one: (not one.activity.has_passed, one.activity.active_windows))
        passed = sum(one.activity.has_passed for one in stale) if in_use > _SMALL_TABLE_ROWS else 0
        freed = stale[: max(shortage, passed)]
        for stream in freed:
            stream.assign_row(NO_ROW)
        if freed:
            self._free_unused_rows()
        for device, quantity, stream in sorted(
            waiting, key=lambda w: -w[2].activity.active_windows
        ):
            self._assign_free_row(device, quantity, stream)

    def evict_if_full(self) -> bool:
        """At `max_streams`, forget a tenth of the streams. Returns whether it was full.

        Streams that last and still report are kept, up to `max_streams` of them. New streams may
        then exceed the limit by a tenth, so that this does not have to run for each one.
        """
        if max(self._stream_count, len(self.devices)) < self._evict_at:
            return False
        limit, headroom = self._settings.max_streams, self._settings.max_streams // 10
        entries = sorted(self._entries(), key=_Entry.priority)
        installed = sum(entry.is_installed for entry in entries)
        kept = min(max(installed, limit - headroom), limit)
        for device, quantity, _ in entries[:-kept]:
            if quantity:
                del device.streams[quantity]
            if not device.streams:
                del self.devices[device.name]
        self._evict_at = kept + headroom
        self._index_all()
        self._free_unused_rows()
        return True

    def replace_devices(self, devices: Iterable[Device]) -> None:
        """Track these devices, and forget all others."""
        self.devices = {device.name: device for device in devices}
        self._index_all()
        # Stored rows may date from a release or a config that described their streams otherwise.
        rows = self._detector.streams
        for device, quantity, stream in self.streams():
            if stream.row != NO_ROW and stream.kind != StreamKind.UNUSED:
                rows["kind"][stream.row] = stream.kind
                rows["quantity"][stream.row] = _quantity_id(device, quantity)
        # A stream that can be a neighbour is no sibling, or each would explain the other's fault.
        rows["sibling"][rows["quantity"][rows["sibling"]] == rows["quantity"]] = NO_ROW
        self._free_unused_rows()

    def _index(self, device: Device) -> None:
        if parent := device.name.rpartition("/")[0]:
            self._by_parent.setdefault(parent, []).append(device)

    def _index_all(self) -> None:
        self._by_parent = {}
        for device in self.devices.values():
            self._index(device)

    def _entries(self) -> Iterator[_Entry]:
        for device in self.devices.values():
            for quantity, stream in device.streams.items():
                yield _Entry(device, quantity, stream.activity)
            if not device.streams:
                yield _Entry(device, None, device.activity)

    def _free_unused_rows(self) -> None:
        """Clear each row of the detector that no tracked stream has."""
        rows = [stream.row for _, _, stream in self.streams()]
        kinds = self._detector.streams["kind"]
        free = np.setdiff1d(np.arange(len(kinds)), rows)
        self._detector.remove_streams(free[kinds[free] != StreamKind.UNUSED])
        self._stream_count, self._free_rows = len(rows), free[::-1].tolist()

    def _assign_free_row(self, device: Device, quantity: Quantity, stream: Stream) -> None:
        """Give the stream a row in the detector, if one is free or can be added."""
        detector = self._detector
        if not self._free_rows:
            rows = len(detector.streams)
            detector.grow(min(rows + rows // 4 + 8, self._settings.max_modelled_streams))
            self._free_rows = list(reversed(range(rows, len(detector.streams))))
        if not self._free_rows:
            return
        tolerance = _TOLERANCES.get((quantity.attribute, quantity.unit or ""), 0)
        sibling = _sibling_row(device, quantity) if stream.kind == StreamKind.SMOOTH else NO_ROW
        row = self._free_rows.pop()
        detector.add_stream(row, stream.kind, _quantity_id(device, quantity), sibling, tolerance)
        stream.assign_row(row)


def _sense_of(device: Device, quantity: Quantity) -> Sense:
    return sense_of(quantity.attribute, quantity.channel, None, device.name)


def _quantity_id(device: Device, quantity: Quantity) -> int:
    """Only streams with one id can be neighbours, so a room is not compared with outdoors.

    The channel counts only by its sense, since each vendor and each point has a name of its own.
    """
    name, _, period, statistic, _ = _sense_of(device, quantity)
    key = quantity.attribute, quantity.unit, name, period, statistic
    return zlib.crc32(repr(key).encode()) >> 1  # to fit an int32


def _sibling_row(device: Device, quantity: Quantity) -> int:
    """The row of the device's smooth stream of another quantity whose name is most alike."""
    own_id, part = _quantity_id(device, quantity), _sense_of(device, quantity).part
    latest = list(islice(reversed(device.streams.items()), _MAX_SIBLING_CANDIDATES))
    shared_words = {
        stream.row: len(part & _sense_of(device, other).part)
        for other, stream in reversed(latest)
        if stream.row != NO_ROW
        and stream.kind == StreamKind.SMOOTH
        and _quantity_id(device, other) != own_id
    }
    return max(shared_words, key=shared_words.__getitem__, default=NO_ROW)
