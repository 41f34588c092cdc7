"""A gateway's membership of its cohort: the fixed group with which it masks what it sends.

The cloud proposes cohorts, and the gateway decides. The sums of two cohorts that overlap could be
subtracted, so a gateway accepts only the changes of `cohort_changes`.
"""

import hashlib
import math
import secrets
from collections.abc import Collection

from sensegate_edge.tasks.state import TaskState
from sensegate_models.federation.cohort_changes import refusal
from sensegate_models.federation.cohort_sums import (
    MAX_COHORT,
    MIN_COHORT,
    MIN_IDLE_SECONDS,
    Summand,
)
from sensegate_models.federation.masking import KeyPair, PairwiseMasks
from sensegate_proto.v1 import training_pb2 as wire

_NONCE_BYTES = 16
_SAVE_EVERY_SECONDS = 3600  # the time of the cohort's last use
_MAX_NAME_LENGTH = 100


class Membership:
    """Agrees masks with the cohort's other members, and applies them."""

    def __init__(self, state: TaskState) -> None:
        self._state = state
        self._keys = KeyPair(state.secret, f"cohort key {state.name}")
        self._stored = state.load_cohort()
        self._nonce = b""
        self._masks: PairwiseMasks | None = None

    @property
    def size(self) -> int:
        """How many members the cohort has, or 0 if no masks are agreed."""
        return self._masks.members if self._masks else 0

    @property
    def secret(self) -> bytes:
        """The gateway's own secret for rounding and sampling, which differs in each cohort."""
        keys = b"".join(sorted(_keys_of(self._stored.cohort)))
        return hashlib.blake2b(b"sampling " + keys, key=self._state.secret).digest()

    async def introduce(self, has_table: bool) -> wire.Introduction:
        """Forget the masks, and give what the cloud needs to propose a cohort."""
        self._nonce, self._masks = secrets.token_bytes(_NONCE_BYTES), None
        if self._stored.last_used > self._state.now():  # the clock was wrong, then or now
            await self._note_use()
        return wire.Introduction(
            updates=wire.Introduction.MASKED,
            member=wire.Cohort.Member(public_key=self._keys.public, nonce=self._nonce),
            cohort=self._stored.cohort,
            bound_seconds=self._bound_seconds(),
            has_table=has_table,
        )

    async def join(self, cohort: wire.Cohort, offered: Collection[bytes]) -> wire.TrainingReply:
        """Agree masks, and seal the items `offered`. Raises ValueError to refuse the cohort."""
        nonces = {member.public_key: member.nonce for member in cohort.members}
        if not MIN_COHORT <= len(nonces) == len(cohort.members) <= MAX_COHORT:
            raise ValueError(f"a cohort must have {MIN_COHORT} to {MAX_COHORT} different gateways")
        if not self._nonce or nonces.get(self._keys.public) != self._nonce:
            return wire.TrainingReply(lacks_model=True)  # it has restarted since `introduce`
        if why := refusal(_keys_of(self._stored.cohort), set(nonces), self._bound_seconds() > 0):
            raise ValueError(why)
        masks, self._nonce = PairwiseMasks(self._keys, nonces), b""  # a nonce serves once
        members = [
            wire.Cohort.Member(name=one.name[:_MAX_NAME_LENGTH], public_key=one.public_key)
            for one in cohort.members
        ]
        self._stored = wire.StoredCohort(cohort=wire.Cohort(members=members))
        self._state.set_status(f"trains in a cohort of {', '.join(one.name for one in members)}")
        await self._note_use()  # before anything is sent, so that a crash cannot undo it
        self._masks = masks
        return wire.TrainingReply(**masks.seal(offered)._asdict())

    async def masked(self, summand: Summand, request: wire.TrainingRequest) -> wire.TrainingReply:
        """The reply that carries these numbers. Raises ValueError if their mask has been used."""
        assert self._masks
        if self._state.now() - self._stored.last_used > _SAVE_EVERY_SECONDS:
            await self._note_use()
        mask, model = request.mask, request.train.start.digest or request.evaluate.digest
        context = f"{mask.run} {mask.round} {model} {request.WhichOneof('step')}".encode()
        return wire.TrainingReply(masked=self._masks.mask(summand, mask.sequence, context))

    def _bound_seconds(self) -> int:
        # After a restore there is a time of last use, even if the backup had no cohort yet.
        if not (self._stored.cohort.members or self._stored.last_used):
            return 0
        return max(math.ceil(self._stored.last_used + MIN_IDLE_SECONDS - self._state.now()), 0)

    async def _note_use(self) -> None:
        self._stored.last_used = self._state.now()
        await self._state.save_cohort(self._stored)


def _keys_of(cohort: wire.Cohort) -> set[bytes]:
    return {member.public_key for member in cohort.members}
