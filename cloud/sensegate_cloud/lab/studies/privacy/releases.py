"""Applies a privacy policy to a building's table, giving a view: what a recipient would see.

A view has a row for each of the building's rows, with the `place`, `time` and values of the release
that covers it. NaN means hidden or withheld. Attacks may use the row index only to score their
guesses, and never to make them.
"""

from collections.abc import Iterable, Iterator
from math import nan

import numpy as np
import pandas as pd

from sensegate_cloud.lab.studies.privacy.building_data import Building
from sensegate_edge.core.readings import Field, Place, Released, Sample, layout_of
from sensegate_edge.pipeline.release import ReleaseStage
from sensegate_edge.pipeline.release.settings import PrivacySettings
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.privacy.buckets import Span, bucket_of
from sensegate_models.privacy.levels import FULL, Policy, coarsen

PAPER_POLICIES = (
    *("4444", "3444", "2444", "1444", "0444"),
    *("4434", "4424", "4414", "4404"),
    *("4443", "4442", "4441", "4440"),
)


def paper_view(building: Building, digits: str) -> pd.DataFrame:
    """The SITA paper's transform (section 3.6): each row's place, time and values are coarsened."""
    policy, rows = Policy.parse(digits), building.rows
    view = rows[building.attributes].map(coarsen, activity=policy.activity).astype(float)
    view["place"] = pd.factorize(rows.place.map(lambda place: place[: policy.spatial]))[0]
    view["time"] = rows.time if policy.temporal == FULL else nan
    if 0 < policy.temporal < FULL:
        view["time"] = [float(start) for start, _ in _buckets(building, policy.temporal)]
    return view


class GatewayReleases:
    """Puts the building's rows through the agent's own release stage, on recorded time.

    Args:
        k: The fewest rooms in an aggregate.
    """

    def __init__(self, building: Building, k: int) -> None:
        self._building, self._k = building, k
        rows, names = building.rows, building.attributes
        layout = layout_of(tuple(Field(name, None, STANDARD[name].unit, None) for name in names))
        self._samples = [
            Sample(device, time, time, "", layout, values, place=place)
            for device, time, place, values in zip(
                rows.device, rows.time, rows.place, rows[names].to_numpy().tolist(), strict=True
            )
        ]

    def view(self, digits: str) -> pd.DataFrame:
        """The view under a policy, such as 2134."""
        settings = PrivacySettings(privacy=digits, k=self._k)
        stage = ReleaseStage(settings, self._building.zone, STANDARD, bytes(32))
        covering: Iterable[Released | None]
        if stage.aggregates:
            covering = self._aggregates(stage, settings)
        else:
            covering = (next(iter(stage.at_once([one])), None) for one in self._samples)
        view = pd.DataFrame([_visible_fields(released) for released in covering])
        view = view.reindex(columns=["place", "time", *self._building.attributes])
        return view.assign(place=pd.factorize(view.place)[0]).astype(float)

    def _aggregates(
        self, stage: ReleaseStage, settings: PrivacySettings
    ) -> Iterator[Released | None]:
        spans = list(_buckets(self._building, Policy.parse(settings.privacy).temporal))
        ends = np.array([end for _, end in spans])
        first = 0
        while first < len(ends):
            after = int(np.searchsorted(ends, ends[first], "right"))
            samples = self._samples[first:after]
            for sample in samples:
                stage.add_to_bucket(sample)
            sent: dict[tuple[Place, str | None], Released] = {}
            for released in stage.close(float(ends[first]) + settings.grace_seconds):
                sent[released.place, released.device] = released
                sent.setdefault((released.place, None), released)
            sources = [(sample.place, sample.device) for sample in samples]
            found = {source: _covering(sent, *source) for source in set(sources)}
            yield from map(found.get, sources)
            first = after


def _covering(
    sent: dict[tuple[Place, str | None], Released], place: Place, device: str
) -> Released | None:
    """The release that includes a device, by the most exact place that one was sent for."""
    for depth in range(len(place), -1, -1):
        shown = Place(*place[:depth])
        if released := sent.get((shown, device)) or sent.get((shown, None)):
            return released
    return None


def _visible_fields(released: Released | None) -> dict[str, object]:
    if released is None:
        return {}
    values = zip(released.layout.fields, released.values, strict=True)
    return {"place": released.place, "time": released.time} | {f.attribute: v for f, v in values}


def _buckets(building: Building, temporal: int) -> Iterator[Span]:
    """The start and end of each row's time bucket, at this Temporal level."""
    span = (0, 0)
    for time in building.rows.time:
        if not span[0] <= time < span[1]:
            span = bucket_of(time, temporal, building.zone)
        yield span


def calendar_features(building: Building, times: pd.Series) -> pd.DataFrame:
    """The local date and time of day as numbers, or -1 where the time is hidden."""
    local = pd.to_datetime(times, unit="s", utc=True).dt.tz_convert(building.zone).dt
    parts = {
        "date": (local.tz_localize(None) - pd.Timestamp(0)).dt.days,
        "hour": local.hour + local.minute / 60,
        "weekend": local.day_of_week // 5,
    }
    return pd.DataFrame(parts).fillna(-1)


def hour_starts(building: Building, times: pd.Series) -> pd.Series:
    """The start of each time's local hour, which need not be a whole hour of UTC."""
    offset = bucket_of(building.rows.time.iloc[0], 3, building.zone)[0] % 3600
    return times - (times - offset) % 3600


def floor_numbers(building: Building) -> pd.Series:
    """A number for each row's floor."""
    return pd.Series(pd.factorize(building.rows.place.map(lambda place: place[:2]))[0])
