"""Waiting out a peer that is away, and saying so once."""

import asyncio
import logging
import random

log = logging.getLogger(__name__)

FIRST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 15.0


class Retry:
    def __init__(self, subject: str) -> None:
        self.subject = subject
        self._wait = FIRST_WAIT_SECONDS
        self.trouble: str | None = None

    async def after(self, error: BaseException) -> None:
        trouble = str(error) or type(error).__name__
        if trouble != self.trouble:
            log.warning("%s: %s. Trying again.", self.subject, trouble.rstrip("."))
        self.trouble = trouble
        # Jitter keeps a fleet from coming back all at once.
        await asyncio.sleep(self._wait * random.uniform(0.5, 1))
        self._wait = min(self._wait * 2, LONGEST_WAIT_SECONDS)

    def succeeded(self) -> None:
        if self.trouble is not None:
            log.info("%s: working again.", self.subject)
            self.trouble, self._wait = None, FIRST_WAIT_SECONDS
