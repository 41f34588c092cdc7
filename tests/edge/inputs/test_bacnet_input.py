"""The BACnet input on a running agent, against an independent implementation."""

import signal

import pytest

from support.bacnet_peer import ANALOG_INPUTS, RustyBacnet
from support.commands import read_lines, running_agent
from support.waiting import wait_for

OUTPUT = '[[output]]\ntype = "file"\npath = "out.jsonl"\nprivacy = "4444"\n'


@pytest.fixture
def peers(namespace, tmp_path):
    both = RustyBacnet(tmp_path), RustyBacnet(tmp_path, port=47810, instance=99)
    try:
        for peer in both:
            peer.start()
        yield both
    finally:
        for peer in both:
            peer.stop()


@pytest.mark.slow
def test_two_inputs_share_a_port_and_get_changes_across_a_reload(peers, tmp_path):
    config = tmp_path / "agent.toml"

    def configure(seconds):
        """Polls are so rare that only a notification can bring a change."""
        keys = f'listen = "127.0.0.1:47809"\npoll_seconds = {seconds}\n'
        config.write_text("".join(f"[[input]]\n{peer.config}\n{keys}" for peer in peers) + OUTPUT)

    def latest(device):
        rows = read_lines(tmp_path / "out.jsonl")
        return {row["path"]: row for row in rows if row["device"] == device}

    def zone_temps():
        rows = (latest(device).get("/analog-input:0", {}) for device in ("AHU-1234", "AHU-99"))
        return [row.get("value") for row in rows]

    configure(3600)
    with running_agent(config, ready="") as agent:
        wait_for(lambda: zone_temps() == [22, 22])
        rows = latest("AHU-1234")
        for number, (name, _, _, attribute, value, unit) in enumerate(ANALOG_INPUTS):
            row = rows[f"/analog-input:{number}"]
            assert (row["attribute"], round(row["value"], 3), row["unit"]) == (
                (attribute, value, unit)
            ), name
        assert [path for path, row in rows.items() if row["verdict"] == "untrusted"] == [
            "/analog-input:100"  # out of service
        ]
        assert "supply" in rows["/analog-input:100"]["channel"]  # from its description
        others = [(row["attribute"], row["value"]) for row in list(rows.values())[-5:]]
        assert others == [
            ("running", False),
            ("other", "State 1"),
            ("volume", 0),
            ("other", -5),
            ("other", 123456789.125),
        ]

        peers[0].set_zone_temp(73.4)
        wait_for(lambda: zone_temps() == [23, 22])

        count = len(read_lines(tmp_path / "out.jsonl"))
        configure(1800)
        agent.send_signal(signal.SIGHUP)
        wait_for(lambda: len(read_lines(tmp_path / "out.jsonl")) >= count + 2 * len(rows))
        peers[1].set_zone_temp(75.2)
        wait_for(lambda: zone_temps() == [23, 24])
    assert "Trying again" not in config.with_suffix(".log").read_text()
