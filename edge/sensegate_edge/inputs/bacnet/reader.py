"""Reads many properties of one device, in as few requests as the device can take."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from cachetools import LRUCache, cached

from sensegate_common.errors import UserError
from sensegate_edge.inputs.bacnet import services
from sensegate_edge.inputs.bacnet.address import WILDCARD_INSTANCE
from sensegate_edge.inputs.bacnet.client import MAX_APDU_BYTES, Client, NoAnswerError
from sensegate_edge.inputs.bacnet.services import (
    ObjectId,
    Primitive,
    Property,
    Reference,
    Results,
    Selection,
    ServiceError,
    primitive,
)

T = TypeVar("T")

_DEVICE_TYPE = 8
_SMALL_PART, _LARGE_PART = 50, 250  # objects
_IDENTIFIER = Reference(Property.OBJECT_IDENTIFIER)
_MSTP_APDU_BYTES = 480
_HEADER_BYTES = 4
_UNANSWERED_PAUSE_SECONDS = 300.0

# Each poll sends the same requests, and encoding costs as much as decoding the answer.
_encode_multiple = cached(LRUCache(maxsize=1024))(services.read_property_multiple)


class Reader:
    """Uses ReadPropertyMultiple where it works, and remembers where it does not."""

    def __init__(self, client: Client, device: ObjectId) -> None:
        self.device = device
        self._client = client
        self._apdu_bytes = 0  # 0 if the device has no ReadPropertyMultiple
        self._batch_sizes: dict[int, int] = {}  # by the expected size of a selection's answer
        self._read_singly: set[Selection] = set()  # these make a whole request fail
        self._paused_until: dict[tuple[ObjectId, Reference], float] = {}

    @classmethod
    async def open(cls, client: Client, instance: int | None) -> "Reader":
        """Find the device's instance number, and try ReadPropertyMultiple on it."""
        reader = cls(client, await _identify(client, instance))
        length = Reference(Property.MAX_APDU_LENGTH_ACCEPTED)
        try:
            results = await reader._read_multiple([(reader.device, (length,))])
        except (ServiceError, NoAnswerError):
            return reader
        accepted = primitive(results.get((reader.device, length)))
        limit = _MSTP_APDU_BYTES if client.peer.route else MAX_APDU_BYTES
        reader._apdu_bytes = min(accepted if isinstance(accepted, int) else _MSTP_APDU_BYTES, limit)
        return reader

    @property
    def reads_multiple(self) -> bool:
        return self._apdu_bytes > 0

    def parts(self, items: Sequence[T]) -> Iterator[Sequence[T]]:
        """Split objects into parts that take seconds and not minutes, even over MS/TP."""
        size = _LARGE_PART if self._apdu_bytes > _MSTP_APDU_BYTES else _SMALL_PART
        return (items[start : start + size] for start in range(0, len(items), size))

    async def read(self, selections: Sequence[Selection], answer_bytes: int) -> Results:
        """Read properties. One that cannot be read has its error as its result.

        Args:
            selections: Objects, each with the properties to read.
            answer_bytes: About how much of an answer one selection takes.

        Raises:
            NoAnswerError: The whole device has stopped answering.
        """
        results: Results = {}
        singles = [each for each in selections if each in self._read_singly]
        batched = [each for each in selections if each not in self._read_singly]
        singles += await self._read_batches(batched, answer_bytes, results)
        for object_id, references in singles:
            for reference in references:
                results |= await self._read_single(object_id, reference)
        return results

    async def read_array(
        self, object_id: ObjectId, array: Property, element_bytes: int, max_length: int
    ) -> list[Primitive]:
        """Read an array whole, or by its elements if it is too long for one answer.

        An element that cannot be read is None. Raises ServiceError if the length cannot be read,
        and OverflowError if it is over `max_length`.
        """
        whole, count = Reference(array), Reference(array, 0)
        tags = (await self._read_single(object_id, whole)).get((object_id, whole))
        if isinstance(tags, list):
            return [primitive([tag]) for tag in tags]
        result = (await self._read_single(object_id, count)).get((object_id, count))
        length = primitive(result)
        if not isinstance(length, int):
            raise result if isinstance(result, ServiceError) else ServiceError("malformed data")
        if length > max_length:
            raise OverflowError(length)
        elements = [Reference(array, index) for index in range(1, length + 1)]
        results = await self.read([(object_id, (each,)) for each in elements], element_bytes)
        return [primitive(results.get((object_id, each))) for each in elements]

    async def _read_batches(
        self, selections: list[Selection], answer_bytes: int, results: Results
    ) -> list[Selection]:
        """Add to `results`, and return what is left for ReadProperty."""
        singles, start = [], 0
        while start < len(selections) and self.reads_multiple:
            fitting = max(1, (self._apdu_bytes - _HEADER_BYTES) // answer_bytes)
            batch = selections[start : start + self._batch_sizes.get(answer_bytes, fitting)]
            singles += await self._read_batch(batch, answer_bytes, results)
            start += len(batch)
        return singles + selections[start:]

    async def _read_batch(
        self, batch: list[Selection], answer_bytes: int, results: Results
    ) -> list[Selection]:
        """Halve a batch that fails, until it is short enough or the bad object is found."""
        try:
            results |= await self._read_multiple(batch)
            return []
        except NoAnswerError:  # some devices drop a request whose answer does not fit
            await self._require_alive()
        except ServiceError as error:
            if error.reason == "unrecognized-service":
                self._apdu_bytes = 0
        if len(batch) == 1:
            self._read_singly.update(batch)
            return batch
        half, singles = (len(batch) + 1) // 2, []
        singles += await self._read_batches(batch[:half], answer_bytes, results)
        singles += await self._read_batches(batch[half:], answer_bytes, results)
        if not singles:  # no object is at fault, so the batch was too long
            self._batch_sizes[answer_bytes] = min(half, self._batch_sizes.get(answer_bytes, half))
        return singles

    async def _read_multiple(self, batch: list[Selection]) -> Results:
        answer = await self._client.request(_encode_multiple(tuple(batch)))
        return services.parse_read_property_multiple(answer)

    async def _read_single(self, object_id: ObjectId, reference: Reference) -> Results:
        key = object_id, reference
        if self._paused_until.get(key, 0) <= time.monotonic():
            try:
                return await _read_property(self._client, object_id, reference)
            except ServiceError as error:
                return {key: error.with_traceback(None)}
            except NoAnswerError:
                await self._require_alive()
                self._paused_until[key] = time.monotonic() + _UNANSWERED_PAUSE_SECONDS
        return {key: ServiceError("no answer")}

    async def _require_alive(self) -> None:
        await _read_property(self._client, self.device, _IDENTIFIER)


async def _read_property(client: Client, object_id: ObjectId, reference: Reference) -> Results:
    answer = await client.request(services.read_property(object_id, reference))
    return services.parse_read_property(answer)


async def _identify(client: Client, instance: int | None) -> ObjectId:
    """Ask for the wildcard instance, and fall back on Who-Is for a device that is too old."""
    asked = ObjectId(_DEVICE_TYPE, WILDCARD_INSTANCE if instance is None else instance)
    try:
        [value] = (await _read_property(client, asked, _IDENTIFIER)).values()
        found = primitive(value)
    except NoAnswerError:
        if instance is not None or (found := await client.who_is()) is None:
            raise
    except ServiceError as error:
        if instance is not None:
            raise UserError(f"{error} Check that its instance is {instance}.") from None
        found = None
    if instance is not None:
        return asked
    if not _is_device(found):
        found = await client.who_is()
    if isinstance(found, ObjectId) and _is_device(found):
        return found
    raise UserError(
        "The device does not tell its instance number. Add that to its address, "
        "like 192.0.2.20?instance=1234."
    )


def _is_device(value: Primitive) -> bool:
    return (
        isinstance(value, ObjectId)
        and value.type == _DEVICE_TYPE
        and value.instance != WILDCARD_INSTANCE
    )
