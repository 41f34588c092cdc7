"""Guards the README's figure for unseen ecosystems. It shows only totals, never a message."""

import pytest
from scripts.bench import devices


def test_messages_of_unseen_ecosystems_keep_their_figures(shared_data):
    cases = devices.load_part(shared_data / "messages" / "devices.jsonl", devices.TEST_PART)
    tally = devices.score(cases)
    right, missed, wrong = tally.right, len(tally.missed), len(tally.wrong)
    assert right / (right + missed) == pytest.approx(0.84, abs=0.01)
    assert right / (right + wrong) == pytest.approx(0.95, abs=0.01)
