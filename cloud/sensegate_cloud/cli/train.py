"""The `sensegate train` commands: start, follow, list and stop federated training runs."""

import sys
from pathlib import Path

import click
import grpc
import orjson

from sensegate_cloud.cli.client import TIMEOUT_SECONDS, state_dir_option, with_operator
from sensegate_cloud.cli.dask_cluster import dask_client, dask_option
from sensegate_cloud.cli.node_options import complete_node, labels_option, with_trial
from sensegate_cloud.cli.printing import Row, json_object_option, json_option, print_rows
from sensegate_common.errors import UserError
from sensegate_common.web.formatting import format_rfc3339
from sensegate_proto.v1 import runs_pb2 as wire
from sensegate_proto.v1.operator_pb2 import Nodes, Trial
from sensegate_proto.v1.runs_pb2_grpc import TrainingServiceStub

RATES = ("accuracy", "tpr", "fpr")
SELECTOR_HELP = "dqn, paper-dqn, rule, random, random-spares, all, power-of-choice or oort."

_COUNT = click.IntRange(1, 10_000)
_UINT32 = click.IntRange(0, 2**32 - 1)
_run_argument = click.argument("run", type=_UINT32, default=0, metavar="[RUN]")


@click.group()
def train() -> None:
    """Train the gateways' trust models together."""


@train.command()
@click.argument("task")
@click.option("--rounds", type=_COUNT, default=20, show_default=True)
@click.option(
    "--per-round",
    type=_COUNT,
    default=10,
    show_default=True,
    help="Nodes that train, in whole cohorts.",
)
@click.option("--selector", default="dqn", show_default=True, help=SELECTOR_HELP)
@click.option("--seed", type=_UINT32, default=0, show_default=True)
@click.option("--watch", is_flag=True, help="Show progress until the run ends.")
@with_operator
@click.argument("names", nargs=-1, metavar="[NODE]...", shell_complete=complete_node)
@labels_option("--label-selector")
@with_trial
def start(
    channel: grpc.Channel,
    task: str,
    rounds: int,
    per_round: int,
    selector: str,
    seed: int,
    watch: bool,
    names: tuple[str, ...],
    label_selector: str,
    trial: Trial | None,
) -> None:
    """Start a run of TASK (sensor-trust or traffic-trust), and print its number.

    The chosen nodes, by default all, train and then get the model, unless it tests worse.
    """
    chosen = Nodes(names=names, selector=label_selector)
    request = wire.StartRunRequest(
        task=task,
        rounds=rounds,
        per_round=per_round,
        selector=selector,
        seed=seed,
        nodes=chosen,
        trial=trial,
    )
    run = TrainingServiceStub(channel).StartRun(request, timeout=TIMEOUT_SECONDS)
    click.echo(run.id)
    if watch:
        _follow(channel, run.id)


@train.command()
@_run_argument
@with_operator
def watch(channel: grpc.Channel, run: int) -> None:
    """Follow a run, by default the latest. Fails if the run does not finish."""
    _follow(channel, run)


@train.command("list")
@json_option
@with_operator
def list_runs(channel: grpc.Channel, as_json: bool) -> None:
    """List the runs."""
    runs = TrainingServiceStub(channel).ListRuns(wire.ListRunsRequest(), timeout=TIMEOUT_SECONDS)
    columns = ("id", "task", "state", "selector", "rounds_completed", "accuracy", "started")
    print_rows(map(_run_row, runs), columns, as_json, "There has been no run yet.")


@train.command()
@_run_argument
@json_object_option
@with_operator
def show(channel: grpc.Channel, run: int, as_json: bool) -> None:
    """Show a run, by default the latest, round by round."""
    found = TrainingServiceStub(channel).GetRun(wire.RunRequest(id=run), timeout=TIMEOUT_SECONDS)
    rounds = [_round_row(each) for each in found.rounds]
    if as_json:
        click.echo(orjson.dumps({**_run_row(found), "rounds": rounds}))
        return
    click.echo(f"Run {found.id}, {found.plan.task}: {found.state}. {found.error}".strip())
    for note in found.notes:
        click.echo(note)
    if found.version:
        click.echo(_outcome(found))
    print_rows(rounds, ("round", *RATES, "seconds", "selected"), False, "No round has ended.")


@train.command()
@_run_argument
@with_operator
def stop(channel: grpc.Channel, run: int) -> None:
    """Stop a run, by default the latest. The gateways keep the model that they had."""
    ended = TrainingServiceStub(channel).StopRun(wire.RunRequest(id=run), timeout=TIMEOUT_SECONDS)
    click.echo(f"Run {ended.id} has {ended.state}.", err=True)


