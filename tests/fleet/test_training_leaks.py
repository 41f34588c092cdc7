"""Three attacks by a curious cloud, on the replies that it receives from gateways over gRPC.

Each works on a gateway that hides nothing, which shows that the attack is sound.
"""

import asyncio
import math
import zlib
from contextlib import AsyncExitStack, asynccontextmanager

import numpy as np
import pytest
from click.testing import CliRunner

from sensegate_cloud.cli.main import sensegate
from sensegate_cloud.rounds import replies as reading
from sensegate_edge.config import load_config
from sensegate_edge.core.clock import SystemClock
from sensegate_edge.runtime.opening import open_agent
from sensegate_models.federation.mixture import Mixture
from sensegate_models.federation.model_spec import ModelSpec
from sensegate_models.federation.quantization import UPDATE_BITS, dequantize
from support.cloud import cloud_output, operated_cloud, until
from support.federation import flow, made_up_flows

TASK = "traffic-trust"
OPEN = '[[output]]\ntype = "cloud"\nprivacy = "4444"\n'
HIDDEN = '[[output]]\ntype = "cloud"\nprivacy = "0000"\n[[place]]\ndevice = "*"\nprivacy = "0000"\n'
HIDDEN_PLACE = OPEN + '[[place]]\nroom = "413"\nprivacy = "2134"\n'
SECRETS = {"latitude": 52.520008, "room": 413, "host": "payroll-laptop"}
NEW_FLOW = {"bytes": 7_345_678, "port": 31337, "proto": "udp", "label": 1}


def flows(seed, **constants):
    ports = np.random.default_rng(seed).choice([53, 80, 443, 8883], 300).tolist()
    rows = zip(made_up_flows(300, seed), ports, strict=True)
    return [one | {"port": port} | constants for one, port in rows]


def travelling(seed):
    """Flows in which the secret columns vary, so that they get into the model."""
    varying = ({"latitude": 3 + n % 70, "room": n, "host": f"pc-{n % 4}"} for n in range(300))
    return [one | more for one, more in zip(flows(seed), varying, strict=True)]


class Seen:
    """What the cloud received in one run, with each cohort's replies summed."""

    def __init__(self, exchanges):
        self.bytes = b"".join(reply.SerializeToString() for _, reply in exchanges)
        self.summaries, self.deltas, groups = [], [], {}
        for number, (request, reply) in enumerate(exchanges):
            groups.setdefault(request.mask.sequence or -number - 1, []).append((request, reply))
        shared = None
        for (request, first), *others in groups.values():
            replies = [first, *(reply for _, reply in others)]
            if request.HasField("prepare"):
                self.spec = ModelSpec.from_message(request.prepare)
            elif request.HasField("join"):
                shared = reading.read_shared_columns(replies)
                self.bytes += b"".join(shared.items())
            elif request.HasField("describe"):
                self.summaries.append(
                    reading.read_summary(replies, shared) if others else first.summary
                )
            elif request.HasField("train") and others:
                self.deltas.append(
                    reading.read_update(replies, request.train, self.spec.shape.size)[0]
                )
            elif request.HasField("train"):
                self.deltas.append(dequantize(first.delta, UPDATE_BITS, self.spec.shape.size))

    def constants(self):
        """The first attack: a column's total over its count."""
        columns = [one for summary in self.summaries for one in summary.columns if one.numbers]
        means = {(one.name, math.expm1(one.total / one.numbers)) for one in columns}
        return {
            name for name, mean in means if mean == pytest.approx(SECRETS.get(name, -1), rel=0.01)
        }

    def added_row(self, earlier):
        """The second attack: what this run's totals have that an earlier one's lack."""
        found = set()
        for new, old in ((new, old) for new in self.summaries for old in earlier.summaries):
            totals = {one.name: one.total for one in old.columns}
            for one in (one for one in new.columns if one.numbers):
                added = math.expm1(min(one.total - totals.get(one.name, 0), 50))
                if added == pytest.approx(NEW_FLOW.get(one.name, -9), rel=0.05):
                    found.add(one.name)
            if (new.rows - old.rows, new.positives - old.positives) == (1, 1):
                found.add("label")
        return found

    def shows_host(self):
        """The third attack: a constant text moves its 12 inputs' weights by its hash's signs.

        It does so in every round. Rounding noise can match the signs once, by chance.
        """
        hashed = (zlib.crc32(SECRETS["host"].encode()) | 2) >> 20
        signs = np.array([(hashed >> bit & 1) * 2 - 1 for bit in range(12)])
        names = self.spec.encoder.feature_names
        inputs = [at for at, name in enumerate(names) if name.startswith("host hash")]
        matches = 0
        for delta in self.deltas if inputs else ():
            moved = np.hstack(Mixture(self.spec.shape, delta).layers.hidden_weights[:, inputs])
            matches += abs(np.sign(np.linalg.svd(moved)[0][:, 0]) @ signs) == 12
        return bool(matches >= 2)


