"""The Score stage: instant checks on each reading, and a model of each stream's windows."""

from sensegate_edge.pipeline.score.scorer import Scorer
from sensegate_edge.pipeline.score.settings import ScoreSettings

__all__ = ["ScoreSettings", "Scorer"]
