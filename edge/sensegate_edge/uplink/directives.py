"""Applies the cloud's directives (a tighter policy, field mappings), and builds status reports."""

import logging
from collections.abc import Callable

from sensegate_common.alerts.kinds import GATEWAY_FAULTS, KINDS
from sensegate_edge.pipeline.alerts.registry import AlertRegistry
from sensegate_edge.pipeline.delivery.runner import OutputRunner
from sensegate_edge.pipeline.mappings import CloudMappings
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.names import TRAINING_SNAPSHOT
from sensegate_proto.rollout_subjects import MAPPINGS, MAX_PROBLEM_CHARS, POLICY, digest_of
from sensegate_proto.v1.gateway_pb2 import Directive, Hello, Outcome, Report

log = logging.getLogger(__name__)

_REVISION_SNAPSHOT = "cloud revision"
# The detailed reason stays on the gateway, because it can reveal the number of rooms.
_RELEASES_NOTHING = "its policy releases nothing; `sensegate-edge check` there says why"


class DirectiveHandler:
    """Connects the cloud link to the parts of the pipeline that the cloud may configure.

    Args:
        runner: The runner of the cloud output, whose policy the cloud may tighten.
        request_flush: Asks for an early commit of the journal.
    """

    def __init__(
        self,
        runner: OutputRunner,
        mappings: CloudMappings,
        alerts: AlertRegistry,
        journal: Journal,
        request_flush: Callable[[], None],
    ) -> None:
        self._runner, self._mappings, self._alerts = runner, mappings, alerts
        self._journal, self._request_flush = journal, request_flush
        self._outcomes: list[Outcome] = []
        saved = journal.load(_REVISION_SNAPSHOT)
        self._revision = saved.data.decode() if saved else ""

    @property
    def privacy(self) -> str:
        """The policy in force for the cloud."""
        return self._runner.privacy

    def hello(self) -> Hello:
        """The status, with what a restored cloud needs in order to keep the tightening."""
        tightened = self._runner.tightened or ""
        return Hello(report=self.report(), directed_policy=tightened, revision=self._revision)

    def report(self) -> Report:
        """The gateway's status: its policy, its problems, and how directives fared."""
        runner = self._runner
        faults = (one for one in self._alerts.open_alerts() if one.kind in GATEWAY_FAULTS)
        problems = sorted(
            {KINDS[one.kind].what for one in faults if not runner.is_cloud_outage(one)}
        )
        if runner.blocked_reason or runner.counts.blocked_by_policy:
            problems.append(_RELEASES_NOTHING)
        return Report(
            policy=self.privacy,
            own_policy=self._runner.settings.privacy,
            problem="; ".join(problems),
            outcomes=self._outcomes,
            training=self._journal.load_json(TRAINING_SNAPSHOT),
        )

    def apply(self, directive: Directive) -> None:
        """Apply a directive. An invalid or forbidden part is skipped, and the report says why."""
        policy = _try(POLICY, directive.policy, lambda value: self._runner.tighten(value or None))
        self._outcomes = [policy, _try(MAPPINGS, directive.mappings, self._mappings.follow)]
        if not policy.problem and directive.revision != self._revision:
            self._revision = directive.revision
            self._journal.save(_REVISION_SNAPSHOT, directive.revision.encode())
            self._request_flush()


def _try(subject: str, value: str, apply: Callable[[str], None]) -> Outcome:
    outcome = Outcome(subject=subject, digest=digest_of(value))
    try:
        apply(value)
    except ValueError as error:
        log.warning("Not applying the cloud's %s: %s", subject, error)
        outcome.problem = str(error)[:MAX_PROBLEM_CHARS]
    return outcome
