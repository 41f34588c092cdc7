"""Reads a node-opcua server. A start of it takes about a second, so most tests share one."""

import asyncio
import hashlib
import time
from contextlib import asynccontextmanager
from urllib.parse import urlsplit
from weakref import WeakSet

import pytest
from asyncua import Client

from sensegate_common.errors import UserError
from sensegate_edge.inputs.devices import DeviceContext
from sensegate_edge.inputs.opcua import OpcUaInputSettings, browsing, server, subscription
from support.mqtt_agent import until
from support.namespace import loopback_only
from support.opcua import PLANT, OpcUaPeer

pytestmark = pytest.mark.slow

SOURCE_TIME = 1_767_254_400.25
TEMPERATURE = "Plant/Boiler1/SupplyTemperature"
VARIED = {
    "Varied/ParameterSet/Level": {"value": 40, "type": "Int16", "unit": "percent"},
    "Varied/Flow/Value": {"value": 1.5, "time": SOURCE_TIME},
    "Varied/L2/Power": {"value": 2.0},
    "Varied/Motor": {"value": 0.0},
    "Varied/Motor/Amps": {"value": 3.0, "displayName": "Current"},
    "Varied/Pump": {"value": True, "type": "Boolean", "states": ["Stopped", "Running"]},
    "Varied/FanSpeed": {"value": 2, "type": "Int32", "labels": ["Off", "Low", "High"]},
    "Varied/Spectrum": {"value": [1.0, 2.0]},
    "Varied/Batch": {"value": "B-7", "type": "String"},
    "Quality/Good": {"value": 1.0, "status": "GoodLocalOverride"},
    "Quality/Uncertain": {"value": 2.0, "status": "UncertainLastUsableValue"},
    "Quality/Bad": {"value": None, "status": "BadSensorFailure"},
}
MANY = {f"Many/Group{n % 6}/T{n}": {"value": float(n)} for n in range(66)}
LIMITS = {
    "maxBrowseContinuationPoints": 2,
    "operationLimits": {
        "maxNodesPerRead": 20,
        "maxNodesPerBrowse": 7,
        "maxMonitoredItemsPerCall": 9,
    },
}


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    with loopback_only(), OpcUaPeer(tmp_path_factory.mktemp("server")) as peer:
        peer.restart(PLANT | VARIED | MANY, limits=LIMITS, trustsAll=False)
        yield peer


class Reader:
    """Reads the server, and keeps the last of each variable under its browse path."""

    def __init__(self, device):
        self.device = device
        self.points, self.values, self.times, self.bad = {}, {}, {}, {}
        self.point_sets = WeakSet()

    async def read(self):
        await self.device.read(self._keep)
        return self

    async def read_until(self, condition):
        """As the agent does, with a new connection after each failure."""
        self.failures = []
        async with asyncio.timeout(60):
            while not condition():
                try:
                    await self.read()
                except OSError as error:
                    self.failures.append(str(error))
                    await self.device.close()
                await asyncio.sleep(0.05)

    def _keep(self, update):
        assert update.point_set.topic == f"opcua/{update.point_set.device}"
        self.point_sets.add(update.point_set)
        for index, position in enumerate(update.positions):
            point = update.point_set.points[position]
            key = update.point_set.device.removeprefix("plc/") + point.path
            self.points[key] = update.point_set.device, point
            self.values[key], self.times[key] = update.values[index], update.times[index]
            self.bad[key] = index in update.bad_quality


@pytest.fixture
def reading(peer, tmp_path):
    @asynccontextmanager
    async def reading(is_one_read=False, **keys):
        keys = {"security": "none", "name": "plc", "poll_seconds": 0.05} | keys
        context = DeviceContext(tmp_path / "state", time.time, is_one_read)
        async with OpcUaInputSettings(url=peer.url, **keys).open_devices(context) as [device]:
            try:
                yield Reader(device)
            finally:
                await device.close()

    return reading


@pytest.fixture
def read_once(reading):
    async def read_once(**keys):
        async with reading(is_one_read=True, **keys) as reader:
            return await reader.read()

    return read_once


async def test_variables_are_described_as_the_server_describes_them(peer, read_once):
    peer.link("Varied/Flow", "Varied")  # a cycle
    peer.link("Favourites/Mine", TEMPERATURE)
    found = await read_once()
    assert found.values.keys() == (PLANT | VARIED | MANY).keys() - {"Varied/Spectrum"}
    assert found.device.warning == "Arrays are not read, and the server has 1."
    described = {key: (device, *point[1:4]) for key, (device, point) in found.points.items()}
    assert described[TEMPERATURE] == ("plc/Plant/Boiler1", "SupplyTemperature", None, "degF")
    assert described["Plant/Boiler1/PT01"] == ("plc/Plant/Boiler1", "PT01", "Pressure", "bar")
    assert described["Plant/Meter/ActivePower"][3] == "kW"
    assert described["Varied/ParameterSet/Level"] == ("plc/Varied", "Level", None, "%")
    assert described["Varied/L2/Power"][0] == "plc/Varied"
    assert described["Varied/Flow/Value"][1] == "Flow.Value"
    assert described["Varied/Motor/Amps"][:2] == ("plc/Varied", "Motor.Current")
    assert found.points["Varied/Pump"][1].states == ("Stopped", "Running")
    assert found.values["Plant/Boiler1/PT01"] == 2.1
    assert found.values["Varied/FanSpeed"] == "High"
    assert found.values["Varied/Pump"] is True
    assert found.values["Varied/Batch"] == "B-7"
    assert found.times["Varied/Flow/Value"] == SOURCE_TIME


