"""The result of one of the checks of `sensegate-edge check`."""

from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    """The result of one check, in a sentence for the user. A fault makes `check` fail."""

    level: Literal["ok", "warning", "fault"]
    text: str
