"""The BACnet input against controllers that are small, old or faulty."""

import asyncio
import socket
import time
from contextlib import AsyncExitStack

import pytest
from bacpypes3 import apdu as messages
from bacpypes3.basetypes import Scale
from bacpypes3.constructeddata import Any
from bacpypes3.primitivedata import CharacterString, Enumerated, Null, Real, Unsigned
from hypothesis import given
from hypothesis import strategies as st

from sensegate_common.errors import UserError
from sensegate_edge.inputs.bacnet import (
    BacnetInputSettings,
    client,
    device,
    objects,
    services,
    subscriptions,
    values,
)
from sensegate_edge.inputs.devices import DeviceContext
from support.bacnet_mock import (
    READ,
    READ_MULTIPLE,
    SILENCE,
    SUBSCRIBE,
    WHO_IS,
    MockController,
    analog,
    flags,
    frame,
    properties,
)
from support.mqtt_agent import until

FIRST = "analog-input:0"


def many(count):
    return {f"analog-input:{n}": analog(f"Zone {n} Temp", 20 + n) for n in range(count)}


class Reading:
    """One device of the input, with the latest of all that it has delivered."""

    def __init__(self, device):
        self.device, self.values, self.bad, self.points = device, {}, set(), {}

    def deliver(self, update):
        self.point_set = update.point_set
        self.points = {point.path: point for point in update.point_set.points}
        paths = list(self.points)
        for index, at in enumerate(update.positions or range(len(paths))):
            self.values[paths[at]] = update.values[index]
            (self.bad.add if index in update.bad_quality else self.bad.discard)(paths[at])

    async def poll(self):
        """The values that one poll delivers. Like the agent, it closes after a failure."""
        self.values = {}
        try:
            await self.device.read(self.deliver)
        except Exception:
            await self.device.close()
            raise
        return dict(self.values)


class Site:
    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder

    def controller(self, *arguments, **keywords):
        made = MockController(*arguments, **keywords)
        self._stack.callback(made.close)
        return made

    async def open(self, address, is_one_read=False, **keys):
        settings = BacnetInputSettings(devices=(address,), **{"cov": False} | keys)
        context = DeviceContext(self._folder, time.time, is_one_read)
        [opened] = await self._stack.enter_async_context(settings.open_devices(context))
        self._stack.push_async_callback(opened.close)
        return Reading(opened)

    async def subscribed(self, controller):
        reading = await self.open(controller.address, cov=True)
        await reading.poll()
        await until(lambda: len(controller.subscriptions) == len(controller.objects))
        await reading.poll()  # its answer follows the first notifications
        return reading


@pytest.fixture
async def site(namespace, tmp_path, monkeypatch):
    monkeypatch.setattr(values, "_BATCH_SECONDS", 0.001)
    monkeypatch.setattr(device, "_MAX_DISCOVERY_SHARE", 1)
    faults = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: faults.append(context))
    async with AsyncExitStack() as stack:
        yield Site(stack, tmp_path)
    assert not faults


@pytest.fixture
def impatient(monkeypatch):
    """The mock shares the event loop, so its answer comes before the last repeat on any machine."""
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.02)


def expected(count):
    return {f"analog-input:{n}": 20 + n for n in range(count)}


@pytest.mark.parametrize("too_long", ["segmentation-not-supported", "buffer-overflow", SILENCE])
async def test_batches_shrink_for_a_device_without_segmentation(site, impatient, too_long):
    controller = site.controller(many(30))
    controller.max_answer, controller.too_long = 128, too_long  # although it claims 1,476
    reading = await site.open(controller.address)
    assert await reading.poll() == expected(30)
    await reading.poll()
    controller.requests.clear()
    assert await reading.poll() == expected(30)
    assert set(controller.requests) == {READ_MULTIPLE}
    assert controller.requests[READ_MULTIPLE] <= 11


@pytest.mark.parametrize("refusal", ["unrecognized-service", SILENCE])
async def test_a_device_without_read_property_multiple_is_remembered(site, impatient, refusal):
    controller = site.controller(many(12))
    controller.refusals[READ_MULTIPLE], controller.max_answer = refusal, 50
    reading = await site.open(controller.address)
    assert await reading.poll() == expected(12)
    controller.requests.clear()
    assert await reading.poll() == expected(12)
    assert controller.requests == {READ: 3 + 2 * 12}


