"""What one running agent shares with its inputs, outputs and tasks."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import tzinfo
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

from sensegate_edge.clock import Clock
from sensegate_edge.store.journal import Journal
from sensegate_edge.tasks import Task
from sensegate_models.attributes.vocabulary import Vocabulary
from sensegate_models.runtimes import Runtime

if TYPE_CHECKING:
    from sensegate_edge.pipeline.outlet import Outlet


@dataclass(frozen=True)
class Site:
    state_dir: Path
    zone: tzinfo
    vocabulary: Vocabulary
    clock: Clock
    journal: Journal
    runtime: Runtime
    tasks: dict[str, Task] = field(default_factory=dict)
    outlets: "dict[str, Outlet]" = field(default_factory=dict)  # filled before outputs open
    # By kind, what applies a change that the cloud sends. Each may raise ValueError.
    followers: dict[str, Callable[[str], None]] = field(default_factory=dict)
    _names_given: Counter[str] = field(default_factory=Counter)

    def unique_name(self, purpose: str) -> str:
        """The same at each start, unlike any other gateway's, and short enough for any broker."""
        self._names_given[purpose] += 1
        seed = f"{purpose} {self._names_given[purpose]}".encode()
        return "sensegate" + blake2b(seed, key=self.journal.secret, digest_size=7).hexdigest()
