"""Encodes the requests that the input sends, and decodes the answers and notifications.

None of these requests changes an object. Answers are decoded tag by tag, and not as the library's
sequences, so that one value of an unexpected type or character set does not spoil the rest.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from struct import error as StructError
from struct import unpack
from typing import NamedTuple

from bacpypes3.apdu import APDU, AbortPDU, ConfirmedServiceChoice, ErrorPDU, RejectPDU
from bacpypes3.basetypes import ErrorCode
from bacpypes3.errors import RejectException
from bacpypes3.primitivedata import (
    Boolean,
    CharacterString,
    ClosingTag,
    ObjectIdentifier,
    ObjectType,
    OpeningTag,
    Tag,
    TagClass,
    TagList,
    TagNumber,
    Unsigned,
)

from sensegate_common.errors import UserError
from sensegate_edge.formats.numbers import shorten_float32

_TRANSIENT_ERRORS = (
    "answer", "busy", "in-progress", "in-this-state", "no-space", "operational", "other",
    "preempted", "reply-time", "resources", "subscription-failed", "timeout",
)  # fmt: skip


class Property(IntEnum):
    """The properties that the input reads, from BACnetPropertyIdentifier."""

    ACTIVE_TEXT = 4
    DESCRIPTION = 28
    INACTIVE_TEXT = 46
    MAX_APDU_LENGTH_ACCEPTED = 62
    OBJECT_IDENTIFIER = 75
    OBJECT_LIST = 76
    OBJECT_NAME = 77
    PRESENT_VALUE = 85
    RELIABILITY = 103
    STATE_TEXT = 110
    STATUS_FLAGS = 111
    UNITS = 117
    DATABASE_REVISION = 155
    SCALE = 187
    TIME_OF_DEVICE_RESTART = 203


class ObjectId(NamedTuple):
    """An object of a device."""

    type: int
    instance: int

    def __str__(self) -> str:
        return f"{ObjectType(self.type)}:{self.instance}"


class Reference(NamedTuple):
    """A property, or one element of an array. Element 0 is the array's length."""

    property: int
    element: int | None = None


class Request(NamedTuple):
    """An encoded confirmed request."""

    service: int
    data: bytes


class ServiceError(UserError):
    """The device answered with an Error, a Reject or an Abort, or with malformed data.

    The library's own errors derive from BaseException, so they are never raised here.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(f"The device answered with: {reason}.")
        self.reason = reason  # the standard's name, such as "unknown-property"

    @property
    def is_transient(self) -> bool:
        """Whether the same request may well work later."""
        return any(word in self.reason for word in _TRANSIENT_ERRORS)


# A property's value is a list of tags, since arrays and constructed values have several.
Results = dict[tuple[ObjectId, Reference], list[Tag] | ServiceError]
Selection = tuple[ObjectId, tuple[Reference, ...]]
Primitive = bool | int | float | str | bytes | ObjectId | None


def read_property(object_id: ObjectId, reference: Reference) -> Request:
    tags = [_object_tag(0, object_id), *_reference_tags(1, reference)]
    return _request(ConfirmedServiceChoice.readProperty, tags)


def read_property_multiple(selections: Iterable[Selection]) -> Request:
    tags = []
    for object_id, references in selections:
        tags += [_object_tag(0, object_id), OpeningTag(1)]
        for reference in references:
            tags += _reference_tags(0, reference)
        tags.append(ClosingTag(1))
    return _request(ConfirmedServiceChoice.readPropertyMultiple, tags)


def subscribe_cov(process: int, object_id: ObjectId, lifetime: int) -> Request:
    """Ask for unconfirmed notifications, for `lifetime` seconds."""
    tags = [
        _context_tag(0, Unsigned(process)),
        _object_tag(1, object_id),
        _context_tag(2, Boolean(False)),
        _context_tag(3, Unsigned(lifetime)),
    ]
    return _request(ConfirmedServiceChoice.subscribeCOV, tags)


def raise_for_error(answer: APDU) -> None:
    """Raise ServiceError if the answer is an Error, a Reject or an Abort."""
    if isinstance(answer, RejectPDU | AbortPDU):
        raise ServiceError(str(answer.reason))
    if isinstance(answer, ErrorPDU):
        with _parsing(answer) as tags:
            error = _error_of(tags.rest())
        raise error


def parse_read_property(answer: APDU) -> Results:
    with _parsing(answer) as tags:
        key = _object_id(tags.number(0)), tags.reference(1)
        return {key: tags.group(3)}


def parse_read_property_multiple(answer: APDU) -> Results:
    results: Results = {}
    with _parsing(answer) as tags:
        while tags:
            object_id, inner = _object_id(tags.number(0)), _Tags(tags.group(1))
            while inner:
                key = object_id, inner.reference(2)
                has_value = inner.next_is(TagClass.opening, 4)
                results[key] = inner.group(4) if has_value else _error_of(inner.group(5))
    return results


def parse_cov_notification(request: APDU) -> tuple[int, ObjectId, Results]:
    """The subscriber's process number, the monitored object, and its new values."""
    results: Results = {}
    with _parsing(request) as tags:
        process, _device, object_id = tags.number(0), tags.number(1), _object_id(tags.number(2))
        tags.number(3)  # the subscription's remaining seconds
        values = _Tags(tags.group(4))
        while values:
            key = object_id, values.reference(0)
            results[key] = values.group(2)
            if values.next_is(TagClass.context, 3):
                values.number(3)  # the priority
    return process, object_id, results


