"""Recognises a forecast by its times: a series that starts about now and runs on for days.

Forecasts that their keys identify are found earlier, in `key_patterns`.
"""

from dataclasses import replace
from datetime import tzinfo
from math import inf

from sensegate_edge.core.readings import Message, Value
from sensegate_edge.pipeline.interpret.payload_times import find_time, is_believable
from sensegate_edge.pipeline.interpret.schema import RecordSchema
from sensegate_models.attributes.vocabulary import OTHER

_FORECAST_ROLE = (OTHER, "it is a forecast")
_MIN_FAR_ROWS = 2  # one may be a damaged time
_MAX_START_AGE = 86_400
_MIN_LEAD = 600  # seconds ahead of the arrival


def with_forecasts_marked(
    records: tuple[RecordSchema, ...], values: list[Value], message: Message, zone: tzinfo
) -> tuple[RecordSchema, ...]:
    """The records, with the future rows of a forecast made `other`."""

    def stated(record: RecordSchema, latest: Message) -> float:
        found = find_time(record.times[:1], values, latest, zone)
        return found.time if found else -inf

    if not records[-1].times or stated(records[-1], message) != -inf:
        return records
    unbounded, now = replace(message, max_clock_lag=inf), message.arrival
    times = [stated(record, unbounded) for record in records]
    devices = {record.device for record, time in zip(records, times, strict=True) if time > now}
    far_rows = sum(time > now and not is_believable(time, message) for time in times)
    starts_now = any(time > now - _MAX_START_AGE and is_believable(time, message) for time in times)
    if far_rows < _MIN_FAR_ROWS or not starts_now or len(devices) > 1:
        return records  # several devices may just have wrong clocks
    return tuple(
        _as_forecast(record) if time > now + _MIN_LEAD else record
        for record, time in zip(records, times, strict=True)
    )


def _as_forecast(record: RecordSchema) -> RecordSchema:
    """The copy is kept, since plans are cached by a record's identity."""
    if record.as_forecast is None:
        fields = tuple(field._replace(role=_FORECAST_ROLE) for field in record.fields)
        record.as_forecast = replace(record, fields=fields)
    return record.as_forecast