@pytest.mark.parametrize("fails_whole_requests", [False, True])
@pytest.mark.parametrize(
    "bad",
    ["operational-problem", SILENCE, Null(()), Real("nan"), CharacterString("n/a")],
    ids=["error", "silence", "null", "nan", "text"],
)
async def test_a_bad_object_costs_only_its_own_value(site, impatient, bad, fails_whole_requests):
    controller = site.controller(many(8))
    controller.objects["analog-input:3"]["present_value"] = bad
    controller.fails_whole_requests = fails_whole_requests
    reading = await site.open(controller.address)
    for _ in range(3):
        controller.requests.clear()
        assert await reading.poll() == expected(8) | {"analog-input:3": None}
    assert controller.requests.total() <= 2 + 3  # the device, the rest, and its properties
    assert "1 of its 8 objects give no value (analog-input:3: " in reading.device.warning


async def test_quality_follows_the_flags_and_the_reliability(site):
    states = {
        "in-alarm": {"status_flags": flags("in-alarm")},
        "overridden": {"status_flags": flags("overridden")},
        "fault": {"status_flags": flags("fault")},
        "out of service": {"status_flags": flags("out-of-service")},
        "open loop": {"reliability": Enumerated(4)},
        "no flags": {"status_flags": "unknown-property"},
        "flags unreadable": {"status_flags": "busy"},
    }
    controller = site.controller(
        {f"analog-input:{n}": analog(name, 21.3, **states[name]) for n, name in enumerate(states)}
    )
    reading = await site.open(controller.address)
    assert list((await reading.poll()).values()) == [21.3] * 6 + [None]
    bad = {reading.points[path].name for path in reading.bad}
    assert bad == {"fault", "out of service", "open loop"}


async def test_scales_and_state_texts_are_applied(site):
    texts = [CharacterString(text) for text in ("Off", "Heat", "Cool")]
    kwh = Enumerated(19)
    controller = site.controller(
        {
            "accumulator:1": properties("A", Unsigned(123), units=kwh, scale=Scale(floatScale=0.1)),
            "accumulator:2": properties("B", Unsigned(7), units=kwh, scale=Scale(integerScale=-3)),
            "accumulator:3": properties("No scale", Unsigned(7), units=kwh),
            "multi-state-value:1": properties("Mode", Unsigned(2), state_text=texts),
            "multi-state-value:2": properties("Occupancy", Unsigned(2)),
            "analog-value:1": analog("Temp", 70, units=64) | {"units": "busy"},
            "schedule:1": properties("Not a point", Real(1)),
        }
    )
    reading = await site.open(controller.address)
    assert list((await reading.poll()).values()) == [12.3, 0.007, 7, "Heat", 2, 70]
    described = [(point.unit, point.attribute) for point in reading.points.values()]
    assert described == [("kWh", None)] * 2 + [(None, "other")] * 4


async def test_added_and_removed_objects_are_noticed(site):
    controller = site.controller(many(2))
    controller.device["database_revision"] = Unsigned(1)
    reading = await site.open(controller.address)
    await reading.poll()
    controller.objects = many(3)
    assert await reading.poll() == expected(3)
    controller.objects["analog-value:9"] = controller.objects.pop(FIRST)
    controller.device["database_revision"] = Unsigned(2)
    assert list(await reading.poll()) == ["analog-input:1", "analog-input:2", "analog-value:9"]
    assert reading.device.warning is None


async def test_a_change_of_units_gives_no_value_in_the_old_ones(site):
    controller = site.controller(many(1))
    reading = await site.open(controller.address)
    await reading.poll()
    controller.objects[FIRST] = analog("Zone 0 Temp", 68, units=64)
    assert await reading.poll() == {FIRST: None}
    assert await reading.poll() == {FIRST: 68}
    assert reading.points[FIRST].unit == "degF"


async def test_points_over_the_limit_are_left_out_with_a_warning(site, monkeypatch):
    monkeypatch.setattr(objects, "MAX_POINTS", 2)
    controller = site.controller(many(3))
    reading = await site.open(controller.address)
    assert await reading.poll() == expected(2)
    assert "first 2 of its 3 points" in reading.device.warning
    monkeypatch.setattr(objects, "MAX_OBJECTS", 10)
    controller.objects, controller.max_answer = many(20), 80
    with pytest.raises(UserError, match="21 objects, and the limit is 10"):
        await reading.poll()


async def test_an_old_device_is_found_by_who_is_or_by_its_instance(site, impatient):
    controller = site.controller(many(1))
    controller.knows_wildcard = False
    reading = await site.open(controller.address)
    assert await reading.poll() == expected(1)
    assert (reading.point_set.device, controller.requests[WHO_IS]) == ("Mock-7", 1)
    await reading.device.close()
    controller.refusals[WHO_IS] = SILENCE
    with pytest.raises(UserError, match=r"\?instance=1234"):
        await reading.poll()
    with pytest.raises(UserError, match=r"unknown-object.*instance is 8"):
        await (await site.open(f"{controller.address}?instance=8")).poll()
    assert await (await site.open(f"{controller.address}?instance=7")).poll() == expected(1)


