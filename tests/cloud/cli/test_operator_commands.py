"""The commands as an operator types them, against `sensegate serve` in its own process."""

import asyncio
import csv
import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

import click
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from sensegate_cloud.cli.examples import EXAMPLES
from sensegate_cloud.cli.main import sensegate
from sensegate_edge.pipeline.delivery.output import Batch
from sensegate_edge.uplink.enrolment import enrol
from sensegate_proto.tokens import token_from_text
from support.cloud import NINE, cloud_output, release

MAIN = "from sensegate_cloud.cli.main import main; main()"
FREE_PORTS = ["--listen", "127.0.0.1:0", "--web", "127.0.0.1:0"]


def command(*words):
    return [sys.executable, "-c", MAIN, *map(str, words)]


def failure(*words):
    done = subprocess.run(command(*words), capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


def operate(state_dir, line):
    return CliRunner().invoke(sensegate, [*line.split(), "--state-dir", str(state_dir)])


@contextmanager
def serving(state_dir, *options):
    words = command("serve", "--state-dir", state_dir, *FREE_PORTS, *options)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            listen, web = re.search(r"on (\S+)\. .*//(\S+)", process.stderr.readline()).groups()
            yield SimpleNamespace(process=process, dir=state_dir, listen=listen, web=web)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")

    async def send():
        releases = [release(400.5 + n, time=NINE + n + 0.25) for n in range(5000)]
        releases.append(release("[red]\x1b[2J", device="=[bold]x", room="414"))
        async with cloud_output(folder / "hall") as output:
            await output.write(Batch("s", 0, releases))

    with serving(folder / "cloud") as cloud:
        enrol(folder / "hall", operate(cloud.dir, "tokens create --name hall --expires 5m").stdout)
        asyncio.run(send())
        yield cloud


def test_health(cloud):
    web = HTTPConnection(cloud.web)
    web.request("GET", "/healthz")
    assert web.getresponse().status == 200


def test_nodes_and_tokens_are_listed(cloud):
    (node,) = json.loads(operate(cloud.dir, "nodes list --json").stdout)
    assert (node["name"], node["policy"], node["readings_stored"]) == ("hall", "2134", 5001)
    assert re.search(r"hall .* 2134 .* 5001", operate(cloud.dir, "nodes list").stdout)
    (token,) = json.loads(operate(cloud.dir, "tokens list --json").stdout)
    assert (token["state"], token["used_by"]) == ("used", "hall")


def test_a_reading_has_the_released_form(cloud):
    result = operate(cloud.dir, "readings list --json --limit 1")
    assert json.loads(result.stdout) == [
        {"node": "hall", "device": "lab-7", "time": "2026-01-01T09:00:00.250Z"}
        | {"building": "SDH", "floor": "4", "room": "413", "zone": None}
        | {"attribute": "co2", "channel": None, "value": 400.5, "unit": "ppm"}
        | {"trust": 0.98, "verdict": "trusted", "path": "/co2"}
    ]


@pytest.mark.parametrize(
    ("filters", "count", "cut"),
    [
        ("", 5001, False),
        ("--limit 5001", 5001, False),
        ("--limit 2500", 2500, True),
        ("--node hall --building SDH --floor 4 --attribute co2 --device lab-7", 5000, False),
        ("--room 414", 1, False),
        ("--node annex", 0, False),
        ("--since 2026-01-01T10:00:01.250+01:00 --until 2026-01-01T09:00:03.250", 2, False),
    ],
)
def test_filters(cloud, filters, count, cut):
    result = operate(cloud.dir, f"readings list --json {filters}")
    assert (len(json.loads(result.stdout)), "More readings" in result.stderr) == (count, cut)


def test_a_table_shows_a_devices_text_as_text(cloud):
    table = operate(cloud.dir, "readings list --room 414").stdout
    assert "[bold]x" in table and "[red]" in table and "\x1b" not in table


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tokens create --expires soon", "not a duration"),
        ("tokens create --expires 999d", "at most 365d"),
        ("tokens create --name a/b", "cannot name a node"),
        ("readings list --since 1/2/2026", "not a time"),
        ("readings list -l site=a=b", "not a label selector"),
        ("readings export --out week.xls", "--format"),
        ("nodes list --selector=", "It is empty"),
        ("nodes show annex", "no node 'annex'"),
        ("nodes label hall a=b/c", "cannot be a label"),
        ("nodes retire", "Name the nodes"),
        ("policy set 2124", "give --all"),
        ("policy set 2125 --all", "four digits"),
        ("rollouts promote 99", "no rollout 99"),
        ("serve --listen 7443", "not HOST:PORT"),
    ],
)
def test_bad_options_are_named(cloud, line, cause):
    result = operate(cloud.dir, line)
    assert result.exit_code and cause in f"{result.stderr}{result.exception}"


