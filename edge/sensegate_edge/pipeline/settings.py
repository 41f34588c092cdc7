"""The tables of the config that the pipeline reads: places, alerts, fields, attributes, trust."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sensegate_edge.pipeline.alert_rules import AlertRule
from sensegate_edge.pipeline.interpret.overrides import AttributeRule, FieldRule
from sensegate_edge.pipeline.interpret.sources.profile_files import Profile, load_profiles
from sensegate_edge.pipeline.places import PlaceRule
from sensegate_edge.pipeline.score import ScoreSettings


@dataclass(frozen=True, kw_only=True)
class PipelineSettings:
    """The base class of the agent's `Config`, so that the pipeline need not import that."""

    place: tuple[PlaceRule, ...] = ()
    """Where devices are, and which places have a stricter policy."""
    alert: tuple[AlertRule, ...] = ()
    """Rules that raise alerts on values. Those named leak, smoke and low_battery are built in."""
    field: tuple[FieldRule, ...] = ()
    """Corrections of what a field means. The first rule that matches applies."""
    attribute: tuple[AttributeRule, ...] = ()
    """Attributes beyond the built-in ones."""
    profiles: tuple[Path, ...] = ()
    """Files that say what an ecosystem's topics and fields are. One that is named like a built-in
    profile extends it.
    """
    trust: ScoreSettings = dataclasses.field(default_factory=ScoreSettings)
    """How readings are scored."""

    @cached_property
    def loaded_profiles(self) -> tuple[Profile, ...]:
        """The user's profiles and the built-in ones. Raises ValueError if one is wrong."""
        return load_profiles(self.profiles, self.attribute)

    @property
    def accepts_cloud_mappings(self) -> bool:
        """Whether the cloud may add field rules to those of the config."""
        return False
