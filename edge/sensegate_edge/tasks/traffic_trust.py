"""The traffic-trust task: judges each device by its network flows, and trains with the fleet.

Records arrive as messages on the task's own topics, and are of two kinds. Zeek's and Suricata's
connections need no labels and no cloud, and go to the `TrafficMonitor`. Tables with any other
columns go to `FlowTables`, and need labels and a fleet's model. A fleet trains on the tables if
any gateway has them, and otherwise on the monitors' features.
"""

import asyncio
import logging
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import orjson

from sensegate_edge.core.alerts import Alert
from sensegate_edge.core.readings import BadMessageError, Matches, Message, Sample
from sensegate_edge.core.topics import compile_filter
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.places import PlaceRule
from sensegate_edge.pipeline.rejects import Rejects
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.pipeline.task import Task
from sensegate_edge.store.flow_counts import FlowCounts
from sensegate_edge.tasks import TaskSettings, flow_records, opt_out_filter
from sensegate_edge.tasks.base import DataStats, FederatedTask, PersonalisedModel
from sensegate_edge.tasks.flow_connections import ConnectionReader, parse_networks
from sensegate_edge.tasks.flow_labels import LabelParser
from sensegate_edge.tasks.flow_logs import ZeekTsvReader, is_connection
from sensegate_edge.tasks.flow_records import Flow
from sensegate_edge.tasks.flow_store import FlowStore
from sensegate_edge.tasks.flow_tables import FlowTables
from sensegate_edge.tasks.state import GatewayTaskState
from sensegate_edge.tasks.traffic_monitor import TrafficMonitor
from sensegate_edge.tasks.training_session import HOLD_OUT_ONE_IN, DataSplit, split_examples
from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.feature_encoding import FeatureEncoder
from sensegate_models.federation.fedem import Dataset, Examples
from sensegate_models.network import Floats, sigmoid
from sensegate_models.traffic.attacks import attack_rows, with_attacks
from sensegate_models.traffic.features import FEATURE_NAMES
from sensegate_models.traffic.network import bundled_traffic_network

log = logging.getLogger(__name__)

_MAX_DEVICE_LENGTH = 200
_MAX_BENIGN_ROWS = 3000
_MAX_SYNTHETIC_ATTACKS = 500
_BASELINES, _HEADERS = "traffic/baselines", "traffic/headers"  # snapshots


