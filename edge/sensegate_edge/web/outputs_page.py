"""The Outputs page: what has become of the readings, and what each policy withholds."""

from aiohttp import web
from yarl import URL

from sensegate_edge.runtime.actions.status import current_warnings
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.store.output_counts import OUTCOMES
from sensegate_edge.web.rendering import render
from sensegate_edge.web.small_groups import small_groups
from sensegate_edge.web.streams import list_streams


async def outputs_page(agent: Agent, url: URL) -> web.Response:
    """Each output's counts, and the places that its policy withholds for having too few rooms."""
    streams, outputs = await list_streams(agent), []
    for runner in agent.pipeline.runners:
        runner.update_counts()
        terms, carries_readings = runner.stage.terms.settings, runner.settings.carries_readings
        has_groups = carries_readings and terms.policy.groups_rooms
        output = {
            "name": runner.name,
            "destination": runner.settings.destination,
            "privacy": runner.privacy,
            "tightened": runner.tightened,
            "is_failing": any(delivery.retry.trouble for delivery in runner.deliveries),
            "counts": runner.counts.as_dict() if carries_readings else None,
            "is_blocked": runner.counts.blocked_by_policy,
            "blocked_reason": runner.blocked_reason,
            "k": terms.k,
        }
        small = await small_groups(runner.stage, streams) if has_groups else []
        outputs.append(output | {"small_groups": small})
    warnings = current_warnings(agent)
    return render(agent, url, "outputs", outputs=outputs, outcomes=OUTCOMES, warnings=warnings)
