"""Reads libmodbus, an independent implementation, over TCP and over a serial line."""

import shutil

import pytest
from scripts.bench.modbus_server import ModbusServer
from scripts.bench.processes import Service

from sensegate_common.errors import UserError
from support import modbus
from support.modbus import COIL, DISCRETE, HOLDING, INPUT, client, common, floats, model, sunspec
from support.namespace import loopback_only
from support.needs import need
from support.waiting import wait_for

VALUES = {
    **floats(INPUT, 0, 230.1, 49.98, low_first=True),
    (HOLDING, 10): 0xFFB7,
    (HOLDING, 12): 1,
    (HOLDING, 13): 0x86A0,
    (HOLDING, 14): 0b1000,
    (COIL, 3): 1,
    (DISCRETE, 9): 0,
    **sunspec(common(), model(103, W=4321, W_SF=-1, WH=123456, WH_SF=0)),
}
ROWS = (
    "Voltage,input,0,float32,low first,1,V",
    "Frequency,input,2,float32,low first,1,Hz",
    "Outside,holding,10,int16,,0.1,°C",
    "Energy,holding,12,uint32,high first,0.01,kWh",
    "Alarm,holding,14,bit 3",
    "Pump,coil,3",
    "Door,discrete,9",
)
EXPECTED = {
    "Voltage": 230.1,
    "Frequency": 49.98,
    "Outside": -7.3,
    "Energy": 1000,
    "Alarm": True,
    "Pump": True,
    "Door": False,
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return modbus.build_libmodbus_server(tmp_path_factory.mktemp("libmodbus"))


@pytest.fixture(params=["tcp", "rtu"])
def server(request, program, tmp_path):
    ours, theirs = tmp_path / "ttyA", tmp_path / "ttyB"
    line = Service(
        ["socat", *(f"pty,raw,echo=0,link={end}" for end in (ours, theirs))], tmp_path / "socat.log"
    )
    server = ModbusServer(program, tmp_path, 502 if request.param == "tcp" else theirs, unit=2)
    server.url = "tcp://127.0.0.1" if request.param == "tcp" else ours
    with loopback_only():
        try:
            if request.param == "rtu":
                need(shutil.which("socat"), "needs socat")
                line.start()
                wait_for(lambda: ours.exists() and theirs.exists())
            server.serve(VALUES)
            server.start()
            yield server
        finally:
            server.stop()
            line.stop()


async def test_two_inputs_share_the_one_connection_and_only_ever_read(server, tmp_path):
    table = modbus.write_table(tmp_path, *ROWS)
    async with (
        client(server.url, unit_id=2, registers=table) as meter,
        client(server.url, unit_id=2) as inverter,
    ):
        assert await meter.read() == EXPECTED
        assert await inverter.read() == {"W": 432.1, "WH": 123456}
        assert await meter.device.hints() == []
    assert {request[:2] for request in server.requests()} == {(2, 1), (2, 2), (2, 3), (2, 4)}


async def test_it_reads_on_after_the_server_restarts(server):
    async with client(server.url, unit_id=2) as inverter:
        await inverter.read()
        server.stop()
        server.serve(sunspec(common("B2"), model(113, W=17.5), base=50000))
        server.start()
        assert await inverter.read() == {"W": 17.5}
        assert inverter.updates[0].point_set.device == "Acme Sun 5 B2"


async def test_a_unit_that_is_not_there_names_what_to_check(server):
    async with client(server.url, unit_id=3, timeout_seconds=0.5) as absent:
        with pytest.raises(
            UserError, match=r"no answer to the search for SunSpec .* Check unit_id"
        ):
            await absent.read()
