"""Gives every reading a judgement at once, from the instant checks and the latest window."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray

from sensegate_edge.alerts import Alert
from sensegate_edge.pipeline.score import streams, window_model
from sensegate_edge.pipeline.score.settings import ScoreSettings
from sensegate_edge.pipeline.score.streams import Stream, StreamKey
from sensegate_edge.readings import UNKNOWN, Judgement, Layout, Place, Sample
from sensegate_models.attributes.vocabulary import Vocabulary
from sensegate_models.network import Floats, sigmoid
from sensegate_models.runtimes import Runtime
from sensegate_models.sensor_trust import bundled_network
from sensegate_models.sensor_trust.examples import make_examples
from sensegate_models.sensor_trust.features import FEATURES
from sensegate_models.sensor_trust.windows import HISTORY_WINDOWS, WINDOW_SECONDS

HELD_OUT_EVERY = 5  # windows. It does not divide a day, so every hour takes its turn.


@dataclass(slots=True)
class _Plan:
    """The streams behind one device's layout."""

    streams: list[tuple[int, Stream]]  # with each one's place among the fields
    usual: tuple[Judgement, ...]  # when every check passes
    exceptional: tuple[Judgement, ...] = ()  # the last time that one did not

    def refresh(self) -> None:
        self.usual = self.amended([(i, stream.judgement) for i, stream in self.streams], self.usual)

    def amended(
        self, changes: list[tuple[int, Judgement]], previous: tuple[Judgement, ...]
    ) -> tuple[Judgement, ...]:
        """The usual judgements with changes. Later stages cache on the tuple, so it is reused."""
        judgements = list(self.usual)
        for index, judgement in changes:
            judgements[index] = judgement
        amended = tuple(judgements)
        return next((same for same in (self.usual, previous) if same == amended), amended)


class Scorer:
    """Call every method from the agent's loop: none is safe from another thread."""

    def __init__(self, settings: ScoreSettings, runtime: Runtime, vocabulary: Vocabulary) -> None:
        self.due = -inf
        self._settings = settings
        self._vocabulary = vocabulary
        forward = runtime.load(bundled_network())
        self._predict: window_model.Predict = lambda rows: sigmoid(forward(rows))
        self._streams: dict[StreamKey, Stream] = {}
        self._plans: dict[tuple[str, Layout], _Plan] = {}
        self._window: int | None = None  # the open one, counted from 1970
        self._earliest = -inf  # an arrival before this means that the clock was set back

    def score(self, sample: Sample) -> None:
        plan = self._plans.get((sample.device, sample.layout)) or self._plan(sample)
        values, time, arrival = sample.values, sample.time, sample.arrival
        if arrival < self._earliest:
            self.due = -inf
        changes = []
        for index, stream in plan.streams:
            value = values[index]
            if type(value) is not float and type(value) is not int:
                changes.append((index, UNKNOWN))
            elif fault := stream.checks.fault(value, time):
                changes.append((index, fault))
            elif stream.history:
                stream.history.record(arrival, value)
        if changes:
            sample.judgements = plan.exceptional = plan.amended(changes, plan.exceptional)
        else:
            sample.judgements = plan.usual

    def tick(self, now: float) -> list[Alert]:
        """Judge the window that has closed, if one has."""
        window = int(now // WINDOW_SECONDS)
        self.due = (window + 1.0) * WINDOW_SECONDS
        self._earliest = (window - 1.0) * WINDOW_SECONDS
        previous, self._window = self._window, window
        if previous is None or window == previous:
            return []
        for stream in self._streams.values():
            stream.checks.narrow()
            if not 0 < window - previous <= HISTORY_WINDOWS:
                stream.suspect_windows = 0
        for group in window_model.neighbourhoods(self._streams):
            window_model.judge(group, window, self._predict, self._settings)
        for plan in self._plans.values():
            plan.refresh()
        return []

    def open_alerts(self) -> list[Alert]:
        """The alerts that are raised and not yet cleared."""
        return []

    def erase(self, matches: Callable[[str, str, Place], bool]) -> None:
        """Forget every stream whose device, topic and place match."""
        self._streams = {
            key: stream
            for key, stream in self._streams.items()
            if not matches(key[0], stream.topic, stream.place)
        }
        self._plans.clear()

    def use_model(self, predict: window_model.Predict) -> None:
        """From the next window on, get the probability of a fault from `predict`."""
        self._predict = predict

    def training_rows(self) -> tuple[Floats, NDArray[np.int8], NDArray[np.bool_]]:
        """Features, labels (1 is faulty) and which rows are held out: at most 3,072, or none."""
        followed = {
            key: stream
            for key, stream in self._streams.items()
            if stream.history and not stream.suspect_windows
        }
        groups = window_model.neighbourhoods(followed)
        if self._window is None or not groups:
            return np.empty((0, FEATURES), np.float32), np.empty(0, np.int8), np.empty(0, np.bool_)
        # On a large site, the groups take turns.
        history = window_model.histories(groups[self._window % len(groups)], self._window)
        examples = make_examples(history, np.random.default_rng(zlib.crc32(history.tobytes())))
        windows = examples.windows + self._window - HISTORY_WINDOWS
        return examples.features, examples.labels, windows % HELD_OUT_EVERY == 0

    def snapshot(self) -> bytes:
        return streams.dump(self._window, self._streams)

    def restore(self, snapshot: bytes) -> None:
        self._window, self._streams = streams.load(snapshot, self._vocabulary)
        self._plans.clear()
        self.due = -inf

    def _plan(self, sample: Sample) -> _Plan:
        self._make_room()
        found: dict[StreamKey, tuple[int, Stream]] = {}
        for index, field in enumerate(sample.layout.fields):
            key = (sample.device, field.attribute, field.channel, field.unit)
            stream = self._streams.get(key) or streams.new_stream(key, self._vocabulary)
            if stream and key not in found:
                self._streams[key] = stream
                stream.topic, stream.place = sample.topic, sample.place
                found[key] = (index, stream)
        plan = _Plan(list(found.values()), (UNKNOWN,) * len(sample.layout.fields))
        plan.refresh()
        self._plans[sample.device, sample.layout] = plan
        return plan

    def _make_room(self) -> None:
        limit = self._settings.max_streams
        if len(self._streams) >= limit:
            by_age = sorted(self._streams.items(), key=lambda item: _last_heard(item[1]))
            self._streams = dict(by_age[-(limit * 9 // 10) :])
            self._plans.clear()
        elif len(self._plans) >= limit:
            self._plans.clear()


def _last_heard(stream: Stream) -> float:
    return max(-inf, stream.checks.last_time)  # never heard is NaN, which would not sort
