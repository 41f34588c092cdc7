"""Run SenseGate beside Node-RED, Flower and the json module, on the same work.

It needs Linux and Mosquitto. docs/benchmarks.md says how to install the peers.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
from scripts.bench import (
    peers_alone,
    peers_growth,
    peers_memory,
    peers_relay,
    peers_replay,
    peers_round,
    peers_stalls,
    peers_wide,
)
from scripts.bench.peers_work import Row, Setup

PARTS: dict[str, Callable[[Setup], Iterator[Row]]] = {
    "relay": peers_relay.relay,
    "share": peers_alone.own_share,
    "disk": peers_alone.disk_writes,
    "memory": peers_memory.memory,
    "stalls": peers_stalls.stalls,
    "round": peers_round.compare,
    "masked": peers_round.compare_masked,
    "replay": peers_replay.compare,
    "wide": peers_wide.survey,
    "growth": peers_growth.growth,
}
_PROGRAM = click.Path(exists=True, dir_okay=False)
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


def _line(row: Row) -> str:
    unit = "×" if row.peer else f" {row.unit}"
    text = f"{row.work:<52}{row.ours:>8.4g} {row.unit:<6}"
    if row.peer:
        text += f" against {row.peer:>7.4g}: {row.figure:.2f}×"
    if row.must:
        text = f"{text:<90} must {row.must:g}{unit}: {'met' if row.is_met else 'NOT MET'}"
    return text + (f"; goal {row.goal:g}{unit}" if row.goal else "")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--agent", type=_PROGRAM, default=sys.executable, help="An agent install's Python.")
@click.option("--tflite", type=_PROGRAM, help="The same, with TFLite in place of ONNX Runtime.")
@click.option("--released", type=_FOLDER, help="The source of release 0.1.0.")
@click.option("--node-red", type=_PROGRAM, help="The node-red program. It needs node on PATH.")
@click.option("--flower", type=_PROGRAM, help="The Python that has flwr.")
@click.option("--table", type=click.Path(exists=True, path_type=Path), help="Labelled flows.")
@click.option("--drop", default="", help="The table's columns to leave out, with commas between.")
@click.option("--messages", default=50_000, show_default=True, help="In a burst or a recording.")
@click.option("--seconds", default=20, show_default=True, help="Of steady load, and of idling.")
@click.option("--rounds", default=100, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print one object a row.")
def main(parts: tuple[str, ...], as_json: bool, **options: Any) -> None:
    for part in parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            for row in PARTS[part](Setup(Path(scratch), **options)):
                fields = {**row._asdict(), "figure": row.figure, "met": row.is_met}
                click.echo(json.dumps(fields) if as_json else _line(row))


if __name__ == "__main__":
    main()
