"""Knows the messages that a broker sends again because it never heard their acknowledgement.

A receipt joins the same commit as its message, so after any crash the journal has both or neither.
"""

import zlib
from array import array
from collections import deque
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from mqttium.api import Message

from sensegate_edge.store.journal import Journal
from sensegate_edge.store.log import Codec
from sensegate_edge.store.trimming import Limit

# Half of the packet ids, so that a broker which counts through them has not yet come round.
_REMEMBERED = 32_768
_NEW_SESSION = 0  # no packet has the id 0
_PROOF_OF_COUNTING = 8


def _encode(receipts: Sequence[int]) -> bytes:
    """Steps between ids compress to nothing. Checksums do not, so they stand apart."""
    both = np.array(receipts, np.int64)
    steps = np.diff(both >> 32, prepend=0)
    return steps.astype(np.uint16).tobytes() + both.astype(np.uint32).tobytes()


def _decode(data: bytes) -> list[int]:
    steps, checksums = array("H", data[: len(data) // 3]), array("I", data[len(data) // 3 :])
    return [
        (at & 0xFFFF) << 32 | sum_ for at, sum_ in zip(accumulate(steps), checksums, strict=True)
    ]


class Receipts:
    def __init__(self, journal: Journal, client_id: str) -> None:
        codec = Codec(_encode, _decode)
        self._log = journal.log(f"receipts/{client_id}", codec, Limit(_REMEMBERED))
        self._expected: set[int] = set()
        self._ids_count_up = False

    def connected(self, resumed: bool) -> None:
        self._expected = set()
        if not resumed:
            self._log.append([_NEW_SESSION])
            return
        recent: deque[int] = deque(maxlen=_REMEMBERED)
        for group in self._log.since(max(self._log.head - _REMEMBERED, 0)):
            for receipt in group:
                if receipt == _NEW_SESSION:
                    recent.clear()
                else:
                    recent.append(receipt)
        self._expected = set(recent)
        ids = [receipt >> 32 for receipt in list(recent)[-_PROOF_OF_COUNTING:]]
        self._ids_count_up = len(set(ids)) == _PROOF_OF_COUNTING

    def is_repeat(self, message: Message) -> bool:
        """If it is new, it gets a receipt, and the caller must accept it before any wait."""
        receipt = (message.mid or 0) << 32 | zlib.crc32(message.payload, len(message.topic))
        if self._expected:
            # A broker that restarts from its disk may not mark its repeats. One that uses an id
            # again at once can send a new message that looks like an old one.
            if receipt in self._expected and (message.dup or self._ids_count_up):
                self._expected.remove(receipt)
                return True
            self._expected = set()  # repeats come first, so there are no more
        self._log.append([receipt])
        return False
