"""The agent's configuration file."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from sensegate_edge.inputs import INPUTS, InputSettings
from sensegate_edge.outputs import OUTPUTS, OutputSettings
from sensegate_edge.pipeline.interpret.rules import AttributeRule, FieldRule, build_vocabulary
from sensegate_edge.pipeline.places import PlaceRule
from sensegate_edge.pipeline.score import ScoreSettings
from sensegate_edge.settings import read_settings
from sensegate_edge.store.trimming import JournalSettings
from sensegate_edge.tasks import TASKS, TaskSettings
from sensegate_edge.web import WebSettings
from sensegate_models.attributes.vocabulary import Vocabulary
from sensegate_models.errors import UserError
from sensegate_models.files import read_toml


@dataclass(frozen=True)
class Config:
    state_dir: Path = Path("state")
    timezone: str = "UTC"
    runtime: str = "auto"
    input: tuple[InputSettings, ...] = ()
    place: tuple[PlaceRule, ...] = ()
    field: tuple[FieldRule, ...] = ()
    attribute: tuple[AttributeRule, ...] = ()
    output: tuple[OutputSettings, ...] = ()
    task: tuple[TaskSettings, ...] = ()
    trust: ScoreSettings = dataclasses.field(default_factory=ScoreSettings)
    journal: JournalSettings = dataclasses.field(default_factory=JournalSettings)
    web: WebSettings | None = None

    def __post_init__(self) -> None:
        _ = self.zone, self.vocabulary
        for name, count in Counter(output.name for output in self.output).items():
            if name and count > 1:
                raise ValueError(f"two outputs are named {name!r}. Give each its own name.")
        if sum(output.kind == "cloud" for output in self.output) > 1:
            raise ValueError("a gateway has one cloud. Remove all but one cloud output.")
        for name, count in Counter(task.name for task in self.task).items():
            if count > 1:
                raise ValueError(f"the task {name!r} is listed twice. Remove one.")
        for task in self.task:
            object.__setattr__(task, "places", self.place)
        for output in self.output:
            output.check(self.vocabulary)
            for source in self.input:
                if output.feeds(source):
                    raise ValueError(
                        f"the output to {output.destination} would feed its readings back into "
                        "an input. Change the output's topic, or narrow the input's topics."
                    )

    @property
    def zone(self) -> tzinfo:
        try:
            return ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(
                f'timezone {self.timezone!r} is unknown. Use a name such as "Europe/Berlin".'
            ) from None

    @property
    def vocabulary(self) -> Vocabulary:
        return build_vocabulary(self.attribute, self.field)


def load_config(path: Path) -> Config:
    table = read_toml(path)
    try:
        return read_settings(
            {"state_dir": str(Config.state_dir), **table},
            Config,
            path.absolute().parent,
            {InputSettings: INPUTS, OutputSettings: OUTPUTS, TaskSettings: TASKS},
        )
    except ValueError as error:
        faults = str(error).splitlines()
        raise UserError("\n".join(f"{path}: {fault}" for fault in faults)) from None
