"""Each input that reads devices, against an independent peer. See tests/support/peers.py."""

import json
import tomllib
from pkgutil import resolve_name

import pytest

from sensegate_common.errors import UserError
from sensegate_edge.cli.check import check
from sensegate_edge.cli.probe import probe
from sensegate_edge.cli.probe_keys import HIDDEN
from support.commands import read_lines, running_agent
from support.waiting import wait_for

PEERS = {
    "bacnet": "support.bacnet_peer:RustyBacnet",
    "http-poll": "support.lighttpd:Lighttpd",
    "modbus": "support.libmodbus_peer:Libmodbus",
    "opcua": "support.opcua:NodeOpcUa",
}
OUTPUT = '[[output]]\ntype = "file"\npath = "out.jsonl"\nalert_path = "alerts"\nprivacy = "4444"'


@pytest.fixture(params=PEERS)
def peer(request, namespace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    peer = resolve_name(PEERS[request.param])(tmp_path)
    yield peer
    peer.stop()


def understood(rows):
    return {
        (row["attribute"], round(value, 3) if type(value) is float else value, row["unit"])
        for row in rows
        for value in [row["value"]]
    }


@pytest.mark.slow
def test_a_device_is_probed_read_missed_and_read_again(peer, tmp_path, capsys):
    """One story, since each step needs the one before, and each start of the agent takes time."""
    peer.start()
    probe([*map(str, peer.probe_arguments), "--json"], standalone_mode=False)
    probed = json.loads(capsys.readouterr().out)
    assert peer.expected <= understood(probed["readings"])

    pasted, config = probed["config"], tmp_path / "agent.toml"
    for key, value in tomllib.loads(peer.config).items():
        pasted = pasted.replace(f'{key} = "{HIDDEN}"', f"{key} = {json.dumps(value)}")
    config.write_text(f"{pasted}poll_seconds = 0.1\n{OUTPUT}")
    check(["--config", str(config)], standalone_mode=False)
    assert "answers." in capsys.readouterr().out
    peer.stop()

    def alerts():
        return [(one["kind"], one["state"]) for one in read_lines(tmp_path / "alerts")]

    def arrives():
        count = len(read_lines(tmp_path / "out.jsonl"))
        wait_for(lambda: peer.expected <= understood(read_lines(tmp_path / "out.jsonl")[count:]))

    raised, cleared = ("silent", "raised"), ("silent", "cleared")
    with running_agent(config, ready="Trying again"):
        wait_for(lambda: alerts() == [raised])  # although it has never answered
        peer.start()
        arrives()
        wait_for(lambda: alerts() == [raised, cleared])

        peer.stop()
        wait_for(lambda: alerts() == [raised, cleared, raised])
        with pytest.raises(UserError, match="running agent cannot read the device"):
            check(["--config", str(config)], standalone_mode=False)
        peer.start()
        wait_for(lambda: alerts() == [raised, cleared] * 2)
        arrives()
