"""The operator's commands, against the real service over mutual TLS."""

import asyncio
import json
from contextlib import asynccontextmanager

import grpc
from click.testing import CliRunner

from sensegate_cloud.cli.main import sensegate
from sensegate_cloud.server import OPERATOR_FILE
from sensegate_cloud.server.authority import Authority
from sensegate_cloud.server.cloud import _bind, _local_operator
from sensegate_cloud.server.training import training_service
from sensegate_cloud.store.database import Database
from sensegate_proto.addresses import Address
from support.federation import DirectLinks, made_up_flows, traffic_gateway


@asynccontextmanager
async def cloud(folder, tasks):
    authority, database = Authority.open(folder / "authority.pem"), Database.in_folder(folder)
    server = grpc.aio.server()
    address = _bind(server, Address("127.0.0.1", 0), authority)
    _local_operator(authority, address).save(folder / OPERATOR_FILE)

    async def command(line):
        arguments = [*line.split(), "--state-dir", str(folder)]
        return await asyncio.to_thread(CliRunner().invoke, sensegate, arguments)

    async with training_service(server, database, DirectLinks(tasks)):
        await server.start()
        try:
            yield command
        finally:
            await server.stop(0)
    database.close()


def complaint(result):
    assert result.exit_code
    return f"{result.stderr} {result.exception}"


async def test_a_run_is_watched_shown_and_listed(tmp_path):
    task, site = await traffic_gateway(tmp_path / "gateway", made_up_flows(2000))
    async with cloud(tmp_path, {"north": task}) as command:
        for version in (1, 2):
            started = await command("train start traffic-trust --rounds 5 --watch")
            assert (started.exit_code, started.stdout) == (0, f"{version}\n")
            assert started.stderr.count("accuracy") == 5
            assert site.journal.counters["model/traffic-trust"] == version
        shown = json.loads((await command("train show 1 --json")).stdout)
        assert [each["selected"] for each in shown["rounds"]] == [["north"]] * 5
        assert shown["accuracy"] == shown["rounds"][-1]["accuracy"] > 0.9
        assert "north" in (await command("train show")).stdout
        listed = json.loads((await command("train list --json")).stdout)
        assert [(run["state"], run["rounds_completed"]) for run in listed] == [("finished", 5)] * 2
        models = json.loads((await command("models list --json")).stdout)
        assert [(model["version"], model["run"]) for model in models] == [(1, 1), (2, 2)]


async def test_errors_name_their_cause(tmp_path):
    task, _ = await traffic_gateway(tmp_path / "gateway")
    async with cloud(tmp_path, {"north": task}) as command:
        for line, cause in [
            ("watch", "no run yet"),
            ("show 7", "no run 7"),
            ("start weather", "no task 'weather'"),
            ("start sensor-trust", "No connected node"),
            ("start traffic-trust --selector best", "no selector 'best'"),
            ("start traffic-trust --watch", "labelled rows"),
            ("stop", "failed already"),
        ]:
            assert cause in complaint(await command(f"train {line}"))


async def test_a_run_that_is_stopped_or_cut_off_gives_no_model(tmp_path):
    task, _ = await traffic_gateway(tmp_path / "gateway", made_up_flows(200))
    start = "train start traffic-trust --rounds 10000"
    async with cloud(tmp_path, {"north": task}) as command:
        await command(start)
        assert "training traffic-trust already" in complaint(await command(start))
        assert (await command("train stop")).exit_code == 0
        assert "Run 1 has stopped" in complaint(await command("train watch"))
        await command(start)
    async with cloud(tmp_path, {}) as command:
        assert "The cloud stopped" in complaint(await command("train watch 2"))
        assert json.loads((await command("models list --json")).stdout) == []
