"""Click arguments and options that select nodes: by name, by label, and for a rollout's trial.

A *node* is an enrolled gateway. A *rollout* is a change that the cloud sends to nodes, and its
*trial* is a canary stage, in which only a few of them get it.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from typing import Any

import click

from sensegate_cloud.cli.client import open_channel
from sensegate_common.errors import UserError
from sensegate_proto.v1.operator_pb2 import ListNodesRequest, Nodes, Trial
from sensegate_proto.v1.operator_pb2_grpc import OperatorStub

Command = Callable[..., None]


def complete_node(context: click.Context, _: click.Parameter, prefix: str) -> list[str]:
    """Shell completion for node names."""
    with suppress(UserError, click.ClickException, OSError), open_channel(context) as channel:
        reply = OperatorStub(channel).ListNodes(ListNodesRequest(), timeout=2)
        return [node.name for node in reply.nodes if node.name.startswith(prefix)]
    return []


def _join_selectors(_: click.Context, __: click.Parameter, selectors: tuple[str, ...]) -> str:
    # An empty selector matches every node, and may come from a shell variable that is not set.
    if not all(map(str.strip, selectors)):
        raise click.BadParameter("It is empty. Write a selector such as site=north.")
    return ",".join(selectors)


def labels_option(long_name: str) -> Callable[[Command], Command]:
    """The `-l` option for a label selector, under this long name."""
    return click.option(
        "-l",
        long_name,
        multiple=True,
        callback=_join_selectors,
        metavar="SELECTOR",
        help="Only nodes with these labels, such as site=north,ring!=test.",
    )


selector_option = labels_option("--selector")


def with_nodes(command: Command) -> Command:
    """Decorator that adds `[NODE]... [-l SELECTOR]`, and passes them as `chosen`."""

    @click.argument("names", nargs=-1, metavar="[NODE]...", shell_complete=complete_node)
    @selector_option
    @wraps(command)
    def wrapper(*given: Any, names: tuple[str, ...], selector: str, **options: Any) -> None:
        command(*given, chosen=Nodes(names=names, selector=selector), **options)

    return wrapper


def require_nodes_or_all(chosen: Nodes, every_node: bool) -> None:
    """Raise UsageError unless either some nodes are chosen or --all is given, but not both."""
    if bool(chosen.names or chosen.selector) == every_node:
        raise click.UsageError("Name some nodes or give -l SELECTOR, or else give --all.")


def with_nodes_or_all(command: Command) -> Command:
    """Like `with_nodes`, for commands that change things: every node needs an explicit --all."""

    @with_nodes
    @click.option("--all", "every_node", is_flag=True, help="Every node, now and to come.")
    @wraps(command)
    def wrapper(*given: Any, chosen: Nodes, every_node: bool, **options: Any) -> None:
        require_nodes_or_all(chosen, every_node)
        command(*given, chosen=chosen, **options)

    return wrapper


def with_trial(command: Command) -> Command:
    """Decorator that adds the --first options, and passes them as `trial`."""

    @click.option(
        "--first",
        type=click.IntRange(1, 1_000_000),
        metavar="N",
        help="Try it on N nodes. The rest wait for `sensegate rollouts promote`.",
    )
    @click.option(
        "--first-node",
        multiple=True,
        metavar="NODE",
        shell_complete=complete_node,
        help="Try it on this node. May be repeated.",
    )
    @click.option(
        "--first-selector",
        multiple=True,
        callback=_join_selectors,
        metavar="SELECTOR",
        help="Try it on the nodes with these labels.",
    )
    @wraps(command)
    def wrapper(
        *given: Any,
        first: int | None,
        first_node: tuple[str, ...],
        first_selector: str,
        **options: Any,
    ) -> None:
        trial = Trial(nodes=Nodes(names=first_node, selector=first_selector), count=first or 0)
        command(*given, trial=trial if first or first_node or first_selector else None, **options)

    return wrapper


def read_labels(texts: Iterable[str]) -> dict[str, str]:
    """Parse KEY=VALUE pairs, which may be joined with commas."""
    labels = {}
    for text in texts:
        for pair in text.split(","):
            key, sign, value = map(str.strip, pair.partition("="))
            if not sign:
                raise click.UsageError(f"{pair!r} is not a label. Write KEY=VALUE.")
            labels[key] = value
    return labels
