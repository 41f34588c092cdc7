"""The usage examples that `sensegate --help` shows.

A command shows all its examples, and a group shows the first of each of its commands.
"""

from itertools import islice

import click

EXAMPLES = """
serve --state-dir cloud
serve --state-dir cloud --listen 0.0.0.0:7443 --alerts-to mqtt://127.0.0.1/fleet/alerts
serve --state-dir replica --database postgresql://sensegate@db.example/fleet
context add campus --state-dir cloud
context add harbour --credentials night-shift.credentials.json
context use harbour
context list
context move harbour cloud.example.org:7443
context remove harbour
tokens create --name floor-4 --label site=north --expires 1h
tokens list
tokens revoke 3fa85f645717
nodes list
nodes list -l site=north,ring!=test --json
nodes show floor-4
nodes label floor-4 site=north ring=test
nodes label -l site=north ring-
nodes wait floor-4 --timeout 5m
nodes revoke floor-4
nodes retire floor-4
nodes retire -l site=north --yes
alerts list
alerts list --all -l site=north
alerts ack f99c4b6a
alerts close offline --node hall
alerts silence f99c4b6a --for 2h
alerts silence --all -l site=north --for 1d
alerts unsilence --all
alerts test
policy set 2124 -l site=north
policy set 2124 --all --first 3
policy clear floor-4
policy list
mappings set fields.toml --all --first-selector ring=test
mappings clear floor-4
rollouts list
rollouts show 7
rollouts promote 7
rollouts abort 7
rollouts rollback 7
readings list --floor 4 --attribute co2 --since 2h
readings export --since 7d --out week.csv
readings export -l site=north --since 2026-01-01 --until 2026-02-01 --out january.parquet
readings delete --node floor-4 --device lab-7 --until 2026-02-01
readings forecast --building Annex
train start sensor-trust --watch
train start sensor-trust -l site=north --rounds 50 --first 2
train watch
train list
train show 3 --json
train stop
train selector --state-dir cloud
train selector --state-dir cloud --dask 4
models list
models use sensor-trust 2 --first 3
models rollback sensor-trust
models export attributes
models export sensor-trust current --output trust.onnx
operators create night-shift --role read-only
operators list
operators revoke night-shift
audit list --limit 20
backup monday.backup --state-dir cloud
restore monday.backup --state-dir new-cloud
dashboard --state-dir cloud
completion bash
completion fish
demo
emulate fleet --nodes 3 --out report
emulate table flows.csv --label label --nodes 20 --rounds 10
emulate table flows.csv --label label --nodes 10000 --dask tcp://scheduler.example:8786
study trust lab.csv --sensor mote --time timestamp --value temperature
study privacy building.csv --room room --time timestamp --co2 co2
study federation flows.csv --label label
study federation flows.csv --label label --repeats 5 --dask 4
study attributes fields.csv
""".strip().splitlines()

_MAX_EXAMPLES = 6


def add_examples(command: click.Command, path: list[str]) -> None:
    """Set the epilog of a command, and of a group's subcommands, unless it has one already.

    Args:
        path: The words that lead to the command, such as ["nodes", "list"].
    """
    examples = [line for line in EXAMPLES if line.split()[: len(path)] == path]
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context) if path else ():  # the root is left lazy
            if subcommand := command.get_command(context, name):
                add_examples(subcommand, [*path, name])
        first_of_each = {line.split()[len(path)]: line for line in reversed(examples)}
        examples = list(reversed(first_of_each.values()))
    if examples and not command.epilog:
        lines = (f"  sensegate {line}" for line in islice(examples, _MAX_EXAMPLES))
        command.epilog = "\n".join(("\b", "Examples:", *lines))
