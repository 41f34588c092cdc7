"""Polls the alert sources, records their alerts in the registry, and sends them to the outputs."""

import logging
from collections.abc import Callable, Sequence
from math import inf
from pkgutil import resolve_name

from sensegate_edge.core.alerts import Alert, Incident
from sensegate_edge.core.readings import NOWHERE, Matches, layout_of
from sensegate_edge.pipeline.alerts import ALERT_SOURCES
from sensegate_edge.pipeline.alerts.registry import AlertRegistry, located
from sensegate_edge.pipeline.alerts.source import AlertContext, AlertSource, Observer, Stateful
from sensegate_edge.pipeline.delivery.runner import OutputRunner
from sensegate_edge.pipeline.interpret.sources.availability import Notice
from sensegate_edge.pipeline.places import Locate
from sensegate_edge.pipeline.retention import Retention

log = logging.getLogger(__name__)

_RELOCATE_SECONDS = 10.0


class AlertDispatcher:
    """Owns the alert sources, and connects them to the registry and the outputs.

    Args:
        is_former_name: Takes a device and its topic. True if the device now has another name.

    Attributes:
        observers: The sources that must be shown each scored sample.
    """

    def __init__(
        self,
        context: AlertContext,
        registry: AlertRegistry,
        runners: Sequence[OutputRunner],
        retention: Retention,
        locate: Locate,
        is_former_name: Callable[[str, str], bool],
    ) -> None:
        self._scorer, self._registry, self._runners = context.scorer, registry, runners
        self._retention, self._locate, self._is_former_name = retention, locate, is_former_name
        self._sources: list[AlertSource] = [
            resolve_name(source)(context) for source in ALERT_SOURCES.values()
        ]
        self._stateful_sources = [one for one in self._sources if isinstance(one, Stateful)]
        self.observers = [one for one in self._sources if isinstance(one, Observer)]
        self._relocated_at = -inf

    def note_availability(self, notices: Sequence[Notice], now: float) -> None:
        """Tell the scorer which devices are reported online or offline. It raises the alerts."""
        for device, is_online, topic, is_bridge in notices:
            if is_bridge:  # it has no readings, so the scorer would not know it otherwise
                self._scorer.add_device(device, topic, self._locate(topic, device, NOWHERE))
                self._retention.recent_layouts[device] = layout_of(())
            self._scorer.note_availability(device, is_online, now)

    def poll(self, now: float) -> None:
        """Record the alerts of the sources that are due."""
        for source in self._sources:
            if now >= source.due:
                try:
                    alerts = source.poll(now)
                except Exception:
                    log.exception("An alert source has failed.")
                else:
                    self.record(alerts, now)

    def record(self, alerts: list[Alert], now: float) -> None:
        """Raise or clear alerts."""
        alerts = [located(a, self._locate) for a in alerts if not self._is_about_former_name(a)]
        self._send(self._registry.record(alerts, self._retention.attributes), now)

    def close(self, incidents: list[Incident], now: float) -> None:
        """Close open alerts at a person's request."""
        self._send(self._registry.close(incidents, now), now)

    def end_silences(self, now: float) -> None:
        """Remove the silences that have expired, and send the open alerts that they held back."""
        self._send(self._registry.end_silences(now), now)

    def clear_erased(self) -> None:
        """Tell the recipients that the alerts of erased devices are over."""
        for runner in self._runners:
            runner.clear_alerts_except(self._registry.open_handles())

    def update_places(self, now: float) -> None:
        """Every few seconds, give each open alert the place of its device's latest readings."""
        if self._registry.open and abs(now - self._relocated_at) >= _RELOCATE_SECONDS:
            self._relocated_at = now
            latest = {(topic, device): place for device, topic, place in self._scorer.origins()}
            self._registry.relocate(
                lambda topic, device, place: self._locate(
                    topic, device, latest.get((topic, device), place)
                )
            )

    def save_sources(self) -> None:
        """Add the sources' state to the journal's next commit."""
        for source in self._stateful_sources:
            source.save()

    def forget(self, matches: Matches) -> None:
        """Drop what the sources know of the matching devices."""
        for source in self._stateful_sources:
            source.forget(matches)

    def _send(self, incidents: list[Incident], now: float) -> None:
        """Give each output the raisings and clearings that the registry has recorded."""
        if incidents:
            for runner in self._runners:
                runner.alert(incidents, now)
                if runner.stage.sends_at_once:
                    runner.clear_alerts_except(self._registry.open_handles())

    def _is_about_former_name(self, alert: Alert) -> bool:
        """A name that a profile or a description has replaced falls silent, which is no fault."""
        if (alert.kind, alert.state) != ("silent", "raised") or alert.reason == "offline":
            return False
        return self._is_former_name(alert.device, alert.topic)
