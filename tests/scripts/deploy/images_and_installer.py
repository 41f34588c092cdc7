"""Builds the images and runs the install script, in containers that are thrown away.

This takes minutes and needs root and buildah, so it runs only when SENSEGATE_BASE_IMAGE names a
Debian image that buildah already has, and this file is named on the command line.
"""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from sensegate_cloud.lab.fleets.fleet import Fleet
from support.bacnet_peer import RustyBacnet
from support.libmodbus_peer import Libmodbus
from support.namespace import loopback_only
from support.opcua import NodeOpcUa
from support.waiting import free_port, is_listening, wait_for

BASE = os.environ.get("SENSEGATE_BASE_IMAGE")
PROJECT = Path(__file__).resolve().parents[3]
INSTALL = "/project/scripts/deploy/install.sh"
EXTRAS = "modbus,bacnet,opcua"
MESSAGES = [("site-1/lab", json.dumps({"temperature": 20 + n / 10})) for n in range(20)]

pytestmark = [
    pytest.mark.skipif(not BASE, reason="set SENSEGATE_BASE_IMAGE (see docs/deploy.md)"),
    pytest.mark.timeout(1800),
]


def output_of(*command, stdin="", ok=True):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
    assert (done.returncode == 0) == ok and "Traceback" not in done.stderr, done.stderr
    return done.stdout if ok else done.stderr


class Container:
    """It shares this machine's loopback, unless it is offline."""

    def __init__(self, name, volumes, offline):
        mounts = [f"--volume={volume}" for volume in volumes]
        run = ["buildah", "run", "--isolation=chroot", *mounts, name, "--"]
        self.prefix = ["unshare", "--net", *run] if offline else run

    def run(self, *command, **options):
        return output_of(*self.prefix, *command, **options)

    def shell(self, script, **options):
        return self.run("sh", "-ec", script, **options)

    @contextmanager
    def running(self, *command):
        announce = ("sh", "-c", 'echo $$; exec "$@"', "-")
        with subprocess.Popen([*self.prefix, *announce, *command], stdout=subprocess.PIPE) as run:
            pid = int(run.stdout.readline())
            try:
                yield
            finally:
                os.kill(pid, signal.SIGTERM)
        assert run.returncode == 0


@pytest.fixture
def container():
    with ExitStack() as stack:

        def make(image, *volumes, offline=False):
            name = output_of("buildah", "from", "--pull-never", image).strip()
            stack.callback(output_of, "buildah", "rm", name)
            return Container(name, volumes, offline)

        yield make


def build(target):
    tag = f"localhost/sensegate-test-{target}"
    file = PROJECT / "scripts/deploy/Dockerfile"
    options = ("--isolation=chroot", "--pull-never", "--layers", f"--build-arg=BASE={BASE}")
    options += (f"--build-arg=EXTRAS={EXTRAS}",)
    output_of("buildah", "build", *options, "-f", file, f"--target={target}", "-t", tag, PROJECT)
    return tag


def status_of(machine):
    return json.loads(machine.run("sensegate-edge", "status", "--json"))


def assert_reads_each_field_bus(machine):
    for kind in (Libmodbus, RustyBacnet, NodeOpcUa):
        with loopback_only(), TemporaryDirectory() as folder:
            peer = kind(Path(folder))
            try:
                peer.start()
                probed = machine.run("sensegate-edge", "probe", *peer.probe_arguments, "--json")
            finally:
                peer.stop()
        attributes = {reading["attribute"] for reading in json.loads(probed)["readings"]}
        assert attributes >= {attribute for attribute, _, _ in peer.expected}


def wait_until_subscribed(mosquitto, machine):
    """Gives the number of messages that it took to find out."""

    def has_heard():
        done = subprocess.run([*machine.prefix, "sensegate-edge", "status"], capture_output=True)
        return done.returncode == 0 and status_of(machine)["messages"]

    mosquitto.publish(MESSAGES[:1], retain=True)
    return wait_for(has_heard, 200)


def test_the_images_run_the_compose_files_agent_against_the_cloud(container, mosquitto, tmp_path):
    text = (PROJECT / "scripts/deploy/compose/site-1.toml").read_text()
    (config := tmp_path / "site.toml").write_text(text.replace("mqtt://broker:1883", mosquitto.url))
    agent = container(build("agent"), f"{config}:/etc/sensegate/sensegate.toml:ro")
    cloud = container(build("cloud"))
    assert agent.run("id", "-u") == cloud.run("id", "-u") == "10001\n"
    assert_reads_each_field_bus(agent)

    def operate(*arguments):
        return json.loads(cloud.run("sensegate", *arguments, "--json"))

    port, web = free_port(), free_port()
    with cloud.running(
        "sensegate", "serve", f"--listen=127.0.0.1:{port}", f"--web=127.0.0.1:{web}"
    ):
        wait_for(lambda: is_listening(port) and "operator.json" in cloud.run("ls"))
        token = cloud.run("sensegate", "tokens", "create", "--name", "site-1")
        agent.shell("SENSEGATE_TOKEN=$(cat) sensegate-edge enrol", stdin=token)
        assert "identity.json" in agent.run("ls", "/var/lib/sensegate")
        with agent.running("sensegate-edge", "run"):
            sent = wait_until_subscribed(mosquitto, agent) + len(MESSAGES)
            mosquitto.publish(MESSAGES)
            wait_for(lambda: len(operate("readings", "list")) == sent)
        assert [node["name"] for node in operate("nodes", "list")] == ["site-1"]


