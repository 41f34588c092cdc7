"""Which streams are compared with each other."""

from math import sin, tau

import numpy as np
import pytest

from sensegate_edge.core.readings import Field, Sample, layout_of
from sensegate_edge.pipeline.score import registry
from sensegate_edge.pipeline.score.streams import Quantity
from support.scoring import DAY, HOUR, START, new_scorer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

VENDORS = [("a", "SI7021"), ("b", "0"), ("c", None), ("d", "ds_18_b20"), ("e", "room")]
CONTROLLER = [("jace", f"VAV-{number} ZN-T") for number in range(1, 41)]
OTHER_SENSES = [("jace", "VAV-1 DA-T"), ("jace", "OA-T"), ("freezer", None), ("a", "max")]


def play(scorer, streams, first_hour, last_hour, drift=0.0):
    """All follow the weather. The first stream gains `drift` degrees an hour."""
    rng = np.random.default_rng(first_hour)
    for time in range(START + first_hour * HOUR, START + last_hour * HOUR, 1200):
        scorer.alerts += scorer.tick(time)
        level = 21 + sin(tau * time / DAY) + 2 * sin(tau * time / DAY / 2.7)
        values = level + rng.normal(0, 0.05, len(streams))
        values[0] += drift * ((time - START) / HOUR - first_hour)
        for (device, channel), value in zip(streams, values.round(2).tolist(), strict=True):
            layout = layout_of((Field("temperature", channel, "degC", None),))
            scorer.score(Sample(device, time, time, "topic", layout, [value]))


def neighbours(scorer, device, channel):
    found = scorer.neighbours(device, Quantity("temperature", channel, "degC"))
    return {(name, quantity.channel) for name, quantity in found}


@pytest.mark.parametrize("rooms", [VENDORS, CONTROLLER], ids=["vendors", "one controller"])
def test_a_drift_is_found_among_rooms_whose_channels_differ(rooms):
    scorer, streams = new_scorer(), rooms + OTHER_SENSES
    play(scorer, streams, 0, 60)
    assert all(set() < neighbours(scorer, *room) < set(rooms) for room in rooms)
    assert not any(neighbours(scorer, *other) for other in OTHER_SENSES)
    play(scorer, streams, 60, 80, drift=0.2)
    drifting = [a for a in scorer.open_alerts() if a.reason == "drifting from its neighbours"]
    assert [(alert.device, alert.channel) for alert in drifting] == rooms[:1]


def test_streams_that_were_stored_apart_become_neighbours(monkeypatch):
    before, after = new_scorer(), new_scorer()
    with monkeypatch.context() as patch:
        patch.setattr(registry, "_quantity_id", lambda _, quantity: int(quantity.channel[4]))
        play(before, CONTROLLER[:3], 0, 24)
    assert not neighbours(before, *CONTROLLER[0])
    after.restore(before.snapshot(), before.changed_history())
    play(after, CONTROLLER[:3], 24, 32)
    assert neighbours(after, *CONTROLLER[0]) == set(CONTROLLER[1:3])
    assert after.alerts == []
