"""The outlet to a cloud, which may tighten its policy and say what fields mean."""

from sensegate_edge.alerts import Incident
from sensegate_edge.pipeline.outlet import Outlet
from sensegate_edge.store.log import Log
from sensegate_edge.uplink.mappings import CloudMappings


class CloudOutlet(Outlet):
    # The pipeline sets both.
    mappings: CloudMappings
    incidents: Log[Incident]

    def tighten(self, privacy: str | None) -> None:
        """Alerts that waited under a looser policy are cut again, or the cloud would miss them."""
        if privacy == self.tightened:
            return
        queue = self._alerts
        waiting = {one.handle for group in queue.log.since(queue.position) for one in group}
        super().tighten(privacy)
        if waiting and not queue.backlog:
            every = (one for group in self.incidents.since(0) for one in group)
            last_words = {one.handle: one for one in every if one.handle in waiting}
            self.alert(list(last_words.values()), self._site.clock.now())
