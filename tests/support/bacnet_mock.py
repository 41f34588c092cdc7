"""A small BACnet/IP controller with the faults that the independent peer cannot show.

It decodes and encodes with the library's sequences, which the input itself does not use.
"""

import asyncio
import socket
import time
from collections import Counter

from bacpypes3 import apdu as messages
from bacpypes3.basetypes import (
    ErrorType,
    PropertyIdentifier,
    PropertyValue,
    ReadAccessResult,
    ReadAccessResultElement,
    ReadAccessResultElementChoice,
    StatusFlags,
)
from bacpypes3.constructeddata import Any, SequenceOf
from bacpypes3.npdu import NPDU
from bacpypes3.pdu import PDU, RemoteStation
from bacpypes3.primitivedata import CharacterString, Enumerated, ObjectIdentifier, Real, Unsigned

READ, READ_MULTIPLE, SUBSCRIBE, WHO_IS = 12, 14, 5, "who-is"
SILENCE = object()  # as a property's value or a service's refusal: the request gets no answer


def flags(*names):
    return StatusFlags(list(names))


def properties(name, value, **more):
    given = {"object_name": CharacterString(name), "present_value": value, "status_flags": flags()}
    return given | more


def analog(name, value, units=62, **more):
    return properties(name, Real(value), **{"units": Enumerated(units)} | more)


def frame(apdu, route=None):
    if isinstance(apdu, messages.APCISequence):
        apdu = apdu.encode()
    if isinstance(apdu, messages.ConfirmedRequestPDU | messages.ComplexAckPDU):
        apdu.apduSeg = apdu.apduMor = apdu.apduSA = False
        apdu.apduMaxSegs, apdu.apduMaxResp = 0, 5
    npdu = NPDU(apdu.encode().pduData)
    npdu.npduSADR = route and RemoteStation(*route)
    data = npdu.encode().pduData
    return b"\x81\x0a" + (len(data) + 4).to_bytes(2) + data


class PropertyError(Exception):
    pass