@train.command()
@click.option(
    "--episodes", type=_COUNT, default=240, show_default=True, help="Simulated runs to train on."
)
@click.option("--seed", type=_UINT32, default=0, show_default=True)
@dask_option
@state_dir_option
def selector(episodes: int, seed: int, cluster: int | str | None, state_dir: Path) -> None:
    """Retrain the DQN on synthetic fleets. This cloud's next runs use it."""
    from sensegate_cloud.lab.simulation.selector_training import train_selector
    from sensegate_cloud.selection.dqn import CUSTOM_WEIGHTS_NAME

    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with dask_client(cluster) as dask:
        train_selector(
            state_dir / CUSTOM_WEIGHTS_NAME, episodes, seed, dask and dask.get_executor()
        )
    click.echo(
        f"Wrote {state_dir / CUSTOM_WEIGHTS_NAME}. Remove it to use the bundled one.", err=True
    )


def rates(result: wire.Round) -> dict[str, float | None]:
    """A round's accuracy, TPR and FPR. Each is None if it was not measured."""
    known = {field.name: value for field, value in result.ListFields()}
    return {rate: round(known[rate], 4) if rate in known else None for rate in RATES}


def _follow(channel: grpc.Channel, run_id: int) -> None:
    """Print a line for each round until the run ends, with a progress bar on a terminal."""
    from tqdm import tqdm

    notes_shown = 0
    with tqdm(unit="round", leave=False, disable=None) as bar:
        for run in TrainingServiceStub(channel).WatchRun(wire.RunRequest(id=run_id)):
            bar.total = run.plan.rounds
            lines, notes_shown = list(run.notes[notes_shown:]), len(run.notes)
            for result in run.rounds:
                tested = f"{_format_rates(result)}; " if result.held_out_rows else ""
                lines.append(
                    f"Round {result.number}/{run.plan.rounds}: {tested}"
                    f"{len(result.answered)} of {len(result.selected)} nodes answered"
                )
            for line in lines:
                bar.write(line, sys.stderr)
            bar.update(len(run.rounds))
    if run.state != "finished":
        raise UserError(f"Run {run.id} has {run.state}. {run.error}".strip())
    click.echo(f"Run {run.id} has finished. {_outcome(run)}", err=True)


def _outcome(run: wire.Run) -> str:
    """What a finished run's model does on held-out rows, and what became of it."""
    best = run.best
    before, after, rates_text = best.before, best.after, _format_rates(best)
    lines = [f"Round {best.number} gave {run.plan.task} version {run.version}: {rates_text}."]
    if best.HasField("before"):
        lines.append(
            f"On held-out rows, false alarms go from {before.false_alarms} to "
            f"{after.false_alarms}, and misses from {before.misses} to {after.misses}."
        )
    if not run.promoted:
        lines.append(
            "It is not put to use, as it does not improve on the model in use, or on what each "
            "gateway can learn alone, or as the run's notes say. `sensegate models use` overrides "
            "this."
        )
    elif run.plan.HasField("trial"):
        lines.append("It is on trial. For the rest: sensegate rollouts promote")
    else:
        lines.append("It is now in use.")
    return " ".join(lines)


def _before_and_after(result: wire.Round) -> Row:
    """Wrong verdicts with the models in use, and with the round's. None if no node had a model."""
    return {
        name: {"false_alarms": errors.false_alarms, "misses": errors.misses}
        if result.HasField("before")
        else None
        for name, errors in (("before", result.before), ("after", result.after))
    }


def _format_rates(result: wire.Round) -> str:
    accuracy, tpr, fpr = ("-" if x is None else f"{x:.1%}" for x in rates(result).values())
    return f"accuracy {accuracy}, TPR {tpr}, FPR {fpr}"


def _run_row(run: wire.Run) -> Row:
    last = run.rounds[-1] if run.rounds else wire.Round()
    return {
        "id": run.id,
        "task": run.plan.task,
        "state": run.state,
        "error": run.error or None,
        "selector": run.plan.selector,
        "per_round": run.plan.per_round,
        "seed": run.plan.seed,
        "started": format_rfc3339(int(run.started)),
        "rounds_planned": run.plan.rounds,
        "rounds_completed": last.number,
        "version": run.version or None,
        "promoted": run.promoted,
        "best_round": run.best.number or None,
        "notes": list(run.notes),
        **rates(run.best if run.version else last),
        **_before_and_after(run.best if run.version else last),
    }


def _round_row(result: wire.Round) -> Row:
    return {
        "round": result.number,
        **rates(result),
        **_before_and_after(result),
        "held_out_rows": result.held_out_rows,
        "selected": list(result.selected),
        "answered": list(result.answered),
        "seconds": round(result.seconds, 3),
        "bytes": result.traffic_bytes,
    }