@dataclass(frozen=True, kw_only=True)
class TrafficTrustSettings(TaskSettings):
    """Judge each device by its network flows, and train the detector with the fleet."""

    name: ClassVar[str] = "traffic-trust"

    topics: tuple[str, ...] = ("flows/#",)
    """The MQTT topic filters of flow records. Messages on them never become readings. An input must
    receive them."""
    local_networks: tuple[str, ...] = ()
    """The site's public networks, such as "203.0.113.0/24". Private ranges are always local. Only
    local devices are judged."""
    ignore: tuple[str, ...] = ()
    """Addresses or networks that are not judged, such as your own vulnerability scanner."""
    label: str = "label"
    """The column of a table that says whether a flow is an attack. Flows without it are scored, and
    not stored."""
    benign: tuple[str, ...] = ()
    """The labels that mean benign; any other label is an attack. By default they are the usual
    spellings, such as 0, false, benign and normal."""
    device: str | None = None
    """The column of a table that says which device a flow came from. By default it is found by a
    usual name, such as `device`, `src_ip` or `id.orig_h`. Without one, the topic is the device."""
    drop: tuple[str, ...] = ()
    """Columns to leave out of training, such as row numbers and any that give the label away."""
    max_rows: int = 100_000
    """Training uses this many of the newest labelled records, or fewer if they have over 8 million
    cells."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.topics:
            raise ValueError('topics: name where flow records arrive, such as ["flows/#"]')
        for topic_filter in self.topics:
            try:
                compile_filter(topic_filter)
            except ValueError as error:
                raise ValueError(f"topics: {error}") from None
        for key in ("local_networks", "ignore"):
            try:
                parse_networks(getattr(self, key))
            except ValueError as error:
                raise ValueError(f'{key}: {error}. Use one such as "192.0.2.0/24"') from None
        if not self.label.strip():
            raise ValueError("label: name the column that says whether a flow is an attack")
        if self.max_rows < MIN_ROWS:
            raise ValueError(f"max_rows: use {MIN_ROWS} or more")

    @property
    def sends(self) -> str:
        return (
            "A row is one labelled flow, or counts of one device's flows in a minute, with no "
            f"address or port. {super().sends} Devices' trust leaves only as readings and alerts, "
            "under each output's policy."
        )

    def open(self, context: AgentContext, scorer: Scorer, places: Sequence[PlaceRule]) -> Task:
        return TrafficTrustTask(self, context, places)


class TrafficTrustTask(FederatedTask):
    """Hands each record to the monitor or to the tables, and supplies the rows of either."""

    def __init__(
        self, settings: TrafficTrustSettings, context: AgentContext, places: Sequence[PlaceRule]
    ) -> None:
        self._journal = journal = context.journal
        self._filters = [compile_filter(topic_filter) for topic_filter in settings.topics]
        self._device = settings.device and flow_records.normalise_column_name(settings.device)
        self._max_rows = settings.max_rows
        self._is_opted_out = opt_out_filter(places)
        self.counts = journal.counters.get(FlowCounts)
        store = FlowStore(
            journal,
            flow_records.normalise_column_name(settings.label),
            LabelParser(settings.benign),
            [flow_records.normalise_column_name(name) for name in settings.drop],
            self._is_opted_out,
        )
        self._tables = FlowTables(store, settings.max_rows, self.counts)
        self._bundled_logits = context.runtime.load(bundled_traffic_network())
        self._tsv = ZeekTsvReader(journal.load_json(_HEADERS, {}))
        self.monitor, prefixes = self._restore_monitor()
        self._connections = ConnectionReader(
            settings.local_networks, settings.ignore, prefixes, context.zone
        )
        self._refitting: asyncio.Task[None] | None = None
        self._rejects = Rejects(journal)
        super().__init__(GatewayTaskState(settings, context))

    @property
    def due(self) -> float:
        return 0 if self.monitor.alerts else self.monitor.due

    def take(self, message: Message) -> bool:
        """Take the records of a message on the task's topics. Bad ones are set aside alone."""
        if not any(pattern.fullmatch(message.topic) for pattern in self._filters):
            return False
        parsed = flow_records.parse_flows(message.payload, message.topic, self._tsv)
        if self._tsv.has_new_header:  # a file input goes on in mid-file after a restart
            self._journal.save(_HEADERS, orjson.dumps(self._tsv.headers))
            self._tsv.has_new_header = False
        total = len(parsed.flows) + len(parsed.bad_lines)
        for index, record in enumerate(parsed.flows):
            try:
                self._take_record(record, message, is_table_row=not parsed.zeek_lines)
            except ValueError as error:
                parsed.refuse(index, error)
        if bad := len(parsed.bad_lines):
            if bad == total:
                raise BadMessageError(parsed.problem)
            reason = f"{bad} of its {total} flow records: {parsed.problem}"
            self._rejects.add_message(replace(message, payload=parsed.bad_payload), reason)
        return True

    def collect(self, now: float) -> list[Sample]:
        """Score the waiting flows, and return the devices' trust readings that are due."""
        self._tables.score_batch()
        self.monitor.sweep()
        # A table's model is personalised again whenever the labelled rows have about doubled.
        fitted_at, head = self.counts.labelled_at_last_fit, self._tables.store.total
        is_due = head >= fitted_at + min(fitted_at + MIN_ROWS, self._max_rows)
        if self._tables.model and is_due and (not self._refitting or self._refitting.done()):
            with suppress(RuntimeError):  # in the worker's thread; the next commit starts it
                self._refitting = asyncio.get_running_loop().create_task(self.personalise_again())
        samples, self.monitor.samples = self.monitor.samples, []
        return samples + self._tables.devices.samples(now)

    def new_alerts(self) -> list[Alert]:
        alerts, self.monitor.alerts = self.monitor.alerts, []
        return alerts

    def open_alerts(self) -> list[Alert]:
        return self.monitor.open_alerts()

    def mark_good(self, device: str, since: float, now: float) -> bool:
        return self.monitor.accept(device, since, now)

    def save(self) -> None:
        if self.counts.connections:
            saved = {"devices": self.monitor.to_json(), "prefixes": [*self._connections.prefixes]}
            self._journal.save(_BASELINES, orjson.dumps(saved))

    def erase(self, matches: Matches) -> None:
        self.monitor.erase(matches)

    def use_model(self, model: PersonalisedModel | None) -> None:
        """Give a model to the tables or to the monitor. Raises ValueError if it suits neither."""
        is_tabular = bool(model and model.spec.encoder.width)
        if model and not is_tabular and model.spec.shape.inputs != len(FEATURE_NAMES):
            raise ValueError("it is not a model of flows, or is from another version of SenseGate")
        self._tables.use_model(model if is_tabular else None)
        self.monitor.predict = model.predict_proba if model and not is_tabular else self._bundled

    def on_personalised(self) -> None:
        self.counts.labelled_at_last_fit, self.counts.refused = self._tables.store.total, 0

    async def describe(self) -> DataStats:
        """The labelled tables if there are enough rows of them, and otherwise the monitor's."""
        if (stats := await self._tables.describe()).rows >= MIN_ROWS:
            return stats
        labels = (await self._monitor_rows()).training.labels
        return DataStats(len(labels), int(np.count_nonzero(labels)))

    async def load_data(self, encoder: FeatureEncoder) -> DataSplit[Dataset]:
        """The tables' rows for a model that has columns, and otherwise the monitor's."""
        return await (self._tables.load_data(encoder) if encoder.width else self._monitor_rows())

    def _take_record(self, record: Flow, message: Message, is_table_row: bool) -> None:
        """Raises ValueError for a record that is of no use."""
        counts, tables = self.counts, self._tables
        counts.last_arrival = int(message.arrival)
        is_labelled = is_scored = False
        if is_table_row and (tables.model or tables.store.has_label(record)):
            row = dict(record)
            column = self._device or flow_records.find_device_column(tuple(row))
            named = row.pop(column, None) if column else None
            device = message.device or (message.topic if named in (None, "") else str(named))
            device = device[:_MAX_DEVICE_LENGTH]
            is_labelled = tables.store.add_if_labelled(row, device, message.topic, message.place)
            if is_scored := tables.can_score(row):
                tables.score_later(row, device, message)
        counts.labelled += is_labelled
        counts.unlabelled += not is_labelled
        if is_scored:
            return
        if is_connection(record):
            flow = self._connections.read(record, message.arrival)
            counts.connections += 1
            if flow:
                counts.local += 1
                self.monitor.observe(flow, message)
        elif tables.model:
            counts.refused += 1
            if not is_labelled:
                raise ValueError(tables.refusal(record))

    async def _monitor_rows(self) -> DataSplit[Examples]:
        """The devices' benign minutes, and the same with synthetic attacks laid over them."""
        empty = np.empty((0, len(FEATURE_NAMES)), np.float32)
        benign = np.vstack([empty, *self.monitor.training_rows(self._is_opted_out)])
        # Each gateway draws other attacks, and the same ones each time.
        seed = zlib.crc32(self._journal.secret)
        benign = np.random.default_rng(seed).permutation(benign)[:_MAX_BENIGN_ROWS]
        count = min(len(benign) // 2 + 1, _MAX_SYNTHETIC_ATTACKS)
        attacks = await asyncio.to_thread(attack_rows, count, seed)
        features, labels = with_attacks(benign, attacks, seed)
        # Rows that share an attack are on the same side. Benign minutes are so alike that keeping
        # duplicates together would leave one side with none.
        origins = np.r_[: len(benign), np.arange(len(labels) - len(benign)) % count]
        training, held_out, *_ = split_examples(features, labels, origins % HOLD_OUT_ONE_IN == 0)
        if not len(held_out.labels):
            return DataSplit(training, held_out, held_out.labels)
        return DataSplit(training, held_out, self.monitor.predict(held_out.features))

    def _bundled(self, rows: Floats) -> Floats:
        return sigmoid(self._bundled_logits(rows))[:, 0]

    def _restore_monitor(self) -> tuple[TrafficMonitor, list[str]]:
        """The stored devices, and the IPv6 prefixes that were found to be local."""
        monitor = TrafficMonitor(self._bundled)
        try:
            saved = self._journal.load_json(_BASELINES, {"devices": [], "prefixes": []})
            monitor.restore(saved["devices"])
            return monitor, saved["prefixes"]
        except (ValueError, TypeError, KeyError) as error:
            log.error("The traffic baselines are unusable (%r), so they are learned anew.", error)
            return TrafficMonitor(self._bundled), []