def parse_i_am(request: APDU) -> Primitive:
    """The identifier of the device that announces itself."""
    with _parsing(request) as tags:
        return primitive(tags.rest()[:1])


def primitive(value: list[Tag] | ServiceError | None) -> Primitive:
    """A property's single value. It is None if that is absent, null, constructed or malformed."""
    if not isinstance(value, list) or len(value) != 1:
        return None
    tag = value[0]
    kind, data = tag.tag_number, tag.tag_data
    if tag.tag_class != TagClass.application:
        return None
    if kind == TagNumber.boolean:
        return bool(tag.tag_lvt)
    if not data:
        return None
    try:
        match kind:
            case TagNumber.real:
                return shorten_float32(unpack(">f", data)[0])
            case TagNumber.double:
                return float(unpack(">d", data)[0])
            case TagNumber.unsigned | TagNumber.enumerated | TagNumber.integer if len(data) <= 8:
                return int.from_bytes(data, signed=kind == TagNumber.integer)
            case TagNumber.bitString:
                return bytes(data[1:])  # the first byte counts the unused bits
            case TagNumber.objectIdentifier:
                return _object_id(unpack(">I", data)[0])
            case TagNumber.characterString:
                return str(CharacterString.decode(TagList([tag]))).replace("\0", "").strip()
    except (StructError, ValueError):
        pass
    return None


class _Tags:
    """Reads a sequence of tags from the front. Raises ValueError at an unexpected one."""

    def __init__(self, tags: list[Tag]) -> None:
        self._tags, self._position = tags, 0

    def __bool__(self) -> bool:
        return self._position < len(self._tags)

    def next_is(self, tag_class: int, number: int) -> bool:
        if self._position >= len(self._tags):
            return False
        tag = self._tags[self._position]
        return bool(tag.tag_class == tag_class and tag.tag_number == number)

    def number(self, context: int) -> int:
        if not self.next_is(TagClass.context, context):
            raise ValueError(f"context tag {context} is missing")
        self._position += 1
        return int.from_bytes(self._tags[self._position - 1].tag_data)

    def reference(self, context: int) -> Reference:
        identifier = self.number(context)
        has_element = self.next_is(TagClass.context, context + 1)
        return Reference(identifier, self.number(context + 1) if has_element else None)

    def group(self, context: int) -> list[Tag]:
        """The tags between an opening tag and its closing tag."""
        if not self.next_is(TagClass.opening, context):
            raise ValueError(f"opening tag {context} is missing")
        start, depth = self._position, 0
        for end in range(start, len(self._tags)):
            depth += _DEPTH_CHANGE.get(self._tags[end].tag_class, 0)
            if depth == 0:
                self._position = end + 1
                return self._tags[start + 1 : end]
        raise ValueError(f"closing tag {context} is missing")

    def rest(self) -> list[Tag]:
        return self._tags[self._position :]


_DEPTH_CHANGE = {TagClass.opening: 1, TagClass.closing: -1}


@contextmanager
def _parsing(apdu: APDU) -> Iterator[_Tags]:
    try:
        yield _Tags(list(TagList.decode(apdu)))
    except (RejectException, ValueError) as error:
        raise ServiceError(f"malformed data ({error})") from None


def _error_of(tags: list[Tag]) -> ServiceError:
    code = primitive(tags[1:2])  # after the error's class
    return ServiceError(str(ErrorCode(code)) if isinstance(code, int) else "an unknown error")


def _object_id(number: int) -> ObjectId:
    return ObjectId(*divmod(number, 1 << 22))


def _request(service: int, tags: list[Tag]) -> Request:
    return Request(service, bytes(TagList(tags).encode().pduData))


def _context_tag(context: int, value: Boolean | Unsigned | ObjectIdentifier) -> Tag:
    return value.encode()[0].app_to_context(context)


def _object_tag(context: int, object_id: ObjectId) -> Tag:
    return _context_tag(context, ObjectIdentifier(tuple(object_id)))


def _reference_tags(context: int, reference: Reference) -> list[Tag]:
    numbers = (int(number) for number in reference if number is not None)
    return [_context_tag(context + at, Unsigned(number)) for at, number in enumerate(numbers)]