class MockController:
    """Serves `objects`, by identifiers such as "analog-input:1", on the running event loop."""

    def __init__(self, objects, instance=7, route=None):
        self.objects, self.instance, self.route = objects, instance, route
        self.device = {
            "object_name": CharacterString("Mock"),
            "max_apdu_length_accepted": Unsigned(1476),
        }
        self.refusals = {}  # by service: a reason for a Reject, or SILENCE
        self.max_answer, self.too_long = 1476, "segmentation-not-supported"
        self.knows_wildcard = self.notifies = self.is_up = True
        self.fails_whole_requests, self.max_subscriptions = False, 1000
        self.mangle = lambda data: data
        self.requests, self.answers = Counter(), []
        self.subscriptions = {}  # by object: the process, the lifetime, and when it was made
        self.client = self._last_invoke_id = None
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.socket.getsockname()[1]}"
        asyncio.get_running_loop().add_reader(self.socket, self._receive)

    def close(self):
        asyncio.get_running_loop().remove_reader(self.socket)
        self.socket.close()

    def send(self, apdu):
        self.socket.sendto(self.mangle(frame(apdu, self.route)), self.client)

    def change(self, identifier, **changed):
        self.objects[identifier] |= changed
        _, lifetime, made = self.subscriptions.get(identifier, (0, 0, 0))
        if self.notifies and time.monotonic() < made + lifetime:
            self.send(self.notification(identifier))

    def notification(self, identifier, kind=messages.UnconfirmedCOVNotificationRequest, **instead):
        given = self.objects[identifier] | instead
        return kind(
            subscriberProcessIdentifier=self.subscriptions[identifier][0],
            initiatingDeviceIdentifier=("device", self.instance),
            monitoredObjectIdentifier=identifier,
            timeRemaining=1,
            listOfValues=[
                PropertyValue(propertyIdentifier=name.replace("_", "-"), value=Any(given[name]))
                for name in ("present_value", "status_flags")
            ],
        )

    def _receive(self):
        data, self.client = self.socket.recvfrom(2048)
        assert data[:2] == b"\x81\x0a", "only unicast frames are expected"
        npdu = NPDU.decode(PDU(data[4:]))
        assert npdu.npduNetMessage is None
        if not self.is_up or npdu.npduDADR != (self.route and RemoteStation(*self.route)):
            return
        request = messages.APDU.decode(npdu)
        if isinstance(request, messages.UnconfirmedRequestPDU):
            self._who_is(request)
        elif not isinstance(request, messages.ConfirmedRequestPDU):
            self.answers.append(request)
        elif (answer := self._answer(request)) is not SILENCE:
            answer.apduInvokeID = request.apduInvokeID
            self.send(answer)

    def _who_is(self, request):
        assert request.apduService == 8
        self.requests[WHO_IS] += 1
        if WHO_IS not in self.refusals:
            self.send(
                messages.IAmRequest(
                    iAmDeviceIdentifier=("device", self.instance),
                    maxAPDULengthAccepted=1476,
                    segmentationSupported="no-segmentation",
                    vendorID=0,
                )
            )

    def _answer(self, request):
        service = int(request.apduService)
        self.requests[service] += request.apduInvokeID != self._last_invoke_id  # not repeats
        self._last_invoke_id = request.apduInvokeID
        if refusal := self.refusals.get(service):
            return refusal if refusal is SILENCE else messages.RejectPDU(reason=refusal)
        handle = {READ: self._read, READ_MULTIPLE: self._read_multiple, SUBSCRIBE: self._subscribe}
        try:
            answer = handle[service](messages.APCISequence.decode(request))
        except PropertyError as error:
            if error.args[0] is SILENCE:
                return SILENCE
            return messages.Error(
                service_choice=service, errorClass="object", errorCode=error.args[0]
            )
        if service == SUBSCRIBE or len(answer.encode().pduData) + 3 <= self.max_answer:
            return answer
        return SILENCE if self.too_long is SILENCE else messages.AbortPDU(True, 0, self.too_long)

    def _value(self, identifier, name, index):
        name = str(PropertyIdentifier(name)).replace("-", "_")
        instances = (self.instance, 4194303) if self.knows_wildcard else (self.instance,)
        if str(identifier[0]) == "device" and identifier[1] in instances:
            own = ObjectIdentifier(("device", self.instance))
            listed = [own, *map(ObjectIdentifier, self.objects)] if name == "object_list" else []
            found = {"object_identifier": own, "object_list": listed} | self.device
        elif (found := self.objects.get(str(identifier).replace(",", ":"))) is None:
            raise PropertyError("unknown-object")
        value = found.get(name, "unknown-property")
        if type(value) is str or value is SILENCE:
            raise PropertyError(value)
        if type(value) is not list:
            return Any(value)
        if index is None:
            return Any(SequenceOf(type(value[0]))(value))
        return Any(value[index - 1] if index else Unsigned(len(value)))

    def _read(self, request):
        asked = request.objectIdentifier, request.propertyIdentifier, request.propertyArrayIndex
        return messages.ReadPropertyACK(
            objectIdentifier=asked[0],
            propertyIdentifier=asked[1],
            propertyArrayIndex=asked[2],
            propertyValue=self._value(*asked),
        )

    def _read_multiple(self, request):
        return messages.ReadPropertyMultipleACK(
            listOfReadAccessResults=[
                ReadAccessResult(
                    objectIdentifier=spec.objectIdentifier,
                    listOfResults=[
                        self._element(spec.objectIdentifier, reference)
                        for reference in spec.listOfPropertyReferences
                    ],
                )
                for spec in request.listOfReadAccessSpecs
            ]
        )

    def _element(self, identifier, reference):
        name, index = reference.propertyIdentifier, reference.propertyArrayIndex
        try:
            result = {"propertyValue": self._value(identifier, name, index)}
        except PropertyError as error:
            code = error.args[0]
            if code is SILENCE or (self.fails_whole_requests and code != "unknown-property"):
                raise
            result = {"propertyAccessError": ErrorType(errorClass="property", errorCode=code)}
        return ReadAccessResultElement(
            propertyIdentifier=name,
            propertyArrayIndex=index,
            readResult=ReadAccessResultElementChoice(**result),
        )

    def _subscribe(self, request):
        identifier = str(request.monitoredObjectIdentifier).replace(",", ":")
        if len(self.subscriptions.keys() - {identifier}) >= self.max_subscriptions:
            raise PropertyError("no-space-to-add-list-element")
        made = request.subscriberProcessIdentifier, int(request.lifetime), time.monotonic()
        self.subscriptions[identifier] = made
        asyncio.get_running_loop().call_soon(self.change, identifier)
        return messages.SimpleAckPDU(SUBSCRIBE)