def test_labels_choose_nodes_and_readings(cloud):
    assert operate(cloud.dir, "nodes label hall site=north ring=test").exit_code == 0
    operate(cloud.dir, "nodes label -l site=north ring-")
    assert json.loads(operate(cloud.dir, "nodes show hall --json").stdout)["labels"] == {
        "site": "north"
    }
    for selector, count in (("site=north,!ring", 1), ("site!=north", 0)):
        for listing in ("nodes list", "policy list", "readings list --limit 1"):
            assert (
                len(json.loads(operate(cloud.dir, f"{listing} -l {selector} --json").stdout))
                == count
            )
    assert operate(cloud.dir, "nodes retire -l site=north").exit_code  # nobody said yes


def test_exports(cloud, tmp_path):
    for name in ("all.csv", "all.PARQUET"):
        assert "5,001" in operate(cloud.dir, f"readings export --out {tmp_path / name}").stderr
    with (tmp_path / "all.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["value"], rows[-1]["device"]) == (5001, "400.5", "'=[bold]x")
    first, *_, last = pq.read_table(tmp_path / "all.PARQUET").to_pylist()
    assert (first["time"].timestamp(), first["value"]) == (NINE + 0.25, 400.5)
    assert (last["device"], last["value"], last["text"]) == ("=[bold]x", None, "[red]\x1b[2J")
    assert "exists" in str(operate(cloud.dir, f"readings export -o {tmp_path}/all.csv").exception)
    assert operate(cloud.dir, "readings export --since 1h").stdout.count("\n") == 1


def test_contexts_and_completion(cloud, tmp_path):
    def run(line, **variables):
        env = {"XDG_CONFIG_HOME": str(tmp_path)} | variables
        return CliRunner().invoke(sensegate, line.split(), env=env, prog_name="sensegate")

    assert "context add" in run("nodes list").stderr
    run(f"context add here --state-dir {cloud.dir}")
    run(f"operators create viewer --role read-only --out {tmp_path}/viewer.json")
    run(f"context add there --credentials {tmp_path}/viewer.json")
    (tmp_path / "viewer.json").unlink()
    assert (tmp_path / "sensegate/contexts/there.json").stat().st_mode & 0o077 == 0
    run("context use there")
    assert [one["current"] for one in json.loads(run("context list --json").stdout)] == [0, 1]
    assert "read-only" in str(run("nodes label hall a-").exception)
    assert run("nodes label hall a- --context here").exit_code == 0
    assert "_SENSEGATE_COMPLETE" in run("completion fish").stdout
    asking = {"COMP_WORDS": "sensegate nodes show h", "COMP_CWORD": "3"}
    assert run("", _SENSEGATE_COMPLETE="bash_complete", **asking).stdout == "plain,hall\n"
    moved = cloud.listen.replace("127.0.0.1", "localhost")
    run(f"context move there {moved}")
    assert moved in run("context list").stdout and "hall" in run("nodes list").stdout
    assert "state folder" in str(run(f"context move here {moved}").exception)
    run("context remove there")
    assert run("nodes list").exit_code and run("nodes list", SENSEGATE_CONTEXT="here").stdout


def every_command(command=sensegate, path=()):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from every_command(command.get_command(context, name), (*path, name))


def test_every_help_has_examples_that_fit_its_options():
    for path, command in every_command():
        assert "Example" in CliRunner().invoke(sensegate, [*path, "--help"]).stdout, path
        if not isinstance(command, click.Group):
            context = click.Context(command)
            for words in map(str.split, EXAMPLES):
                if tuple(words[: len(path)]) == path:
                    assert not command.make_parser(context).parse_args(words[len(path) :])[1]


def test_commands_start_without_the_heavy_libraries(cloud):
    code = f"""import os, sys
from sensegate_cloud.cli.main import sensegate
os.environ["SENSEGATE_STATE_DIR"] = {str(cloud.dir)!r}
for line in ("--help", "nodes list", "readings export --limit 1", "train list", "rollouts list"):
    sensegate(line.split(), standalone_mode=False)
sys.exit(" ".join({{"torch", "pandas", "sqlalchemy", "pyarrow"}} & set(sys.modules)) or None)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_closed_pipe_is_no_error(cloud):
    words = command("readings", "list", "--json", "--state-dir", cloud.dir)
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_port_or_folder_in_use_is_one_clear_line(cloud, tmp_path):
    for option, taken in (("--listen", cloud.listen), ("--web", cloud.web)):
        error = failure("serve", "--state-dir", tmp_path, *FREE_PORTS, option, taken)
        assert taken in error and option in error
    assert "already" in failure("serve", "--state-dir", cloud.dir, *FREE_PORTS)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_serving_from_start_to_stop(tmp_path, stop):
    assert "No cloud has run" in failure("nodes", "list", "--state-dir", tmp_path)
    with serving(tmp_path, "--address", "cloud.example:443") as cloud:
        token = token_from_text(operate(tmp_path, "tokens create").stdout)
        assert token.address == "cloud.example:443"
        cloud.process.send_signal(stop)
        assert (cloud.process.wait(), cloud.process.stderr.read()) == (0, "")
    assert "does not answer" in failure("nodes", "list", "--state-dir", tmp_path)


def test_without_the_extra_it_says_how_to_get_it():
    code = f"import sys; sys.modules['sqlalchemy'] = None; {MAIN}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and 'pip install ".[cloud]"' in done.stderr


def test_the_server_does_not_load_torch():
    code = "import sys, sensegate_cloud.service; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
