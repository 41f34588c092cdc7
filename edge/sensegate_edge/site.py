"""What one running agent shares with its inputs, outputs and tasks."""

from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path

from sensegate_edge.clock import Clock
from sensegate_edge.store.journal import Journal
from sensegate_edge.tasks import Task
from sensegate_models.attributes.vocabulary import Vocabulary
from sensegate_models.runtimes import Runtime


@dataclass(frozen=True)
class Site:
    state_dir: Path
    zone: tzinfo
    vocabulary: Vocabulary
    clock: Clock
    journal: Journal
    runtime: Runtime
    tasks: dict[str, Task] = field(default_factory=dict)
