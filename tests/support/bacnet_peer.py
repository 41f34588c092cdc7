"""A BACnet/IP device by rusty-bacnet, which shares no code with the input's library.

It binds every interface and may broadcast, so it runs only in a loopback-only network namespace.
Each line on its standard input is a new value for its first analog input.
"""

import asyncio
import socket
import subprocess
import sys

from support.peers import Peer

# A name, the code of its units and its value, and the attribute, value and unit that it becomes.
ANALOG_INPUTS = [
    ("Zone Temp", 64, 71.6, "temperature", 22.0, "degC"),
    ("Outside Air Temp", 62, -3.3, "temperature", -3.3, "degC"),
    ("Duct Static Pressure", 58, 1.5, "pressure", 3.736, "hPa"),
    ("CHW Supply Pressure", 56, 45.0, "pressure", 3102.641, "hPa"),
    ("Supply Air Flow", 84, 1000.0, "flow_rate", 1699.011, "m3/h"),
    ("CHW Flow", 87, 2.5, "flow_rate", 9.0, "m3/h"),
    ("AI-7", 29, 45.5, "humidity", 45.5, "%"),
    ("Damper Position", 98, 35.0, "position", 35.0, "%"),
    ("Zone CO2", 96, 650.0, "co2", 650.0, "ppm"),
    ("Fan Power", 48, 7.5, "power", 7500.0, "W"),
    ("Total Energy", 19, 1234.5, "energy", 1234.5, "kWh"),
    ("Heating Energy", 20, 1e6, "energy", 293.071, "kWh"),
    ("Cooling Power", 50, 12000.0, "power", 3516.853, "W"),
    ("PF", 15, 0.95, "power_factor", 0.95, None),
    ("Loop Gain", 95, 1.25, "other", 1.25, None),
    ("Coil Temp", 120, 18.0, "other", 18.0, "delta-degrees-fahrenheit"),
]


class RustyBacnet(Peer):
    def __init__(self, folder, port=47808, instance=1234):
        super().__init__(folder)
        self._arguments, self._process = [str(port), str(instance)], None
        self.config = f'type = "bacnet"\ndevices = ["127.0.0.1:{port}"]'
        self.probe_arguments = (f"bacnet://127.0.0.1:{port}",)
        self.expected = {row[3:] for row in ANALOG_INPUTS}

    def start(self):
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, *self._arguments],
            cwd=__file__.rpartition("support")[0],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._process.stdout.readline() == "ready\n"

    def set_zone_temp(self, value):
        print(value, file=self._process.stdin, flush=True)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


async def serve(port, instance):
    from rusty_bacnet import (
        BACnetServer,
        ObjectIdentifier,
        ObjectType,
        PropertyIdentifier,
        PropertyValue,
    )

    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    server = BACnetServer(instance, "AHU", port=port, broadcast_address="127.255.255.255")
    for number, (name, units, value, *_) in enumerate(ANALOG_INPUTS):
        server.add_analog_input(number, name, units, value)
    server.add_analog_input(100, "AI-100", 62, 12.5)
    server.add_binary_input(1, "Supply Fan Status")
    server.add_multistate_input(1, "Mode", 3)
    server.add_accumulator(1, "Gas Meter", 80, scale=0.1)
    server.add_integer_value(1, "Offset")
    server.add_large_analog_value(1, "Counter")
    await server.start()
    spare = ObjectIdentifier(ObjectType.ANALOG_INPUT, 100)
    offset = ObjectIdentifier(ObjectType.INTEGER_VALUE, 1)
    counter = ObjectIdentifier(ObjectType.LARGE_ANALOG_VALUE, 1)
    for identifier, name, value in (
        (spare, PropertyIdentifier.DESCRIPTION, PropertyValue.character_string("Supply air temp")),
        (spare, PropertyIdentifier.OUT_OF_SERVICE, PropertyValue.boolean(True)),
        (offset, PropertyIdentifier.PRESENT_VALUE, PropertyValue.signed(-5)),
        (counter, PropertyIdentifier.PRESENT_VALUE, PropertyValue.double(123456789.125)),
    ):
        await server.write_property_local(identifier, name, value, source_object=None)
    print("ready", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        first = ObjectIdentifier(ObjectType.ANALOG_INPUT, 0)
        await server.set_present_value_local(first, PropertyValue.real(float(line)))


if __name__ == "__main__":
    asyncio.run(serve(*map(int, sys.argv[1:])))
