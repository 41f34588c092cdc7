"""Sends confirmed requests to one device, one at a time, and receives its notifications."""

import asyncio
import random
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from bacpypes3.apdu import (
    APDU,
    AbortPDU,
    ComplexAckPDU,
    ConfirmedRequestPDU,
    ConfirmedServiceChoice,
    RejectPDU,
    SegmentAckPDU,
    SimpleAckPDU,
    UnconfirmedRequestPDU,
    UnconfirmedServiceChoice,
    encode_max_apdu_length_accepted,
)

from sensegate_common.errors import UserError
from sensegate_edge.inputs.bacnet import services
from sensegate_edge.inputs.bacnet.address import DeviceAddress, require_unicast
from sensegate_edge.inputs.bacnet.link import Link, Peer, attach
from sensegate_edge.inputs.bacnet.services import ObjectId, Request, Results
from sensegate_proto.addresses import Address

MAX_APDU_BYTES = 1476
TIMEOUT_SECONDS = 2.0  # twice that behind a router, since MS/TP is slow

_TRIES = 3


class NoAnswerError(UserError):
    """The device did not answer a request or its repeats."""


class Client:
    """The transactions with one device. It takes no segmented answers.

    Attributes:
        on_notification: Gets each COV notification's process number, object and values.
    """

    link: Link

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.on_notification: Callable[[int, ObjectId, Results], None] | None = None
        self._timeout = TIMEOUT_SECONDS * (2 if peer.route else 1)
        self._turn = asyncio.Lock()
        self._invoke_id = random.randrange(256)  # so that a late answer to an earlier run is stale
        # The last request's service, and its answer, which is None if the port is closed.
        self._pending: tuple[int, asyncio.Future[APDU | None]] | None = None
        self._i_am: asyncio.Future[services.Primitive] | None = None

    async def request(self, request: Request) -> APDU:
        """Return the acknowledgement. Raises UserError or OSError."""
        async with self._turn:
            self._invoke_id = (self._invoke_id + 1) % 256
            apdu = ConfirmedRequestPDU(request.service, self._invoke_id, request.data)
            apdu.apduSeg = apdu.apduMor = apdu.apduSA = False
            apdu.apduMaxSegs, apdu.apduMaxResp = 0, encode_max_apdu_length_accepted(MAX_APDU_BYTES)
            answer: asyncio.Future[APDU | None] = asyncio.get_running_loop().create_future()
            self._pending = request.service, answer
            for _ in range(_TRIES):
                self.link.send(self.peer, apdu)
                await asyncio.wait([answer], timeout=self._timeout)
                if answer.done():
                    break
            else:
                rest = ", port, network and mac" if self.peer.route else " and port"
                raise NoAnswerError(f"The device does not answer. Check its address{rest}.")
        if (result := answer.result()) is None:
            raise UserError(f"Nothing listens on its UDP port {self.peer.udp[1]}. Check the port.")
        services.raise_for_error(result)
        return result

    async def who_is(self) -> services.Primitive:
        """Send Who-Is to this device alone, and return the identifier in its I-Am, if one comes."""
        self._i_am = asyncio.get_running_loop().create_future()
        self.link.send(self.peer, UnconfirmedRequestPDU(UnconfirmedServiceChoice.whoIs))
        await asyncio.wait([self._i_am], timeout=self._timeout)
        return self._i_am.result() if self._i_am.done() else None

    def receive(self, apdu: APDU) -> None:
        """Handle a frame from the device. A request that cannot be read or answered is dropped."""
        with suppress(UserError, OSError):
            if isinstance(apdu, UnconfirmedRequestPDU):
                self._receive_unconfirmed(apdu)
            elif isinstance(apdu, ConfirmedRequestPDU):
                self._receive_confirmed(apdu)
            elif not isinstance(apdu, SegmentAckPDU):
                self._receive_answer(apdu)

    def refused(self) -> None:
        """End the pending request, since nothing listens on the device's port."""
        if self._pending and not self._pending[1].done():
            self._pending[1].set_result(None)

    def _receive_answer(self, apdu: APDU) -> None:
        if self._pending is None or apdu.apduInvokeID != self._invoke_id:
            return
        service, answer = self._pending
        if answer.done() or getattr(apdu, "apduService", service) != service:
            return
        if isinstance(apdu, ComplexAckPDU) and apdu.apduSeg:  # although the request forbade it
            apdu = AbortPDU(False, self._invoke_id, "segmentation-not-supported")
            self.link.send(self.peer, apdu)
        answer.set_result(apdu)

    def _receive_unconfirmed(self, apdu: APDU) -> None:
        if apdu.apduService == UnconfirmedServiceChoice.unconfirmedCOVNotification:
            self._notify(apdu)
        elif (
            apdu.apduService == UnconfirmedServiceChoice.iAm
            and self._i_am
            and not self._i_am.done()
        ):
            self._i_am.set_result(services.parse_i_am(apdu))

    def _receive_confirmed(self, apdu: APDU) -> None:
        if apdu.apduService == ConfirmedServiceChoice.confirmedCOVNotification and not apdu.apduSeg:
            self._notify(apdu)
            self.link.send(self.peer, SimpleAckPDU(apdu.apduService, apdu.apduInvokeID))
        else:
            self.link.send(self.peer, RejectPDU(apdu.apduInvokeID, "unrecognized-service"))

    def _notify(self, apdu: APDU) -> None:
        if self.on_notification:
            self.on_notification(*services.parse_cov_notification(apdu))


@asynccontextmanager
async def connect(address: DeviceAddress, listen: Address) -> AsyncIterator[Client]:
    """Look up the device's host, and open the port. Nothing is sent yet."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(
            address.host, address.port, family=socket.AF_INET, type=socket.SOCK_DGRAM
        )
        host = str(found[0][4][0])
        require_unicast(host)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot use the host {address.host}: {error}. Check devices.") from None
    client = Client(Peer((host, address.port), address.route))
    with attach(listen, client.peer, client) as client.link:
        yield client
