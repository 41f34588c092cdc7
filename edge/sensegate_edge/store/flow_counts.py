"""The traffic-trust task's counters, which `status` also reads while the agent is stopped."""

from dataclasses import dataclass

from sensegate_edge.store.counters import stored_as

_MAX_QUIET_SECONDS = 3600


@dataclass(slots=True)
class FlowCounts:
    """Counters of flow records. Every record is either `labelled` or `unlabelled`."""

    labelled: int = stored_as("flows/labelled")
    unlabelled: int = stored_as("flows/unlabelled")
    last_arrival: int = stored_as("flows/last-arrival")  # Unix seconds
    # Of Zeek's and Suricata's logs:
    connections: int = stored_as("flows/connections")
    local: int = stored_as("flows/local")  # the connections that a local device began
    # Of tables:
    scored: int = stored_as("flows/scored")
    suspect: int = stored_as("flows/suspect")  # scored as attacks
    refused: int = stored_as("flows/refused")  # the model in use does not know their columns
    labelled_at_last_fit: int = stored_as("flows/labelled-when-personalised")

    def warning(self, now: float | None) -> str | None:
        """Why devices are not being judged, if they are not. `now` is None for a stopped agent."""
        if not self.labelled + self.unlabelled:
            return (
                "it has no flows. An input must bring Zeek's conn.log or Suricata's flow events on "
                'its `topics`. For a file input, set topic = "flows/site".'
            )
        if now and self.last_arrival and now - self.last_arrival > _MAX_QUIET_SECONDS:
            return f"it has had no flows for {(now - self.last_arrival) / 3600:,.0f} hours."
        if self.refused:
            return (
                f"{self.refused:,} flows were not scored, because the fleet's model does not know "
                "their columns. Send the columns that it was trained on, or train again."
            )
        if self.connections and not self.local:
            return "it has no flows from a local device. Set `local_networks`."
        if not (self.connections or self.labelled or self.scored):
            return (
                "it has no flows that it can judge. They are not from Zeek or Suricata, and other "
                "tables need labels and a trained model."
            )
        return None