async def test_each_value_is_judged_by_its_own_status_code(reading):
    async with reading(node="Quality") as reader:
        await reader.read_until(lambda: len(reader.values) == 3)
    assert {key[8:]: (reader.values[key], reader.bad[key]) for key in reader.values} == {
        "Good": (1.0, False),
        "Uncertain": (2.0, True),
        "Bad": (None, True),
    }


@pytest.mark.parametrize("believes_limits", [True, False])
async def test_long_lists_and_operation_limits(peer, reading, monkeypatch, believes_limits):
    monkeypatch.setattr("sensegate_edge.inputs.opcua.services._MAX_REFERENCES_PER_ANSWER", 4)
    if not believes_limits:
        monkeypatch.setattr(server.Services, "learn_limits", lambda _: asyncio.sleep(0))
    async with reading(node="Many") as reader:
        await reader.read_until(lambda: len(reader.values) == len(MANY) or reader.failures)
    assert reader.values == {key: spec["value"] for key, spec in MANY.items()}
    assert "BrowseNextRequest" in peer.requests()


async def test_every_spelling_of_the_start_node_gives_the_same_devices(peer, read_once):
    number = peer.id("Plant/Meter")
    spellings = "Plant/Meter", "/Root/Objects/2:Plant/2:Meter/", f"ns=2;i={number}"
    for node in (*spellings, f"nsu=urn:plant;i={number}", "Plant/Meter/ActivePower"):
        assert (await read_once(node=node)).values == {"Plant/Meter/ActivePower": 4.2}


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("Plant/Boiler", "Plant has no 'Boiler'. It has: Boiler1, Meter"),
        ("ns=2;s=Gone", "not on the server. Its namespaces are .*2=urn:plant"),
        ("nsu=urn:gone;i=1", "not on the server"),
        ("ns=two;i=1", "is no node id"),
        ("Varied/Spectrum", "no readable variable"),
    ],
)
async def test_a_wrong_start_node_is_explained(read_once, node, cause):
    with pytest.raises(UserError, match=cause):
        await read_once(node=node)


async def test_the_limits_of_browsing_are_reported(read_once, monkeypatch):
    monkeypatch.setattr(browsing, "MAX_DEPTH", 1)
    assert "levels down are not read" in (await read_once(node="Varied")).device.warning
    monkeypatch.setattr(browsing, "MAX_VARIABLES", 10)
    with pytest.raises(UserError, match=r"over 10 variables.*Set node"):
        await read_once(node="Many/Group0")


async def test_both_sides_must_trust_each_other_first(peer, read_once, tmp_path):
    with pytest.raises(UserError, match=f'not trusted yet.*fingerprint = "{peer.fingerprint}"'):
        await read_once(security="encrypt")
    with pytest.raises(UserError, match="is not the one that server_fingerprint names"):
        await read_once(security="encrypt", server_fingerprint="ab" * 32)
    keys = {"node": "Plant/Meter", "server_fingerprint": peer.fingerprint.lower()}
    with pytest.raises(UserError, match="does not accept the agent's certificate") as refusal:
        await read_once(security="encrypt", **keys)
    own = tmp_path / "state" / "opcua-client.der"
    assert str(own) in str(refusal.value)
    assert hashlib.sha1(own.read_bytes()).hexdigest().upper() in str(refusal.value)
    peer.trust(own.read_bytes().hex())
    login = {"username": "reader", "password": "s3cret-word"}
    for security in ("encrypt", "sign", "none"):
        assert (await read_once(security=security, **keys, **login)).values
    (pinned := tmp_path / "server.der").write_bytes(peer.certificate)
    assert (await read_once(security="encrypt", node="Plant/Meter", ca_file=pinned)).values
    with pytest.raises(UserError, match="refuses this username and password"):
        await read_once(security="encrypt", **keys, username="reader", password="wrong")
    with pytest.raises(UserError, match="is not the one that server_fingerprint names"):
        await read_once(security="none", server_fingerprint="ab" * 32, **login)


