"""Redacts readings message by message, for privacy policies that show the room and exact time.

A sample is one device's readings at one instant, and its layout describes their fields. It becomes
a release, with only the names, fields and precision that may leave the gateway.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from sensegate_edge.core.readings import (
    UNKNOWN,
    Judgement,
    Layout,
    MeterMode,
    Released,
    Sample,
    layout_of,
)
from sensegate_edge.pipeline.release.redactor import Redactor
from sensegate_models.attributes.vocabulary import Kind
from sensegate_models.privacy.buckets import MIN_BUCKET_SECONDS


class _Projection(NamedTuple):
    """What is shown of one layout."""

    layout: Layout
    columns: list[tuple[int, Kind]]  # the index of each shown value in the sample, and its kind


class SampleRedactor:
    """Makes releases of samples, with the names, fields and precision that a policy allows."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor, self._hides_nothing = redactor, redactor.settings.hides_nothing
        self._redact_judgement = _as_it_is if redactor.policy.hides_nothing else _redact_judgement
        self._projection = lru_cache(maxsize=4096)(self._make_projection)
        self._pseudonyms = lru_cache(maxsize=4096)(self._make_pseudonyms)

    def release(self, samples: Sequence[Sample]) -> list[Released]:
        """One release for each sample that has a field which may leave."""
        if self._hides_nothing:
            return [
                Released(
                    s.device,
                    s.time,
                    s.place,
                    s.layout,
                    s.values,
                    _judgements(s),
                    s.time_replaced,
                    s.earliest is not None and s.time_unknown,
                    s.repeat,
                    meter_modes=_meter_modes(s, range(len(s.values))) if s.totals else (),
                )
                for s in samples
            ]
        return [released for sample in samples if (released := self._redact(sample))]

    def _redact(self, sample: Sample) -> Released | None:
        redactor = self._redactor
        named = redactor.shows_name(sample.device, sample.place, sample.time)
        layout, columns = self._projection(sample.layout, named)
        if not columns:
            return None
        device = sample.device if named else None
        if redactor.policy.identity == 2:
            window = int(sample.time // MIN_BUCKET_SECONDS)
            device, layout = self._pseudonyms(sample.device, sample.layout, window)
        values, judgements = sample.values, _judgements(sample)
        return Released(
            device,
            sample.time,
            redactor.place(sample.place),
            layout,
            [redactor.value(values[index], kind) for index, kind in columns],
            tuple([self._redact_judgement(judgements[index]) for index, _ in columns])
            if redactor.policy.activity
            else (UNKNOWN,) * len(columns),
            sample.time_replaced,
            sample.time_unknown,
            0 if device is None else sample.repeat,
            meter_modes=_meter_modes(sample, (at for at, _ in columns)) if sample.totals else (),
        )

    def _make_projection(self, layout: Layout, named: bool) -> _Projection:
        redactor, fields = self._redactor, layout.fields
        columns = [(i, kind) for i, f in enumerate(fields) if (kind := redactor.kind(f.attribute))]
        if not named:  # the order of fields would reveal the maker
            columns.sort(key=lambda column: fields[column[0]].attribute)
        shown = tuple(
            field._replace(
                channel=field.channel if named else None,
                path=field.path if redactor.shows_paths else None,
                unit_guessed=field.unit_guessed and named,
            )
            for field in (fields[index] for index, _ in columns)
        )
        return _Projection(layout_of(shown), columns)

    def _make_pseudonyms(
        self, device: str, layout: Layout, window: int
    ) -> tuple[str | None, Layout]:
        """The device's pseudonym in a five-minute window, and the layout with its channels'."""
        pseudonym, projection = self._redactor.pseudonym, self._projection(layout, False)
        fields = tuple(
            field._replace(channel=pseudonym(window, device, layout.fields[index].channel))
            for field, (index, _) in zip(projection.layout.fields, projection.columns, strict=True)
        )
        return pseudonym(window, device), layout_of(fields)


def _judgements(sample: Sample) -> tuple[Judgement, ...]:
    return sample.judgements or (UNKNOWN,) * len(sample.values)


def _meter_modes(sample: Sample, shown: Iterable[int]) -> tuple[tuple[int, MeterMode], ...]:
    """`shown` has the positions in the sample of the release's values."""
    modes = {total.position: total.mode for total in sample.totals if total.mode != "rising"}
    return tuple((n, modes[at]) for n, at in enumerate(shown) if at in modes) if modes else ()


def _as_it_is(judgement: Judgement) -> Judgement:
    return judgement


@lru_cache(maxsize=4096)
def _redact_judgement(judgement: Judgement) -> Judgement:
    """Drop the reason, which can quote values, and round the score, which marks out a stream."""
    trust = judgement.trust
    return Judgement(None if trust is None else round(trust, 1), judgement.verdict)
