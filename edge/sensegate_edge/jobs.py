"""Running coroutines side by side."""

import asyncio
from collections.abc import Awaitable


async def until_one_ends(*jobs: Awaitable[object]) -> None:
    """Stop the rest as soon as one job ends, and raise its error if it had one.

    Unlike Python 3.11's TaskGroup, this never lets a job's error swallow a cancellation.
    """
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
