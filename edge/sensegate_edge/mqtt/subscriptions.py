"""Brings a broker's persistent session in line with an input's topic filters.

A broker that restarts from an older save has the session, but not its latest changes. So every
connection subscribes to all filters again, and unsubscribes from all that the input ever had.
"""

import asyncio
from collections.abc import Sequence

import orjson

from sensegate_common.mqtt.client import Client
from sensegate_edge.core.topics import subscription_matches, unshared
from sensegate_edge.store.journal import Journal

_SNAPSHOTS = "subscriptions/"  # and the client id: a JSON list of filters, the newest last
_HAS_DESCRIPTIONS = "has descriptions/"  # and the client id: present once they have been asked for
_MAX_FORMER_FILTERS = 200


def recorded_filters(journal: Journal) -> set[str]:
    """Every filter for which some input's session may be receiving or queueing messages."""
    saved = filter(None, map(journal.load, journal.snapshot_names(_SNAPSHOTS)))
    return {one for snapshot in saved for one in orjson.loads(snapshot.data)}


class Subscriptions:
    """The present and former topic filters of one session."""

    def __init__(self, journal: Journal, client_id: str, filters: Sequence[str]) -> None:
        self._journal, self._name = journal, _SNAPSHOTS + client_id
        self._filters = list(dict.fromkeys(filters))
        self._marker = _HAS_DESCRIPTIONS + client_id
        saved, marker = journal.load(self._name), journal.load(self._marker)
        # An earlier version took the retained descriptions as readings, and learned nothing.
        self.lacked_descriptions = saved is not None and not (marker and marker.data)
        self.has_subscribed = saved is not None  # if so, the broker should have a session
        recorded = orjson.loads(saved.data) if saved else []
        self._former = [one for one in recorded if one not in self._filters][-_MAX_FORMER_FILTERS:]
        # With another prefix, such as $exclusive/, only the broker knows what a filter matches.
        self._matches_all = any(unshared(one).startswith("$") for one in self._filters)

    def is_wanted(self, topic: str) -> bool:
        """Whether the config asks for this topic."""
        return self._matches_all or any(subscription_matches(one, topic) for one in self._filters)

    def was_wanted(self, topic: str) -> bool:
        """Whether an earlier config asked for this topic."""
        return any(subscription_matches(one, topic) for one in self._former)

    async def renew(self, client: Client, subscription_id: int | None) -> dict[str, int | None]:
        """Returns the QoS that the broker grants each filter, or None where it refuses one."""
        self._journal.save(self._name, orjson.dumps(self._former + self._filters))
        self.has_subscribed = True
        # Both go at once, the new first, so that no message falls between them or matches both.
        granted, _ = await asyncio.gather(
            client.subscribe(
                self._filters, subscription_id, wants_retained=self.lacked_descriptions
            ),
            client.unsubscribe(self._former if client.session_present else ()),
        )
        self._journal.save(self._marker, b"1")
        return dict(zip(self._filters, granted, strict=True))
