"""Sets aside messages that cannot be read, and outgoing releases that cannot be delivered.

They are kept in the journal with the reason, so that they neither block the rest nor vanish.
`sensegate-edge rejected` lists them.
"""

import logging

import orjson

from sensegate_edge.core.readings import Message, Released
from sensegate_edge.core.text import valid_text
from sensegate_edge.formats.document import MAX_BYTES
from sensegate_edge.store.counters import Totals
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.names import REJECTS_LOG
from sensegate_edge.store.records import REJECTS, RELEASES, Rejected
from sensegate_edge.store.trimming import Limit

log = logging.getLogger(__name__)

_MAX_TEXT_BYTES = 2 * MAX_BYTES  # a message that is a little too large can be split by hand
_MAX_BINARY_BYTES = 4096  # of an image or the like, only enough to recognise it


class Rejects:
    """Appends to the journal's log of what was set aside, and counts it."""

    def __init__(self, journal: Journal) -> None:
        self.log = journal.log(REJECTS_LOG, REJECTS, Limit(records=10_000, share=0.1))
        self._totals = journal.counters.get(Totals)
        self._since_start = 0

    def add_message(self, message: Message, reason: str, is_message: bool = True) -> None:
        """Keep a message that cannot be read.

        `is_message` is false for what cannot be fed in again as it is, such as a table's row.
        """
        is_binary = b"\0\0" in message.payload[:_MAX_TEXT_BYTES]  # no text has two NULs in a row
        limit = _MAX_BINARY_BYTES if is_binary else _MAX_TEXT_BYTES
        is_kept_whole = len(message.payload) <= limit
        payload = message.payload if is_kept_whole else message.payload[:_MAX_BINARY_BYTES]
        if not is_kept_whole:
            reason += f"; only its first {_MAX_BINARY_BYTES:,} bytes are kept"
        self._add(
            Rejected(
                message.arrival,
                valid_text(message.topic),
                valid_text(reason),
                payload.decode("latin-1"),
                is_message and is_kept_whole,
            ),
            f"a message on {message.topic!r}",
        )

    def add_release(
        self, release: object, body: bytes, reason: str, now: float, output: str, terms: object
    ) -> None:
        """Keep what an output could not deliver. `terms` are the privacy settings applied to it."""
        self._totals.refused += 1
        rejected = Rejected(now, "", valid_text(reason), body.decode("latin-1"), is_message=False)
        if isinstance(release, Released):
            try:
                stored = RELEASES.encode([release]).decode()
            except TypeError as error:
                log.error("A release that is set aside cannot be kept for another try: %s", error)
            else:
                rejected = rejected._replace(
                    output=output, release=stored, terms=orjson.dumps(terms).decode()
                )
        self._add(rejected, "a release")

    def _add(self, rejected: Rejected, what: str) -> None:
        self.log.append([rejected])
        self._totals.rejected += 1
        self._since_start += 1
        # Only the 1st, 2nd, 4th, 8th and so on, so that a broken device cannot flood the log.
        if self._since_start.bit_count() == 1:
            log.warning("set aside %s (%d so far): %s", what, self._since_start, rejected.reason)
