"""The BACnet/IP link and network layers of a client: one UDP port, shared by its devices.

bacpypes3 encodes and decodes the frames. Its `Application` is not used, because that is a server:
it answers Who-Is and WriteProperty, broadcasts to find routers, shares a port that is in use,
and retries a failed bind without a word.
"""

import asyncio
import errno
import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from bacpypes3.apdu import APDU
from bacpypes3.ipv4.bvll import LPCI, OriginalUnicastNPDU
from bacpypes3.npdu import NPDU
from bacpypes3.pdu import PDU, RemoteStation

from sensegate_common.errors import UserError
from sensegate_edge.inputs.bacnet.address import Route
from sensegate_proto.addresses import Address

log = logging.getLogger(__name__)

_MAX_DATAGRAM_BYTES = 2048  # a BACnet/IP frame has at most 1,507
_DATAGRAMS_PER_TURN = 32  # then the agent's other work runs
_HOP_COUNT = 255
_IP_RECVERR = 11  # Linux's option that queues ICMP errors for a socket that is not connected


class Peer(NamedTuple):
    """A device on the network."""

    udp: tuple[str, int]  # its own IP address and port, or its router's
    route: Route | None


class Receiver(Protocol):
    """Handles what comes from one device."""

    def receive(self, apdu: APDU) -> None: ...

    def refused(self) -> None:
        """The device's machine says that nothing listens on its port."""


class ListenError(UserError):
    """The port cannot be opened."""


class Link:
    """A UDP socket that drops everything but the frames of the attached devices.

    It has no SO_BROADCAST, so the system refuses to send to a broadcast address.
    """

    def __init__(self, listen: Address) -> None:
        self._listen = listen
        self._receivers: dict[tuple[str, int], dict[Route | None, Receiver]] = {}
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.bind(listen)
        except OSError as error:
            self._socket.close()
            raise ListenError(
                f"The bacnet input cannot listen on {listen}: {error.strerror or error}. "
                "Set its listen to an address of this machine and a free port."
            ) from None
        self._socket.setblocking(False)
        if sys.platform == "linux":
            self._socket.setsockopt(socket.IPPROTO_IP, _IP_RECVERR, 1)
        asyncio.get_running_loop().add_reader(self._socket, self._read)

    def send(self, peer: Peer, apdu: APDU) -> None:
        """Send a frame to one device. Raises OSError."""
        npdu = NPDU(apdu.encode().pduData, expectingReply=apdu.pduExpectingReply)
        if peer.route:
            npdu.npduDADR, npdu.npduHopCount = RemoteStation(*peer.route), _HOP_COUNT
        frame = OriginalUnicastNPDU(npdu.encode().pduData).encode().pduData
        try:
            self._send(frame, peer.udp)
        except BlockingIOError:
            pass  # as if it were lost on the way
        except PermissionError:
            raise UserError(
                f"{peer.udp[0]} is a broadcast address, or a firewall on this machine blocks it. "
                "Name each device by its own address."
            ) from None

    def _send(self, frame: bytes, udp: tuple[str, int]) -> None:
        try:
            self._socket.sendto(frame, udp)
        except OSError:  # it may be the ICMP error of an earlier frame, to any device
            self._read_errors()
            self._socket.sendto(frame, udp)

    def attach(self, peer: Peer, receiver: Receiver) -> None:
        """Pass a device's frames to `receiver`."""
        routes = self._receivers.setdefault(peer.udp, {})
        if peer.route in routes:
            raise UserError("This device is named twice. Remove one of the two from devices.")
        routes[peer.route] = receiver

    def detach(self, peer: Peer) -> None:
        """Drop a device's frames from now on. The port closes with the last device."""
        del self._receivers[peer.udp][peer.route]
        if not self._receivers[peer.udp]:
            del self._receivers[peer.udp]
        if not self._receivers:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()
            del _open_links[self._listen]

    def _read(self) -> None:
        for _ in range(_DATAGRAMS_PER_TURN):
            try:
                data, sender = self._socket.recvfrom(_MAX_DATAGRAM_BYTES)
            except OSError:
                self._read_errors()
                return
            if (routes := self._receivers.get(sender)) and (frame := _decode(data)):
                route, apdu = frame
                if receiver := routes.get(route):
                    receiver.receive(apdu)

    def _read_errors(self) -> None:
        while sys.platform == "linux":
            try:
                _, details, _, udp = self._socket.recvmsg(1, 256, socket.MSG_ERRQUEUE)
            except OSError:
                return
            # Each detail is a sock_extended_err, which starts with the error's number.
            numbers = (int.from_bytes(data[:4], sys.byteorder) for _, _, data in details)
            if errno.ECONNREFUSED in numbers:
                for receiver in self._receivers.get(udp, {}).values():
                    receiver.refused()


_open_links: dict[Address, Link] = {}


@contextmanager
def attach(listen: Address, peer: Peer, receiver: Receiver) -> Iterator[Link]:
    """Attach a device to the link of a port, which is opened if no other device uses it."""
    if listen not in _open_links:
        _open_links[listen] = Link(listen)
    link = _open_links[listen]
    link.attach(peer, receiver)
    try:
        yield link
    finally:
        link.detach(peer)


def _decode(data: bytes) -> tuple[Route | None, APDU] | None:
    """A frame's source behind the router, and its APDU. None if it is malformed or has none."""
    pdu = PDU(data)
    try:
        if LPCI.decode(pdu).bvlciFunction not in (
            LPCI.originalUnicastNPDU,
            LPCI.originalBroadcastNPDU,  # many devices answer Who-Is this way
        ):
            return None
        npdu = NPDU.decode(pdu)
        if npdu.npduNetMessage is not None:
            return None
        source = npdu.npduSADR
        route = None if source is None else Route(source.addrNet, source.addrAddr)
        return route, APDU.decode(npdu)
    except ValueError as error:
        log.debug("dropped a malformed BACnet frame: %s", error)
        return None