async def test_a_device_behind_a_router_is_read_without_a_search(site, impatient):
    router = site.controller(many(2), route=(2001, 5))
    router.max_answer = 480
    absent = await site.open(f"{router.address}?network=2001&mac=6")
    with pytest.raises(UserError, match="network and mac"):
        await absent.poll()
    reading = await site.open(f"{router.address}?network=2001&mac=5")
    assert await reading.poll() == expected(2)


async def test_two_devices_of_one_name_do_not_pass_for_one(site):
    one, twin = site.controller(many(1)), site.controller(many(1))
    await (await site.open(one.address)).poll()
    with pytest.raises(UserError, match="also called 'Mock-7'"):
        await (await site.open(twin.address)).poll()
    renamed = await site.open(f"{twin.address}?name=AHU/2")
    await renamed.poll()
    assert (renamed.point_set.device, renamed.point_set.topic) == ("AHU/2", "bacnet/AHU_2")


async def test_another_device_at_the_address_gets_its_own_name(site):
    controller = site.controller(many(1))
    reading = await site.open(controller.address)
    await reading.poll()
    controller.instance = 8
    with pytest.raises(UserError, match="no longer device 7"):
        await reading.poll()
    await reading.poll()
    assert reading.point_set.device == "Mock-8"


async def test_subscribed_objects_are_notified_and_polled_slowly(site):
    controller = site.controller(many(2))
    reading = await site.subscribed(controller)
    controller.change(FIRST, present_value=Real(25), status_flags=flags("fault"))
    await until(lambda: reading.values.get(FIRST) == 25)
    assert reading.bad == {FIRST}
    controller.notifies = False  # as after a restart that nothing shows
    controller.change(FIRST, present_value=Real(26))
    polls = [await reading.poll() for _ in range(6)]
    assert polls == [{}] * 4 + [{FIRST: 26, "analog-input:1": 21}, {FIRST: 26}]


async def test_units_are_read_at_the_next_poll_after_a_large_notified_step(site):
    controller = site.controller(many(1))
    reading = await site.subscribed(controller)
    controller.objects[FIRST] = analog("Zone 0 Temp", 68, units=64)
    controller.change(FIRST, present_value=Real(68))
    await until(lambda: reading.values.get(FIRST) == 68)
    assert await reading.poll() == {FIRST: None}


async def test_a_subscription_that_never_notifies_is_not_relied_on(site):
    controller = site.controller(many(2))
    controller.notifies = False
    assert await (await site.subscribed(controller)).poll() == expected(2)


@pytest.mark.parametrize("refusal", ["other", SILENCE])
async def test_renewals_go_on_after_one_has_failed(site, impatient, monkeypatch, refusal):
    monkeypatch.setattr(subscriptions, "LIFETIME_SECONDS", 1)
    controller = site.controller(many(1))
    await site.subscribed(controller)
    first = controller.subscriptions[FIRST]
    assert first[1] == 1
    controller.refusals[SUBSCRIBE] = refusal
    controller.requests.clear()
    await until(lambda: controller.requests[SUBSCRIBE] >= 2)
    controller.refusals.clear()
    await until(lambda: controller.subscriptions[FIRST] != first)


async def test_a_device_without_cov_or_with_a_full_table_is_not_pressed(site):
    without, full = site.controller(many(9)), site.controller(many(9), instance=8)
    without.refusals[SUBSCRIBE], full.max_subscriptions = "unrecognized-service", 2
    for controller, requests, polled in (without, 1, 9), (full, 5, 7):
        reading = await site.open(controller.address, cov=True)
        await reading.poll()
        await until(lambda: controller.requests[SUBSCRIBE] >= requests)  # noqa: B023
        await reading.poll()
        assert len(await reading.poll()) == polled
        assert controller.requests[SUBSCRIBE] == requests


async def test_subscriptions_are_made_again_after_an_outage(site, impatient):
    controller = site.controller(many(1))
    reading = await site.subscribed(controller)
    controller.is_up, controller.subscriptions = False, {}
    with pytest.raises(UserError, match="does not answer"):
        await reading.poll()
    controller.is_up = True
    assert await reading.poll() == expected(1)
    await until(lambda: controller.subscriptions)


def commands():
    write = messages.WritePropertyRequest(
        objectIdentifier="device:4194303",
        propertyIdentifier="object-name",
        propertyValue=Any(CharacterString("changed")),
    )
    restart = messages.ReinitializeDeviceRequest(reinitializedStateOfDevice="coldstart")
    mute = messages.DeviceCommunicationControlRequest(enableDisable="disable")
    write.apduInvokeID = restart.apduInvokeID = mute.apduInvokeID = 1
    return [messages.WhoIsRequest(), write, restart, mute]


