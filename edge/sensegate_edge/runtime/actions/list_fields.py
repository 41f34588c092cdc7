"""The `fields` action: lists the meaning that each field was given, and how to correct it."""

from typing import Any

from sensegate_edge.pipeline.interpret.explanations import describe, doubt, is_in_doubt, with_rules
from sensegate_edge.runtime.agent import Agent

_MAX_IN_STATUS = 10


def list_fields(agent: Agent) -> list[dict[str, Any]]:
    """A row for each field of each device, the doubtful ones first."""
    interpreter = agent.pipeline.interpreter
    meanings = with_rules(interpreter.seen(), interpreter.rules)
    meanings.sort(key=lambda meaning: (-doubt(meaning), meaning.device, meaning.path))
    return [describe(meaning, agent.context.vocabulary) for meaning in meanings]


def doubtful_fields(agent: Agent) -> dict[str, Any]:
    """How many fields have a unit that is in doubt, and rows for the first few."""
    interpreter = agent.pipeline.interpreter
    doubted = with_rules(filter(is_in_doubt, interpreter.seen()), interpreter.rules)
    doubted = sorted(filter(is_in_doubt, doubted), key=lambda one: (one.device, one.path))
    first = [describe(meaning, agent.context.vocabulary) for meaning in doubted[:_MAX_IN_STATUS]]
    return {"count": len(doubted), "first": first}