async def test_the_address_that_the_server_states_is_not_used(peer, read_once):
    endpoints = await Client(peer.url).connect_and_get_server_endpoints()
    assert {urlsplit(one.EndpointUrl).hostname for one in endpoints} == {"plc.invalid"}
    assert (await read_once(node="Plant/Meter")).values


async def test_a_change_in_a_lost_message_is_read(peer, reading, monkeypatch):
    on_message, lost = subscription.Subscription._on_message, []

    def lose_one(self, result):
        if "Value=159.0" in repr(result):
            lost.append(result)
        else:
            on_message(self, result)

    monkeypatch.setattr(subscription, "_KEEP_ALIVE_SECONDS", 0.1)
    monkeypatch.setattr(subscription.Subscription, "_on_message", lose_one)
    async with reading(node="Plant") as reader:
        await reader.read_until(lambda: len(reader.values) == len(PLANT))
        peer.set(TEMPERATURE, {"value": 159.0})
        await reader.read_until(lambda: reader.values[TEMPERATURE] == 159.0)
    assert lost and not reader.failures


async def test_changes_come_by_subscription_and_nothing_is_written(peer, reading):
    async with reading(node="Plant") as reader:
        await reader.read()
        peer.set(TEMPERATURE, {"value": 160.0, "time": SOURCE_TIME})
        await until(lambda: reader.values.get(TEMPERATURE) == 160.0)
    assert reader.times[TEMPERATURE] == SOURCE_TIME
    assert peer.sessions() == 0
    services = (
        "GetEndpoints CreateSession ActivateSession CloseSession Browse BrowseNext Read "
        "CreateSubscription CreateMonitoredItems Publish"
    )
    assert set(peer.requests()) <= {f"{name}Request" for name in services.split()}


async def test_a_subscription_without_keep_alives_is_replaced(peer, reading, monkeypatch):
    monkeypatch.setattr(subscription, "_KEEP_ALIVE_SECONDS", 0.1)
    monkeypatch.setattr(subscription, "REQUEST_SECONDS", 0.3)
    async with reading(node="Plant") as reader:
        await reader.read_until(lambda: TEMPERATURE in reader.values)
        peer.stall()
        peer.set(TEMPERATURE, {"value": 161.0})
        await reader.read_until(lambda: reader.values[TEMPERATURE] == 161.0)
    assert "the subscription's keep-alive messages have stopped" in reader.failures


async def test_a_server_that_is_not_running_fails_each_read(peer, reading, read_once):
    async with reading(node="Plant") as reader:
        await reader.read()
        peer.setState("Test")
        try:
            for read in (reader.read, read_once):
                with pytest.raises(ConnectionError, match="state is Test, not Running"):
                    await read()
        finally:
            peer.setState("Running")


async def test_a_value_is_never_given_the_unit_that_it_had_before(peer, reading):
    async with reading(node="Plant") as reader:
        await reader.read_until(lambda: TEMPERATURE in reader.values)
        peer.setUnit(TEMPERATURE, "degree_celsius")
        peer.set(TEMPERATURE, {"value": 70.0})
        await reader.read_until(lambda: reader.values[TEMPERATURE] == 70.0)
    assert reader.points[TEMPERATURE][1].unit == "degC"
    assert not reader.point_sets  # or else the agent would go on repeating their last values


async def test_a_variable_that_is_added_later_is_found(peer, reading, monkeypatch):
    monkeypatch.setattr(server, "_FIRST_BROWSE_AGAIN_SECONDS", 0.1)
    async with reading(node="Plant") as reader:
        await reader.read_until(lambda: reader.values)
        peer.add("Plant/Meter/Voltage", {"value": 231.0})
        await reader.read_until(lambda: "Plant/Meter/Voltage" in reader.values)
    assert not reader.failures


async def test_a_restart_with_other_nodes_namespaces_and_limits(peer, reading, read_once):
    """It comes last, since it replaces the shared server."""
    async with reading() as reader:
        await reader.read_until(lambda: TEMPERATURE in reader.values)
        await until(lambda: len(reader.values) >= len(MANY))
        after = {"Plant/Meter/ActivePower": {"value": 5.0}, TEMPERATURE: {"value": 150.0}}
        limits = {"maxMonitoredItemsPerSubscription": 1}
        peer.restart(after, otherNamespaces=2, limits=limits, modes=["None"])
        await reader.read_until(lambda: reader.values[TEMPERATURE] == 150.0)
        reader.values.clear()
        peer.set(TEMPERATURE, {"value": 151.0})
        peer.set("Plant/Meter/ActivePower", {"value": 6.0})
        expected = {TEMPERATURE: 151.0, "Plant/Meter/ActivePower": 6.0}
        await reader.read_until(lambda: reader.values == expected)
        assert "so they are polled" in reader.device.warning
    with pytest.raises(UserError, match=r'no usable endpoint.*or set security = "none"'):
        await read_once(security="encrypt", server_fingerprint=peer.fingerprint)
