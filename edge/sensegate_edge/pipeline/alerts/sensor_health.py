"""The alert source for sensors that the trust scorer distrusts, and for devices that are silent."""

from sensegate_edge.core.alerts import Alert
from sensegate_edge.pipeline.alerts.registry import key_of
from sensegate_edge.pipeline.alerts.source import AlertContext

SENSOR_KINDS = ("untrusted", "silent")
_FORGOTTEN = "the gateway no longer tracks this sensor"


class SensorHealth:
    """Passes on the scorer's alerts. It is an `AlertSource`."""

    def __init__(self, context: AlertContext) -> None:
        self._scorer, self._tasks = context.scorer, context.tasks
        self._open_alerts = context.open_alerts
        self._scorer.forget_alerted_streams(context.corrected)

    @property
    def due(self) -> float:
        """The time from which `poll` has work to do."""
        return self._scorer.due

    def poll(self, now: float) -> list[Alert]:
        """Let the scorer judge what is due, and return the alerts to raise or clear."""
        forgotten, alerts = self._of_forgotten_sensors(now), self._scorer.tick(now)
        cleared = {key_of(alert) for alert in alerts if alert.state == "cleared"}
        return [alert for alert in forgotten if key_of(alert) not in cleared] + alerts

    def _of_forgotten_sensors(self, now: float) -> list[Alert]:
        """Clear the alerts that the scorer or a task has forgotten, since nothing else would."""
        raised = [alert for alert in self._open_alerts() if alert.kind in SENSOR_KINDS]
        tracked = set(map(key_of, self._scorer.open_alerts())) if raised else set()
        tracked.update(key_of(alert) for task in self._tasks for alert in task.open_alerts())
        return [
            alert._replace(time=now, state="cleared", reason=_FORGOTTEN)
            for alert in raised
            if key_of(alert) not in tracked
        ]
