"""What the stage remembers of each stream, and how that is saved."""

import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass
from math import nan

import orjson

from sensegate_edge.pipeline.score.checks import Checks
from sensegate_edge.pipeline.score.history import History
from sensegate_edge.readings import NOWHERE, UNKNOWN, Judgement, Place
from sensegate_models.attributes.vocabulary import Vocabulary

StreamKey = tuple[str, str, str | None, str | None]  # device, attribute, channel, unit

# The window model has learned nothing else.
MODELLED = ("temperature", "degC")


@dataclass(slots=True)
class Stream:
    checks: Checks
    history: History | None  # only where the window model applies
    judgement: Judgement = UNKNOWN  # the window model's latest
    suspect_windows: int = 0  # in a row
    usual_step: float = nan
    restless: bool = False  # it seldom repeats a value, so a flat window is news
    topic: str = ""
    place: Place = NOWHERE


def new_stream(key: StreamKey, vocabulary: Vocabulary) -> Stream | None:
    """A stream with no past, or None for what is not a quantity."""
    _, name, _, unit = key
    attribute = vocabulary.get(name)
    if attribute is None or attribute.kind == "label":
        return None
    return Stream(Checks(attribute, unit), History() if (name, unit) == MODELLED else None)


def dump(window: int | None, streams: dict[StreamKey, Stream]) -> bytes:
    rows = []
    for key, stream in streams.items():
        history = stream.history
        rows.append(
            {
                "key": key,
                "origin": (stream.topic, *stream.place),
                # As text, because JSON has neither NaN nor infinity.
                "checks": [str(getattr(stream.checks, name)) for name in Checks.STATE],
                "evidence": (str(stream.usual_step), stream.suspect_windows, stream.restless),
                "judgement": tuple(stream.judgement),
                "history": history and (history.newest, b64encode(history.values).decode()),
            }
        )
    return zlib.compress(orjson.dumps({"window": window, "streams": rows}), 1)


def load(snapshot: bytes, vocabulary: Vocabulary) -> tuple[int | None, dict[StreamKey, Stream]]:
    saved = orjson.loads(zlib.decompress(snapshot))
    streams = {}
    for row in saved["streams"]:
        key = tuple(row["key"])
        stream = new_stream(key, vocabulary)
        if stream is None:  # the config no longer defines this attribute
            continue
        for name, number in zip(Checks.STATE, row["checks"], strict=True):
            setattr(stream.checks, name, float(number))
        usual_step, stream.suspect_windows, stream.restless = row["evidence"]
        stream.usual_step = float(usual_step)
        stream.topic, stream.place = row["origin"][0], Place(*row["origin"][1:])
        stream.judgement = Judgement(*row["judgement"])
        if row["history"]:
            newest, values = row["history"]
            stream.history = History(newest, b64decode(values))
        streams[key] = stream
    return saved["window"], streams
