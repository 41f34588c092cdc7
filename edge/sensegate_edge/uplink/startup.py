"""Builds a running agent's gRPC link to its cloud, and connects it to the pipeline."""

from collections.abc import Callable

from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.delivery.runner import OutputRunner
from sensegate_edge.pipeline.pipeline import Pipeline
from sensegate_edge.uplink.directives import DirectiveHandler
from sensegate_edge.uplink.identity import load_identity
from sensegate_edge.uplink.link import CloudLink
from sensegate_edge.uplink.resend import Resender
from sensegate_edge.uplink.sent_ranges import SentRanges


def open_link(
    context: AgentContext,
    runner: OutputRunner,
    pipeline: Pipeline,
    request_flush: Callable[[], None],
) -> CloudLink:
    """Start connecting to the cloud. `runner` is that of the cloud output."""
    journal = context.journal
    directives = DirectiveHandler(
        runner, pipeline.mappings, pipeline.alerts, journal, request_flush
    )
    sent = SentRanges(journal, runner, load_identity(context.state_dir).authority)
    resender = Resender(journal, runner, sent, pipeline.alerts.open_handles)
    return CloudLink(context.state_dir, directives, resender, pipeline.tasks)
