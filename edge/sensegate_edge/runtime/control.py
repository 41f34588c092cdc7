"""Lets a command act on the agent's state, whether or not the agent is running.

A running agent answers on a Unix socket in its state folder, which only its owner can open.
"""

import asyncio
import socket
import sqlite3
from contextlib import chdir, closing
from inspect import isawaitable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import orjson

from sensegate_common.errors import UserError
from sensegate_edge.config import Config
from sensegate_edge.core.clock import SystemClock

if TYPE_CHECKING:
    from sensegate_edge.runtime.agent import Agent

SOCKET_NAME = "control.socket"
# Each takes the agent and keyword arguments, may be async, and returns something like JSON.
ACTIONS = {
    "fields": "sensegate_edge.runtime.actions.list_fields:list_fields",
    "devices": "sensegate_edge.runtime.actions.list_devices:list_devices",
    "mark": "sensegate_edge.runtime.actions.mark:mark",
    "alerts": "sensegate_edge.runtime.actions.list_alerts:explain_alerts",
    "acknowledge": "sensegate_edge.runtime.actions.handle_alerts:acknowledge",
    "close": "sensegate_edge.runtime.actions.handle_alerts:close",
    "silence": "sensegate_edge.runtime.actions.handle_alerts:silence",
    "reload": "sensegate_edge.runtime.reloading:reload_config",
    "status": "sensegate_edge.runtime.actions.status:live_status",
    "retry": "sensegate_edge.runtime.actions.replay_rejected:replay_rejected",
    "save": "sensegate_edge.runtime.actions.save:save_snapshots",
    "erase": "sensegate_edge.runtime.actions.erase:erase",
}


class NotRunningError(UserError):
    """No agent answers on the state folder's socket."""


def call(config: Config, action: str, **arguments: Any) -> Any:
    """Run an action in the running agent, or else on its stored state."""
    if not config.state_dir.is_dir():
        raise UserError(f"No agent has run in {config.state_dir} yet. Start it first.")
    try:
        return call_running(config, action, **arguments)
    except NotRunningError:
        return orjson.loads(
            orjson.dumps(asyncio.run(_act_on_stored_state(config, action, arguments)))
        )


def call_running(config: Config, action: str, **arguments: Any) -> Any:
    """Run an action in the running agent. Raises NotRunningError if there is none."""
    with closing(socket.socket(socket.AF_UNIX)) as connection:
        try:
            with chdir(config.state_dir):  # a socket's path may have only about 100 bytes
                connection.connect(SOCKET_NAME)
        except (FileNotFoundError, ConnectionRefusedError):
            raise NotRunningError(f"No agent is running in {config.state_dir}.") from None
        connection.sendall(orjson.dumps([action, arguments]))
        connection.shutdown(socket.SHUT_WR)
        answer = connection.makefile("rb").read()
    if not answer:
        raise UserError("The agent gave no answer. Its log says why.")
    error, result = orjson.loads(answer)
    if error:
        raise UserError(error)
    return result


async def serve(agent: "Agent") -> None:
    """Answer commands on the socket, until cancelled."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                reply = [None, await _act(agent, *orjson.loads(await reader.read()))]
            except (UserError, sqlite3.OperationalError) as error:
                reply = [str(error), None]
            writer.write(orjson.dumps(reply))
            await writer.drain()

    path = agent.context.state_dir / SOCKET_NAME
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with chdir(path.parent):
        listener.bind(SOCKET_NAME)
    path.chmod(0o600)
    try:
        await (await asyncio.start_unix_server(answer, sock=listener)).serve_forever()
    finally:
        path.unlink(missing_ok=True)


async def _act(agent: "Agent", action: str, arguments: dict[str, Any]) -> Any:
    result = resolve_name(ACTIONS[action])(agent, **arguments)
    return await result if isawaitable(result) else result


async def _act_on_stored_state(config: Config, action: str, arguments: dict[str, Any]) -> Any:
    from sensegate_edge.runtime.opening import open_agent  # the models load only if needed

    with open_agent(config, SystemClock()) as agent:
        return await _act(agent, action, arguments)
