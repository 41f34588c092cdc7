"""A SunSpec inverter, played by libmodbus."""

from scripts.bench.modbus_server import ModbusServer

from support.modbus import build_libmodbus_server, common, model, sunspec
from support.peers import Peer


class Libmodbus(Peer):
    config = "type = 'modbus'\nurl = 'tcp://127.0.0.1:502'\nunit_id = 2"
    probe_arguments = "tcp://127.0.0.1:502", "--unit-id", "2"
    expected = frozenset(
        {("power", 4321, "W"), ("energy", 123.456, "kWh"), ("power_factor", 0.975, None)}
    )

    def __init__(self, folder):
        self._server = ModbusServer(build_libmodbus_server(folder), folder, 502, unit=2)
        inverter = model(103, W=4321, W_SF=0, WH=123456, WH_SF=0, PF=9750, PF_SF=-2)
        self._server.serve(sunspec(common(), inverter))

    def start(self):
        self._server.start()

    def stop(self):
        self._server.stop()