def test_the_script_installs_enrols_upgrades_and_uninstalls(container, mosquitto, tmp_path):
    machine = container(BASE, f"{PROJECT}:/project:ro")
    machine.shell("apt-get -qq update; apt-get -qq install --no-install-recommends systemd")
    with Fleet(tmp_path) as fleet:
        fleet.start_cloud()
        token = fleet.run_command("tokens", "create")
        options = ("--enrol", "--privacy", "mine", "--name", "pi", "--broker", mosquitto.url)
        mosquitto.publish(MESSAGES[:1], retain=True)
        assert token.strip() not in machine.run(INSTALL, *options, "--extras", EXTRAS, stdin=token)
        machine.shell("systemd-analyze verify --recursive-errors=no sensegate-edge.service")
        assert machine.run("systemctl", "is-enabled", "sensegate-edge") == "enabled\n"

        with machine.running("sensegate-edge", "run"):
            sent = wait_until_subscribed(mosquitto, machine) + len(MESSAGES)
            mosquitto.publish(MESSAGES)
            wait_for(
                lambda: len(fleet.run_json_command("readings", "list", "--node", "pi")) == sent
            )
            machine.shell("cd /root; sensegate-edge reload")
    machine.shell("sensegate-edge backup /tmp/pi; sensegate-edge restore /tmp/pi --force")
    assert machine.shell("find /var/lib/sensegate ! -user sensegate") == ""

    kept = "find /var/lib/sensegate /etc/sensegate -type f -exec sha256sum {} + | sort"
    before, old = machine.shell(kept), machine.shell("ls /opt/sensegate")
    machine.shell("echo 'timezone = 5' > /bad.toml")
    assert "timezone" in machine.run(INSTALL, "--config", "/bad.toml", ok=False)
    assert machine.shell("ls /opt/sensegate") == old
    machine.run(INSTALL)
    new = machine.shell("ls /opt/sensegate")
    assert new != old and new.count("venv.") == 1 and machine.shell(kept) == before
    assert_reads_each_field_bus(machine)  # the upgrade has kept the extras
    before = machine.shell(kept)
    machine.run("/opt/sensegate/install.sh", "uninstall")
    assert machine.shell(kept) == before
    machine.run(INSTALL, "uninstall", "--purge")
    assert machine.shell("find /etc /opt /usr /var -name '*sensegate*'") == ""
    machine.run("id", "sensegate", ok=False)


def test_the_script_sets_up_debians_mosquitto_only_when_told_to(container):
    machine = container(BASE, f"{PROJECT}:/project:ro")
    assert "needs Mosquitto" in machine.run(INSTALL, "--broker-queue", ok=False)
    machine.shell("apt-get -qq update; apt-get -qq install --no-install-recommends mosquitto")
    machine.shell("""printf '[[output]]\\ntype="file"\\npath="a"\\nprivacy="4444"' > /site.toml""")
    assert "--broker-queue" in machine.shell(f"{INSTALL} --config /site.toml 2>&1")
    assert machine.run("ls", "/etc/mosquitto/conf.d") == "README\n"

    machine.run(INSTALL, "--broker-queue")
    added = machine.shell("grep -v '#' /etc/mosquitto/conf.d/00-sensegate.conf").split()[::2]
    assert added == ["max_queued_messages", "max_queued_bytes", "autosave_interval"]
    machine.run(INSTALL, "uninstall", "--purge")
    assert machine.run("ls", "/etc/mosquitto/conf.d") == "README\n"


def test_the_script_copies_the_files_that_a_config_names(container, tmp_path):
    (tmp_path / "tls").mkdir()
    new_certificate = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=broker"]
    output_of(
        "openssl", *new_certificate, "-keyout", tmp_path / "tls/key", "-out", tmp_path / "ca.pem"
    )
    (tmp_path / "rooms.csv").write_text("device,room\nlab,413")
    (tmp_path / "tasmota.toml").write_text("replace = true")
    (tmp_path / "site.toml").write_text(
        'places_file = "rooms.csv"\nprofiles = "tasmota.toml"\n'
        '[[output]]\ntype = "mqtt"\nurl = "mqtts://127.0.0.1:1"\ntopic = "a"\nprivacy = "4444"\n'
        'ca_file = "ca.pem"\ncert_file = "ca.pem"\nkey_file = "tls/key"'
    )
    machine = container(BASE, f"{PROJECT}:/project:ro", f"{tmp_path}:/media:ro")
    machine.run(INSTALL, "--config", "/media/site.toml")
    machine.run("sensegate-edge", "check", "--offline")
    private = machine.shell("find /etc/sensegate -type f -user sensegate -perm 600 -printf '%f '")
    assert len(private.split()) == 6 and "tasmota.toml" in private


def test_a_bundle_installs_on_a_clean_machine_with_no_network(container, tmp_path):
    maker = container(BASE, f"{PROJECT}:/project:ro", f"{tmp_path}:/media")
    maker.run(INSTALL, "bundle", "/media/sensegate.tar.gz", "--extras", EXTRAS)
    machine = container(BASE, f"{tmp_path}:/media:ro", offline=True)
    machine.shell("! command -v python3; tar xf /media/sensegate.tar.gz")
    machine.run("sensegate/install.sh", "--extras", EXTRAS)
    machine.run("/opt/sensegate/current/bin/python", "-c", "import asyncua, bacpypes3, pymodbus")
    reading = machine.run("sensegate-edge", "translate", stdin='{"tempF": 70.7}')
    assert json.loads(reading)["value"] == 21.5
