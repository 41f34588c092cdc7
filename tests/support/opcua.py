"""An OPC UA server of another make (node-opcua), with a small plant."""

import hashlib
import weakref

from support.node_peers import NodePeer
from support.peers import Peer
from support.waiting import free_port, is_listening

PASSWORD = "s3cret-word"
PLANT = {
    "Plant/Boiler1/SupplyTemperature": {"value": 158.0, "unit": "degree_fahrenheit"},
    "Plant/Boiler1/PT01": {"value": 2.1, "type": "Float", "unit": "bar", "description": "Pressure"},
    "Plant/Meter/ActivePower": {"value": 4.2, "unit": ["KWT", "Kilowatt (el.)", ""]},
}


class OpcUaPeer(NodePeer):
    def __init__(self, home):
        super().__init__("opcua_server.js", home)
        self.port = free_port()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"

    def restart(self, variables=PLANT, **options):
        """Start a new server on the same port, with the same certificate."""
        self.stop()
        options |= {"port": self.port, "variables": variables}
        self.certificate = bytes.fromhex(self.start(options))
        self.fingerprint = hashlib.sha256(self.certificate).hexdigest().upper()


class NodeOpcUa(Peer):
    """For the tests that every input shares. The connection is signed and encrypted."""

    expected = frozenset(
        {("temperature", 70.0, "degC"), ("pressure", 2100.0, "hPa"), ("power", 4200.0, "W")}
    )

    def __init__(self, folder):
        self._server = OpcUaPeer(folder)
        weakref.finalize(self, self._server.kill)
        self.start()
        self.config = f"type = 'opcua'\nurl = '{self._server.url}'\npassword = '{PASSWORD}'"
        login = "--username", "reader", "--password", PASSWORD
        pin = "--server-fingerprint", self._server.fingerprint
        self.probe_arguments = self._server.url, *pin, *login

    def start(self):
        if not is_listening(self._server.port):
            self._server.restart()

    def stop(self):
        self._server.stop()
