"""Alert sources, and the registry of what they have raised. Each source is one module.

A source implements `source.AlertSource`. Under a policy that hides anything, its alerts stay on
the gateway until `release/alert_redaction.py` lists their kind.
"""

ALERT_SOURCES = {
    "sensor health": "sensegate_edge.pipeline.alerts.sensor_health:SensorHealth",
    "values": "sensegate_edge.pipeline.alerts.value_alerts:ValueAlerts",
}
