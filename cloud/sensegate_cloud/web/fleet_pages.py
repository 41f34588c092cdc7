"""The dashboard's pages about nodes (gateways): Fleet, Policies, and each node's own."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import Connection

from sensegate_cloud.store import rollout_progress
from sensegate_cloud.web import alert_pages, series_pages
from sensegate_cloud.web.node_health import STATES, read_fleet
from sensegate_cloud.web.page_types import Csv, Html, PageRequest
from sensegate_cloud.web.policy_words import describe_policy
from sensegate_common.web.formatting import format_rfc3339
from sensegate_common.web.search import Query, fold, natural_key
from sensegate_common.web.tables import paginate, wants_csv
from sensegate_proto.rollout_subjects import POLICY

Node = dict[str, Any]

_ROWS_IN_A_SECTION = 6  # of alerts or series, on a node's page
_FLEET_COLUMNS = (
    *("name", "labels", "state", "problem", "last_seen", "version", "machine", "policy"),
    *("alerts", "readings_stored"),
)
_POLICY_COLUMNS = ("name", "own_policy", "asked_policy", "policy", "pending")
# Why a node does not have the policy that the cloud asks for.
_PENDING = {
    rollout_progress.AWAY: "not applied: it is offline",
    rollout_progress.WAITING: "not applied yet",
    rollout_progress.FAILED: "not applied: it failed",
}


def fleet_page(connection: Connection, request: PageRequest) -> Html | Csv:
    """Every node that is not retired, or those in one state, with the worst first."""

    def shown(node: Node) -> Iterable[str | None]:
        return (
            node[key] for key in ("state", "problem", "version", "machine", "policy", "pending")
        )

    fleet, state = _read_with_pending(connection, request), request.query.get("state")
    chosen = [one for one in fleet if (one["state"] == state if state else not one["retired"])]
    found = _search(chosen, request, shown)
    found.sort(key=lambda node: (STATES.index(node["state"]), -node["alerts"]))
    if wants_csv(request.query):
        return _as_csv("fleet", _FLEET_COLUMNS, found)
    values = {
        "nodes": paginate(found, request.query),
        "states": Counter(node["state"] for node in fleet),
        "alerts": sum(node["alerts"] for node in fleet),
        "readings": sum(node["readings_stored"] for node in fleet),
    }
    return Html("fleet", values)


def node_page(connection: Connection, request: PageRequest) -> Html:
    """One node, with the first of its open alerts and of its series."""
    name = request.query.get("name", "")
    (node,) = _read_with_pending(connection, request, name)
    its_own = request._replace(query={"node": name})
    values = {
        "node": node,
        "alerts": alert_pages.find_alerts(connection, its_own, _ROWS_IN_A_SECTION),
        "cards": series_pages.find_cards(connection, its_own, _ROWS_IN_A_SECTION),
    }
    return Html("node", values)


def policies_page(connection: Connection, request: PageRequest) -> Html | Csv:
    """The policies of each active node. Those that lack the cloud's come first."""

    def shown(node: Node) -> Iterable[str | None]:
        return *(node[key] for key in _POLICY_COLUMNS), describe_policy(node["policy"])

    active = [node for node in _read_with_pending(connection, request) if not node["revoked"]]
    policy = request.query.get("policy")
    found = _search([one for one in active if policy in (None, one["policy"])], request, shown)
    found.sort(key=lambda node: not node["pending"])
    if wants_csv(request.query):
        return _as_csv("policies", _POLICY_COLUMNS, found)
    values = {
        "nodes": paginate(found, request.query),
        "common": Counter(node["policy"] for node in active if node["policy"]).most_common(4),
        "pending": sum(bool(node["pending"]) for node in active),
    }
    return Html("policies", values)


def _read_with_pending(connection: Connection, request: PageRequest, *names: str) -> list[Node]:
    """The nodes in order of name. `pending` says why one lacks the cloud's policy, or is None."""
    fleet = read_fleet(connection, request.connected, *names)
    progress = rollout_progress.of_subject(connection, POLICY, request.connected, *names)
    for node in fleet:
        name = node["name"]
        node["pending"] = _PENDING.get(progress[name].state) if name in progress else None
    return sorted(fleet, key=lambda node: natural_key(node["name"]))


def _search(
    fleet: list[Node], request: PageRequest, shown: Callable[[Node], Iterable[str | None]]
) -> list[Node]:
    """The nodes that match the search. A word with = must be the whole of one of their labels."""
    words = fold(request.query.get("q", "")).split()
    if labels := {word for word in words if "=" in word}:
        fleet = [node for node in fleet if labels <= set(map(fold, node["labels"]))]
    query = Query(" ".join(word for word in words if word not in labels))
    return query.filter(fleet, lambda node: (node["name"], *node["labels"], *shown(node)))


def _as_csv(name: str, columns: tuple[str, ...], fleet: list[Node]) -> Csv:
    for node in fleet:
        node["labels"] = " ".join(node["labels"])
        node["last_seen"] = format_rfc3339(time.time() if node["connected"] else node["last_seen"])
    return Csv(name, columns, [[node[key] for key in columns] for node in fleet])
