"""The one stage between the pipeline and every output. See docs/privacy.md."""

from sensegate_edge.pipeline.release.settings import PrivacySettings
from sensegate_edge.pipeline.release.stage import ReleaseStage

__all__ = ["PrivacySettings", "ReleaseStage"]
