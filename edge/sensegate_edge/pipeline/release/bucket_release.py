"""Decides what a time bucket sends to an output when it closes, or why it sends nothing.

A bucket holds the running sums of one period, such as an hour. What leaves the gateway are its
releases: aggregates that the output's privacy policy allows, within the privacy budget if it has
noise added.
"""

import logging

from sensegate_edge.core.readings import Released
from sensegate_edge.pipeline.release.noise import PrivacyBudget
from sensegate_edge.pipeline.release.open_buckets import Bucket
from sensegate_edge.pipeline.release.summary import summarise, why_nothing
from sensegate_models.privacy.buckets import Span

log = logging.getLogger(__name__)


def release_bucket(
    bucket: Bucket, span: Span, budget: PrivacyBudget, has_output_policy: bool
) -> tuple[list[Released], str | None]:
    """The bucket's releases, and the reason if it has none. An error withholds only this bucket.

    Args:
        span: The bucket's start and end.
        budget: The output's differential privacy budget, which a release with noise is charged to.
        has_output_policy: False if the bucket is for places with a stricter policy of their own.
    """
    redactor, noise, aggregates = bucket.redactor, bucket.redactor.settings.noise, bucket.aggregates
    reason = budget.refusal(noise, span[0]) if noise else None
    releases: list[Released] = []
    try:
        # With noise, a room in the buckets of two policies would spend the privacy budget twice.
        if not reason and (has_output_policy or not noise):
            releases = summarise(redactor, span[0], aggregates, budget)
        if not releases and any(one.result() is not None for one in aggregates.values()):
            reason = reason or why_nothing(redactor, aggregates)
    except Exception as error:
        log.exception("A bucket cannot be released, and is withheld.")
        reason = f"Its last bucket met a fault in SenseGate: {type(error).__name__}."
    if releases and noise:
        budget.spend(noise, span[0])
    return releases, reason