@asynccontextmanager
async def fleet(folder, *gateways):
    """Gives the first gateway's task, and a function that makes a run and returns a `Seen`."""
    async with operated_cloud(folder) as operated, AsyncExitStack() as stack:
        connections, tasks, exchanges = operated.cloud.connections, [], []
        for number, (privacy, records) in enumerate(gateways):
            state = await operated.enrolled(f"site-{number}")
            path = state / "sensegate.toml"
            path.write_text(f'state_dir = "."\n{privacy}[[task]]\ntype = "{TASK}"')
            agent = stack.enter_context(open_agent(load_config(path), SystemClock()))
            tasks.append(task := agent.pipeline.tasks[TASK])
            for record in records:
                task.take(flow(record))
            await stack.enter_async_context(cloud_output(state, **{TASK: task}))
        await until(lambda: len(connections.members(TASK)) == len(gateways))

        async def tapped(node, request, ask=connections.ask):
            exchanges.append((request, reply := await ask(node, request)))
            return reply

        async def run():
            exchanges.clear()
            line = f"train start {TASK} --rounds 2 --watch --state-dir {folder / 'cloud'}"
            result = await asyncio.to_thread(CliRunner().invoke, sensegate, line)
            seen = Seen(exchanges)
            seen.result = result
            return seen

        connections.ask = tapped
        yield tasks[0], run


async def attack(folder, privacy, *others):
    """What each attack finds of the first gateway's secrets, and the cloud's view of a run."""
    async with fleet(folder, (privacy, flows(0, **SECRETS)), *others) as (victim, run):
        first = await run()
        victim.take(flow(NEW_FLOW | SECRETS))
        second = await run()
    assert first.deltas and second.deltas
    return (first.constants(), second.added_row(first), first.shows_host()), first


async def test_the_attacks_work_on_a_gateway_that_hides_nothing(tmp_path):
    found, _ = await attack(tmp_path, OPEN)
    assert found == ({"latitude", "room"}, {"bytes", "port", "label"}, True)


@pytest.mark.parametrize(
    ("privacy", "mates"),
    [
        (HIDDEN, [flows(1), flows(2)]),
        (HIDDEN, [flows(1, **SECRETS), flows(2, **SECRETS)]),
        (HIDDEN_PLACE, [travelling(1), travelling(2)]),
    ],
    ids=["mates lack the columns", "mates have the same constants", "only a place hides"],
)
async def test_a_cohort_shows_no_constant_no_row_and_no_host(tmp_path, privacy, mates):
    found, seen = await attack(tmp_path, privacy, *((privacy, records) for records in mates))
    assert found == (set(), set(), False)
    assert not any(name.encode() in seen.bytes for name in SECRETS)
    assert seen.spec.encoder.names == ["bytes", "port", "proto"]


async def test_nor_when_another_gateway_gets_the_columns_into_the_model(tmp_path):
    mates = (HIDDEN, flows(1)), (HIDDEN, flows(2))
    found, seen = await attack(tmp_path, HIDDEN, *mates, (OPEN, travelling(3)))
    assert set(SECRETS) < set(seen.spec.encoder.names)
    assert found == (set(), set(), False)


async def test_mates_without_rows_make_no_cohort_and_nothing_is_sent(tmp_path):
    async with fleet(tmp_path, (HIDDEN, flows(0, **SECRETS)), *[(HIDDEN, [])] * 2) as (_, run):
        seen = await run()
    assert not (seen.summaries or seen.deltas) and len(seen.bytes) < 100  # its key and nonce
    assert "site-0: it hides data from the cloud, so it needs a cohort" in str(
        seen.result.exception
    )
