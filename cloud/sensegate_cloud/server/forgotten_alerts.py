"""Puts off clearing a gateway's forgotten alerts while another gateway may have its key.

On connecting, a gateway names the cloud's open alerts that it does not know. A copy of a running
gateway knows none that the original has raised since. It shows itself by replacing a live
connection, which the original takes back within 30 seconds.
"""

import asyncio
import time

from sensegate_cloud.store import alerts
from sensegate_cloud.store.database import Database
from sensegate_proto.v1.gateway_pb2 import AlertSync

MIN_UNCONTESTED_SECONDS = 60.0


class ForgottenAlerts:
    """The alerts that one connection does not know. It is contested if it replaced a live one."""

    def __init__(self, database: Database, node: str, is_contested: bool) -> None:
        self._database, self._node, self._is_contested = database, node, is_contested
        self._ended: list[str] = []

    def hold_back(self, sync: AlertSync) -> None:
        """Take the ended alerts out of a request, if it is too early to believe them."""
        if self._is_contested and sync.ended:
            self._ended = list(sync.ended)
            sync.ClearField("ended")

    async def clear_when_uncontested(self) -> None:
        """Clear those that were held back. Cancel it when the connection ends."""
        if self._is_contested:
            await asyncio.sleep(MIN_UNCONTESTED_SECONDS)
            self._is_contested = False
        if self._ended:
            sync = AlertSync(ended=self._ended)
            await self._database.write(alerts.sync, self._node, sync, time.time())
