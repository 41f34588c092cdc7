"""Reads and validates the agent's configuration file."""

import dataclasses
import re
from collections import Counter
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from sensegate_common.errors import UserError
from sensegate_common.files import read_toml
from sensegate_edge.config.places_file import read_places
from sensegate_edge.config.web import WebSettings
from sensegate_edge.core.topics import check_filter
from sensegate_edge.core.validation import read_settings
from sensegate_edge.inputs import INPUTS, InputSettings
from sensegate_edge.outputs import OUTPUTS, OutputSettings
from sensegate_edge.pipeline.alert_rules import closest_attribute, rules_in_effect
from sensegate_edge.pipeline.interpret.overrides import build_vocabulary
from sensegate_edge.pipeline.places import binding_limits
from sensegate_edge.pipeline.settings import PipelineSettings
from sensegate_edge.store.trimming import JournalSettings
from sensegate_edge.tasks import TASKS, TaskSettings
from sensegate_models.attributes.vocabulary import Vocabulary

# For each base class, the settings classes that a table's `type` chooses from.
PLUGINS = {InputSettings: INPUTS, OutputSettings: OUTPUTS, TaskSettings: TASKS}


@dataclass(frozen=True, kw_only=True)
class Config(PipelineSettings):
    """The whole configuration. Each field is a top-level key or table of the TOML file."""

    state_dir: Path = Path("state")
    """The folder for the journal and the gateway's key. One agent uses it at a time."""
    timezone: str = "UTC"
    """The zone of times that name none, and of the borders of buckets, such as `"Europe/Berlin"`.
    """
    places_file: Path | None = None
    """A CSV list of devices and their places. Its rows come before the `[[place]]` tables."""
    runtime: str = "auto"
    """What runs the models: `numpy`, `onnx` or `tflite`. `auto` is `numpy`, which takes the least
    memory.
    """
    input: tuple[InputSettings, ...] = ()
    """Where messages come from."""
    output: tuple[OutputSettings, ...] = ()
    """Where released readings and alerts go."""
    task: tuple[TaskSettings, ...] = ()
    """The federated training tasks that this gateway joins."""
    journal: JournalSettings = dataclasses.field(default_factory=JournalSettings)
    """The caps of the journal, in which readings wait for their outputs."""
    web: WebSettings | None = None
    """The gateway's own pages and metrics. Without this table, none are served."""

    def __post_init__(self) -> None:
        _ = self.zone
        rules = {rule.name for rule in rules_in_effect(self.alert, self.vocabulary)}
        rules |= {rule.name for rule in self.alert}
        for number, output in enumerate(self.output):
            for name in set(output.alerts) - rules:
                raise ValueError(
                    f"output[{number}]: alerts has {name!r}, which is no [[alert]] rule. "
                    f"Use one of: {', '.join(sorted(rules))}."
                )
            for name in set(output.attributes or ()).difference(self.vocabulary):
                close = closest_attribute(name, list(self.vocabulary))
                raise ValueError(
                    f'output[{number}]: attributes has "{name}", which is no attribute. '
                    f'Try "{close}".'
                )
        if self.profiles:
            self.loaded_profiles  # noqa: B018  it raises ValueError for a wrong file
        for repeated, count in Counter(output.name for output in self.output).items():
            if repeated and count > 1:
                raise ValueError(f"two outputs are named {repeated!r}. Give each its own name.")
        if sum(output.kind == "cloud" for output in self.output) > 1:
            raise ValueError("a gateway has one cloud. Remove all but one cloud output.")
        for name, count in Counter(task.name for task in self.task).items():
            if count > 1:
                raise ValueError(f"the task {name!r} is listed twice. Remove one.")
        for number, source in enumerate(self.input):
            try:
                for topic_filter in source.exclude:
                    check_filter(topic_filter)
            except ValueError as error:
                raise ValueError(f"input[{number}]: exclude: {error}.") from None
        sessions = Counter(getattr(one, "session", None) for one in (*self.input, *self.output))
        for session, count in sessions.items():
            if session and count > 1:
                raise ValueError(
                    f"two connections use {session}, and the broker allows only one. "
                    "Give each its own client_id."
                )
        topics = Counter(getattr(one, "default_topic", None) for one in self.input)
        for topic, count in topics.items():
            if topic and count > 1:
                raise ValueError(
                    f"two inputs would have the topic {topic!r}, and their readings would mix. "
                    "Give each its own topic."
                )
        for output in self.output:
            output.check(self.vocabulary)
            for source in self.input:
                if output.feeds(source):
                    raise ValueError(
                        f"the output to {output.destination} would feed its readings back into "
                        "an input. Change the output's topic, or narrow the input's topics."
                    )

    @property
    def has_cloud(self) -> bool:
        """Whether one of the outputs is the cloud."""
        return any(output.kind == "cloud" for output in self.output)

    @property
    def accepts_cloud_mappings(self) -> bool:
        """Whether the cloud may add field rules.

        The cloud output's `accept_mappings` decides. Without that key, the cloud may only if no
        output or place hides anything.
        """
        if not self.has_cloud:
            return False
        for output in self.output:
            if (said := getattr(output, "accept_mappings", None)) is not None:
                return bool(said)
        policies = [output.policy for output in self.output]
        hides_places = binding_limits(self.place, policies)
        return all(output.hides_nothing for output in self.output) and not hides_places

    @property
    def tasks(self) -> tuple[TaskSettings, ...]:
        """The tasks as they run: masked, unless this file hides nothing from the cloud."""
        clouds = [output for output in self.output if output.kind == "cloud"]
        policies = [output.policy for output in clouds]
        if clouds and clouds[0].hides_nothing and not binding_limits(self.place, policies):
            return self.task
        return tuple(dataclasses.replace(task, masked=True) for task in self.task)

    @property
    def zone(self) -> tzinfo:
        """The parsed `timezone`. Raises ValueError if it is unknown."""
        try:
            return ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(
                f'timezone {self.timezone!r} is unknown. Use a name such as "Europe/Berlin".'
            ) from None

    @property
    def vocabulary(self) -> Vocabulary:
        """The known attributes, such as temperature: the built-in ones and this config's own."""
        return build_vocabulary(self.attribute, self.field)


def load_config(path: Path) -> Config:
    """Raises UserError, with a line for each fault that names the key and the fix."""
    table = read_toml(path)
    try:
        config = read_settings(
            {"state_dir": str(Config.state_dir), **table},
            Config,
            path.absolute().parent,
            PLUGINS,
        )
    except ValueError as error:
        faults = str(error).splitlines()
        text = path.read_text("utf-8-sig")
        raise UserError("\n".join(_with_line(path, text, fault) for fault in faults)) from None
    if config.places_file is None:
        return config
    rows = read_places(config.places_file).values()
    return dataclasses.replace(config, place=(*rows, *config.place))


def _with_line(path: Path, text: str, fault: str) -> str:
    """A fault that starts like "alert[2].above" gets the line of that key, or of its table."""
    if key := re.match(r"(\w+)\[(\d+)\](?:\.(\w+))?", fault):
        tables = list(re.finditer(rf"(?m)^[ \t]*\[\[ *{key[1]} *\]\]", text))
        if table := next(iter(tables[int(key[2]) :]), None):
            own = re.search(rf"(?m)^[ \t]*{key[3]} *=", text[table.start() :].partition("\n[")[0])
            line = text.count("\n", 0, table.start() + (own.start() if own else 0)) + 1
            return f"{path}: {fault} (line {line})"
    return f"{path}: {fault}"
