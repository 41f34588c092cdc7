"""Register images, a Modbus server that misbehaves on demand, and a client for either."""

import asyncio
import shutil
import struct
import time
from contextlib import asynccontextmanager
from pathlib import Path

from scripts.bench.modbus_server import build
from sunspec2.device import Model

from sensegate_edge.inputs.devices import DeviceContext
from sensegate_edge.inputs.modbus import ModbusInputSettings
from support.needs import need

COIL, DISCRETE, HOLDING, INPUT = 1, 2, 3, 4
HEADER = "name,table,address,type,word_order,scale,unit\n"


def build_libmodbus_server(folder):
    has_library = Path("/usr/include/modbus/modbus.h").exists()
    need(has_library and shutil.which("cc"), "needs a C compiler and libmodbus-dev")
    return build(folder)


def registers(table, start, data):
    return {(table, start + at): word for at, (word,) in enumerate(struct.iter_unpack(">H", data))}


def floats(table, start, *values, low_first=False):
    packed = [struct.pack(">f", value) for value in values]
    return registers(table, start, b"".join(p[2:] + p[:2] if low_first else p for p in packed))


def model(number, **points):
    """A model as pysunspec2 encodes it. The points that are not given are "not implemented"."""
    return Model(number, data=points).get_mb()


def common(serial="A1", name="Sun 5"):
    return model(1, Mn="Acme", Md=name, SN=serial)


def sunspec(*models, base=40000, end=b"\xff\xff\0\0"):
    return registers(HOLDING, base, b"SunS" + b"".join(models) + end)


def write_table(folder, *rows):
    path = folder / "meter.csv"
    path.write_text(HEADER + "\n".join(rows))
    return path


def _crc(data):
    crc = 0xFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xA001 if crc & 1 else 0)
    return crc.to_bytes(2, "little")


class FakeServer:
    """Serves unit 1 on loopback. `tamper` turns a request and its answer into what is sent."""

    def __init__(self, values, is_rtu=False, max_count=2000):
        self.units, self.is_rtu, self.max_count = {1: values}, is_rtu, max_count
        self.tamper = lambda request, frame: frame
        self.requests, self.clients, self.connections = [], set(), 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'rtu+tcp' if self.is_rtu else 'tcp'}://127.0.0.1:{port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.drop_clients()
        await asyncio.sleep(0.01)

    def drop_clients(self):
        for client in self.clients:
            client.close()

    def frame(self, head, unit, pdu):
        body = bytes([unit]) + pdu
        return body + _crc(body) if self.is_rtu else head[:4] + len(body).to_bytes(2) + body

    async def _serve(self, reader, writer):
        self.connections += 1
        self.clients.add(writer)
        try:
            while True:
                data = await reader.readexactly(8 if self.is_rtu else 12)
                request = struct.unpack_from(">BBHH", data, 0 if self.is_rtu else 6)
                self.requests.append(request)
                if request[0] in self.units:
                    frame = self.frame(data, request[0], self._pdu(*request))
                    writer.write(self.tamper(request, frame))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()
        finally:
            self.clients.discard(writer)

    def _pdu(self, unit, function, start, count):
        found = [self.units[unit].get((function, at)) for at in range(start, start + count)]
        if count > self.max_count or None in found:
            return bytes([function | 0x80, 3 if count > self.max_count else 2])
        if function <= DISCRETE:
            number = sum(bit << at for at, bit in enumerate(found))
            data = number.to_bytes((count + 7) // 8, "little")
        else:
            data = struct.pack(f">{count}H", *found)
        return bytes([function, len(data)]) + data


class Client:
    """The product's own device, with what it delivers laid out for comparing."""

    def __init__(self, device):
        self.device, self.updates = device, []

    async def read(self):
        """Each value that makes a reading, by its point's name."""
        self.updates = []
        await self.device.read(self.updates.append)
        return {point.name: value for _, point, value in self.readings()}

    def readings(self):
        return [
            (update.point_set.device, point, value)
            for update in self.updates
            for point, value in zip(update.point_set.points, update.values, strict=True)
            if value is not None
        ]

    def bad(self):
        return {one.point_set.points[at].name for one in self.updates for at in one.bad_quality}


@asynccontextmanager
async def client(url, is_one_read=False, **keys):
    settings = ModbusInputSettings(url=str(url), **{"timeout_seconds": 20, **keys})
    async with settings.open_devices(DeviceContext(Path(), time.time, is_one_read)) as (device,):
        yield Client(device)
