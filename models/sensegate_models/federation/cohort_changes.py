"""The changes of cohort that never let sums be subtracted to single out one gateway.

A *newcomer* has never been in a cohort. No earlier sum holds it, so whatever sums are combined, two
newcomers always appear together. One newcomer is enough only in the place of one lost member: the
cloud then gets the difference of those two, and neither alone. A cohort therefore never just
shrinks, and never grows by one.
"""

from collections.abc import Set


def newcomers_needed(lost: int) -> int:
    """How many newcomers a cohort must take when it changes, and has lost so many members."""
    return 1 if lost == 1 else 2


def refusal(own: Set[bytes], proposed: Set[bytes], is_bound: bool) -> str | None:
    """Why a gateway refuses to go from its own cohort, if it has one, to another.

    Args:
        is_bound: Its cohort has not been idle for long enough to give a member up as lost.
    """
    if own == proposed:
        return None
    if own and len(proposed - own) < newcomers_needed(len(own - proposed)):
        return "it refuses a change of cohort that would single out one gateway's sums"
    if is_bound and not (own and own < proposed):
        return "it refuses another cohort until its own has been idle for a week"
    return None
