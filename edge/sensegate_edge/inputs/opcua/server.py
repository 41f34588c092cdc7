"""One OPC UA server, as the device loop sees it.

Each new session browses afresh, since a restart may have removed nodes or renumbered namespaces.
"""

import time
from collections.abc import Iterable, Sequence

from asyncua import ua

from sensegate_common.errors import UserError
from sensegate_edge.inputs.devices import Deliver, Device, DeviceContext
from sensegate_edge.inputs.opcua import OpcUaInputSettings
from sensegate_edge.inputs.opcua.connection import Connection, explained_errors
from sensegate_edge.inputs.opcua.services import Services, standard_node
from sensegate_edge.inputs.opcua.subscription import Subscription
from sensegate_edge.inputs.opcua.variables import Discovery, PointSets, discover

# A server that has just started may still be adding nodes, so the first repeats come soon.
_FIRST_BROWSE_AGAIN_SECONDS = 120.0
_MAX_BROWSE_AGAIN_SECONDS = 3600.0
_SERVER_STATE = standard_node(ua.ObjectIds.Server_ServerStatus_State)


class OpcUaServer(Device):
    """Keeps a session with one server, and starts a new one whenever its variables change."""

    def __init__(self, settings: OpcUaInputSettings, context: DeviceContext) -> None:
        self._settings, self._context = settings, context
        self.address = f"{settings.url} {settings.node}" if settings.node else settings.url
        self._connection: Connection | None = None
        self._session: _Session | None = None

    async def read(self, deliver: Deliver) -> None:
        with explained_errors():
            if self._session and not await self._session.poll():
                await self.close()
            if not self._session:
                self._connection = Connection(self._settings)
                await self._connection.open(self._context.state_dir)
                services = Services(self._connection.uaclient)
                await _check_running(services)
                await services.learn_limits()
                found = await discover(services, self._settings.node, self._settings.server_name)
                self._session = _Session(self._settings, self._context, services, found, deliver)
                await self._session.start()
                self.warning = " ".join(self._session.warnings) or None

    async def close(self) -> None:
        if self._session:
            self._session.point_sets.release()
        connection, self._connection, self._session = self._connection, None, None
        if connection:
            await connection.close()


async def _check_running(services: Services) -> None:
    """Raise ConnectionError if the server states that it is not running, so its values may be old.

    Some small servers give no state, which is no fault.
    """
    [state] = await services.read_values([_SERVER_STATE])
    if isinstance(state, int) and state != ua.ServerState.Running:
        name = next((one.name for one in ua.ServerState if one == state), state)
        raise ConnectionError(f"the server's state is {name}, not Running")


class _Session:
    """Delivers the values of the variables that one browse found."""

    def __init__(
        self,
        settings: OpcUaInputSettings,
        context: DeviceContext,
        services: Services,
        found: Discovery,
        deliver: Deliver,
    ) -> None:
        if not found.variables:
            raise UserError(
                f"The server shows no readable variable below {settings.node or 'Objects'}. "
                "Check node, and the rights of the login."
            )
        self._settings, self._context, self._services = settings, context, services
        self._found, self._deliver = found, deliver
        self._nodes = [variable.node_id for variable in found.variables]
        self.point_sets = PointSets(found.variables)
        self._subscription = Subscription(services, self._nodes, self._hand_over)
        self._browse_seconds = _FIRST_BROWSE_AGAIN_SECONDS
        self._browsed_at = time.monotonic()
        self.warnings = list(found.warnings)

    async def start(self) -> None:
        """Subscribe, and read whatever is not subscribed to."""
        if not self._context.is_one_read:
            await self._subscription.start(self._settings.poll_seconds)
            if refused := len(self._subscription.refused):
                self.warnings.append(
                    f"The server refuses to monitor {refused:,} variables, so they are polled."
                )
        await self._read(self._subscription.refused)

    async def poll(self) -> bool:
        """Check the session, and read what is not subscribed to. False if it is outdated."""
        subscription = self._subscription
        await _check_running(self._services)
        subscription.check()
        if subscription.is_outdated or await self._have_variables_changed():
            return False
        has_missed, subscription.has_missed_values = subscription.has_missed_values, False
        await self._read(range(len(self._nodes)) if has_missed else subscription.refused)
        return True

    async def _have_variables_changed(self) -> bool:
        if time.monotonic() - self._browsed_at < self._browse_seconds:
            return False
        found = await discover(self._services, self._settings.node, self._settings.server_name)
        self._browsed_at = time.monotonic()
        self._browse_seconds = min(self._browse_seconds * 4, _MAX_BROWSE_AGAIN_SECONDS)
        return found != self._found

    async def _read(self, handles: Sequence[int]) -> None:
        values = await self._services.read([self._nodes[handle] for handle in handles])
        self._hand_over(zip(handles, values, strict=True))

    def _hand_over(self, values: Iterable[tuple[int, ua.DataValue]]) -> None:
        for update in self.point_sets.updates(values, self._context.now()):
            self._deliver(update)
