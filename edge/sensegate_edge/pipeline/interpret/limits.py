"""Limits that bound the time and memory that one message can cost.

Interpreting a new structure takes tens of microseconds for each field, and about a hundred for
each field that is classified. Every later message waits meanwhile.
"""

from sensegate_edge.core.readings import BadMessageError

MAX_FIELDS = 100_000
MAX_OBJECTS = 200_000  # objects, lists and elements that hold fields
MAX_TOPIC_LENGTH = 1024  # every sample holds the topic
MAX_PATH_BYTES = 32 * 1024 * 1024  # paths repeat their parents' names, and can outweigh a message
# New fields past either of these are `other` in that message, and are decided in the next ones.
MAX_NEW_FIELDS = 15_000
MAX_CLASSIFIED = 5_000  # new fields that differ from each other in name or value


def over_limit(limit: int, what: str) -> BadMessageError:
    """The error that sets a message aside."""
    return BadMessageError(f"more than the limit of {limit:,} {what}; send it in several parts")
