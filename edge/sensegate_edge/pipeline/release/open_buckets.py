"""The state of an output's open time buckets, and the counts of the readings in them."""

from dataclasses import dataclass, field
from math import inf

from sensegate_edge.core.alerts import Incident
from sensegate_edge.core.readings import Layout, Place, Sample
from sensegate_edge.pipeline.release.aggregates import Aggregate, Stream
from sensegate_edge.pipeline.release.redactor import Redactor
from sensegate_models.privacy.buckets import Span, Spans


@dataclass(slots=True)
class StageState:
    """What all of an output's aggregators share. The counts are of readings."""

    due: float = inf  # when the next bucket closes
    alerts_due: float = inf  # when the next bucket that holds alerts does
    late: int = 0
    withheld: int = 0
    overflowed: int = 0  # those of `withheld` that found `MAX_OPEN_STREAMS` reached
    pending: int = 0  # in open buckets
    diverted: int = 0  # put into buckets by an output that otherwise sends at once
    open_streams: int = 0
    released_earlier: Spans = field(default_factory=Spans)  # under other settings
    # The time between a backup and the end of the gateway that made it. That gateway may have
    # released the buckets that ended in this time, so the restored one never does.
    rewound: Spans = field(default_factory=Spans)

    def ended_in_rewind(self, span: Span) -> bool:
        """Whether the gateway that was replaced may have released this bucket."""
        return self.rewound.overlaps((span[1] - 1, span[1]))


@dataclass(slots=True)
class Bucket:
    """One stretch of time that is not yet released."""

    redactor: Redactor  # of the strictest settings that have held since it opened
    aggregates: dict[Stream, Aggregate] = field(default_factory=dict)
    alerts: list[Incident] = field(default_factory=list)
    postponed_to: float = 0.0  # it waits for final verdicts, or for other meters after an outage
    # A cache: for a device, place and layout, the aggregate that each value's index goes to.
    routes: dict[tuple[str, Place, Layout], list[tuple[int, Aggregate]]] = field(
        default_factory=dict
    )


def is_within(sample: Sample, span: Span) -> bool:
    """Whether the true time of a sample whose `time` is in a span must be in that span too."""
    earliest = sample.earliest or 0.0
    return not sample.time_unknown or (earliest > 0 and span[0] <= earliest <= sample.time)
