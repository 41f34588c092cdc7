"""An OPC UA server of another make (node-opcua), with a small plant."""

import hashlib

from support.node_peers import NodePeer
from support.waiting import free_port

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
