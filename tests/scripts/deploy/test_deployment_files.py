"""Checks each deployment file with the program or schema that will read it."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from kubernetes_validate import validate

from sensegate_cloud.cli.serve import serve
from support.commands import edge
from support.needs import need

DEPLOY = Path(__file__).resolve().parents[3] / "scripts" / "deploy"
RUN = DEPLOY.parents[1] / "run"
MANIFESTS = list(yaml.safe_load_all((DEPLOY / "kubernetes/cloud.yaml").read_text()))


def accepted(program, *arguments):
    need(shutil.which(program), f"{program} is not installed")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_scripts_pass_shellcheck():
    assert not accepted("shellcheck", *DEPLOY.glob("*.sh"), DEPLOY / "sensegate-edge", RUN)


@pytest.mark.parametrize("drop_ins", [(), ("serial-ports.conf",)], ids=["alone", "serial"])
def test_the_unit_is_valid_and_hardened(tmp_path, drop_ins):
    unit = tmp_path / "sensegate-edge.service"
    text = "".join((DEPLOY / name).read_text() for name in (unit.name, *drop_ins))
    unit.write_text(text.replace("/opt/sensegate/current/bin/sensegate-edge", "/bin/true"))
    accepted("systemd-analyze", "verify", "--recursive-errors=no", unit)
    assert "OK" in accepted("systemd-analyze", "security", "--offline=yes", "--threshold=20", unit)


def test_the_unit_restarts_a_failed_agent_however_often_it_fails():
    settings = (DEPLOY / "sensegate-edge.service").read_text().splitlines()
    assert {"Restart=always", "StartLimitIntervalSec=0"} <= set(settings)
    assert not any(line.startswith("RestartPreventExitStatus") for line in settings)


def test_the_compose_file_is_valid_and_opens_ports_to_its_own_machine_only():
    file = DEPLOY / "compose/compose.yaml"
    accepted("docker-compose", "--file", file, "config", "--quiet")
    services = yaml.safe_load(file.read_text())["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    command, *options = services["cloud"]["command"]
    assert command == "serve" and serve.make_context(command, [*options, "--state-dir=x"])


@pytest.mark.parametrize(
    "config", sorted(DEPLOY.glob("compose/*.toml")), ids=lambda path: path.name
)
def test_the_compose_files_agents_have_working_configs(config, tmp_path):
    (message := tmp_path / "message.json").write_text('{"temperature": 21.5}')
    assert "21.5" in edge("translate", message, "--config", shutil.copy(config, tmp_path)).stdout


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda one: one["kind"])
def test_each_manifest_fits_the_kubernetes_schema(manifest):
    assert validate(manifest, "1.37", strict=True)


def test_the_replicas_run_a_command_that_the_cloud_has_as_the_images_user():
    pod = MANIFESTS[0]["spec"]["template"]["spec"]
    command, *options = (
        part.replace("$(ADDRESS)", "cloud.example:7443") for part in pod["containers"][0]["args"]
    )
    assert command == "serve" and serve.make_context(command, [*options, "--state-dir=x"])
    users = set(re.findall(r"^USER (\d+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE))
    assert users == {str(pod["securityContext"]["runAsUser"])}
