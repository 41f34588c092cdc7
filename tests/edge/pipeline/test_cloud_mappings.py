"""Mappings from the cloud, in a real agent's pipeline."""

import json
from contextlib import contextmanager

import pytest

from sensegate_edge.config import load_config
from sensegate_edge.core.clock import SystemClock
from sensegate_edge.core.readings import Message
from sensegate_edge.runtime.opening import open_agent

MINE = '[[output]]\ntype = "cloud"\nprivacy = "4444"\n'
SHARED = MINE.replace("4444", "3134")
TENTHS = json.dumps([{"name": "zq", "attribute": "temperature", "unit": "degC", "scale": 0.1}])


@contextmanager
def agent_with(folder, text):
    (folder / "gateway.toml").write_text(text)
    with open_agent(load_config(folder / "gateway.toml"), SystemClock()) as agent:
        yield agent


def meaning(agent):
    (sample,) = agent.pipeline.interpreter.interpret(Message("a", b'{"zq": 215}', 0.0))
    return sample.layout.fields[0].attribute, sample.values[0]


async def test_the_last_good_mappings_stay_until_the_file_forbids_them(tmp_path):
    own_attribute = '[[attribute]]\nname = "bed_in_use"\n'
    with agent_with(tmp_path, MINE + own_attribute) as agent:
        assert meaning(agent) == ("other", 215)
        agent.pipeline.mappings.follow(TENTHS)
        for bad in ('[{"name": "zq", "attribute": "bed_in"}]', '[{"nme": 1}]', "[", "7"):
            with pytest.raises(ValueError) as refusal:
                agent.pipeline.mappings.follow(bad)
            assert "bed_in_use" not in str(refusal.value)
        assert meaning(agent) == ("temperature", 21.5)
        await agent.commit(snapshots=True)
    for text, expected in ((MINE, ("temperature", 21.5)), (SHARED, ("other", 215))):
        with agent_with(tmp_path, text) as agent:
            assert meaning(agent) == expected


@pytest.mark.parametrize(
    "text",
    [
        SHARED,
        MINE + "accept_mappings = false",
        MINE + '[[output]]\ntype = "file"\npath = "out.jsonl"\nprivacy = "4442"',
        MINE + '[[place]]\ndevice = "bed"\nopt_out = true',
    ],
)
def test_a_file_that_hides_anything_refuses_them(tmp_path, text):
    with agent_with(tmp_path, text) as agent:
        with pytest.raises(ValueError, match="accept_mappings"):
            agent.pipeline.mappings.follow(TENTHS)
        assert meaning(agent) == ("other", 215)


def test_they_cannot_bring_back_a_dropped_field(tmp_path):
    with agent_with(tmp_path, MINE + '[[field]]\nname = "zq"\ndrop = true\n') as agent:
        agent.pipeline.mappings.follow(TENTHS)
        assert agent.pipeline.interpreter.interpret(Message("a", b'{"zq": 215}', 0.0)) == []
        with pytest.raises(ValueError, match="own file"):
            agent.pipeline.mappings.follow('[{"name": "pin", "drop": false}]')


def test_the_owner_can_allow_them_and_their_own_win(tmp_path):
    allowed = SHARED + "accept_mappings = true\n"
    for own, expected in (("", "temperature"), ('[[field]]\nname="z*"\nattribute="co2"', "co2")):
        with agent_with(tmp_path, allowed + own) as agent:
            agent.pipeline.mappings.follow(TENTHS)
            assert meaning(agent)[0] == expected