async def test_commands_are_refused_and_strangers_are_ignored(site):
    controller = site.controller(many(1))
    reading = await site.subscribed(controller)
    forged = controller.notification(FIRST, present_value=Real(99))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
        for request in commands():
            controller.send(request)
            stranger.sendto(frame(request), controller.client)
        stranger.sendto(frame(forged), controller.client)
        controller.socket.sendto(frame(forged, route=(9, 9)), controller.client)
        assert await reading.poll() == {}
        with pytest.raises(BlockingIOError):
            stranger.recv(2048, socket.MSG_DONTWAIT)
    await until(lambda: len(controller.answers) == 3)
    assert {str(answer.reason) for answer in controller.answers} == {"unrecognized-service"}
    assert set(controller.requests) == {READ, READ_MULTIPLE, SUBSCRIBE}


async def test_a_confirmed_notification_is_acknowledged(site):
    controller = site.controller(many(1))
    reading = await site.subscribed(controller)
    kind = messages.ConfirmedCOVNotificationRequest
    notification = controller.notification(FIRST, kind, present_value=Real(23))
    notification.apduInvokeID = 9
    controller.send(notification)
    await until(lambda: reading.values.get(FIRST) == 23 and controller.answers)
    assert isinstance(controller.answers[0], messages.SimpleAckPDU)


async def test_a_busy_port_is_reported_and_never_shared(site):
    controller = site.controller(many(1))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as other:
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        other.bind(("127.0.0.1", 47809))
        reading = await site.open(controller.address, listen="127.0.0.1:47809")
        with pytest.raises(UserError, match=r"cannot listen on 127\.0\.0\.1:47809: .* in use"):
            await reading.poll()
        check = await site.open(controller.address, is_one_read=True, listen="127.0.0.1:47809")
        assert await check.poll() == expected(1)
        await check.device.close()
    assert await reading.poll() == expected(1)
    assert controller.client == ("127.0.0.1", 47809)


async def test_a_closed_port_is_reported_at_once_and_fails_no_other_device(site):
    closed = await site.open("127.0.0.1:47808")
    working = await site.open(site.controller(many(3)).address)
    for _ in range(5):
        error, found = await asyncio.gather(closed.poll(), working.poll(), return_exceptions=True)
        assert "Nothing listens on its UDP port 47808" in str(error)
        assert found == expected(3)


async def test_an_address_of_another_machine_is_reported_at_once(site):
    reading = await site.open(site.controller({}).address, listen="192.0.2.1:47809")
    with pytest.raises(UserError, match=r"cannot listen on 192\.0\.2\.1"):
        await reading.poll()


async def test_a_subnet_s_broadcast_address_is_never_sent_to(site):
    with pytest.raises(UserError, match="broadcast address"):
        await (await site.open("127.255.255.255")).poll()


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("255.255.255.255", "never broadcasts"),
        ("224.0.0.1:47808", "never broadcasts"),
        ("192.0.2.20?network=65535&mac=1", "network must be"),
        ("192.0.2.20?network=5&mac=255", "mac must be"),
        ("192.0.2.20?network=5", "mac must be"),
        ("192.0.2.20?id=5", "'id' is not one of"),
        ("192.0.2.0/24", "IPv4 address or a host name"),
        ("192.0.2.20:port", "Write it like"),
        ("", "IPv4 address or a host name"),
    ],
)
def test_a_wrong_address_is_explained(address, cause):
    with pytest.raises(ValueError, match=cause):
        BacnetInputSettings(devices=(address,))


async def test_malformed_answers_name_their_cause(site, impatient):
    controller = site.controller(many(1))
    reading = await site.open(f"{controller.address}?instance=7")
    controller.mangle = lambda data: data[:-1] + b"\x00"  # in place of the closing tag
    with pytest.raises(UserError, match=r"malformed data \(closing tag 3 is missing"):
        await reading.poll()
    controller.mangle = lambda data: data[:7]
    with pytest.raises(UserError, match="does not answer"):
        await reading.poll()


# One object's answer: a real, flags, a text and an error.
ANSWER = bytes.fromhex(
    "0c000000011e29554e4441ac00004f296f4e8204004f294d4e730041424f29675e910291205f1f"
)


@given(st.integers(0, len(ANSWER)), st.integers(0, 3), st.binary(max_size=4))
def test_a_damaged_answer_is_read_or_refused(at, removed, inserted):
    answer = messages.ComplexAckPDU(14, 1, None, ANSWER[:at] + inserted + ANSWER[at + removed :])
    try:
        results = services.parse_read_property_multiple(answer)
    except services.ServiceError as error:
        assert "malformed" in str(error) and (removed or inserted)
    else:
        found = list(map(services.primitive, results.values()))
        assert removed or inserted or found == [21.5, b"\0", "AB", None]
