"""The experiment behind `sensegate study federation`: every method on the same partition and fleet.

It repeats the comparison in "FEDQ-Trust: Efficient Data-Driven Trust Prediction for Mobile
Edge-Based IoT Systems", and adds SenseGate's own method with each of its selectors.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import EngFormatter, NullFormatter
from tqdm import tqdm

from sensegate_cloud.lab.simulation.table_emulation import (
    Emulation,
    EmulationConfig,
    EmulationResult,
)
from sensegate_cloud.lab.simulation.table_loading import LabelledTable
from sensegate_cloud.lab.studies.federation_baselines import BASELINES
from sensegate_cloud.lab.studies.report import Report
from sensegate_cloud.rounds.initial_model import Hyperparameters
from sensegate_cloud.selection.registry import SELECTORS, create_selector
from sensegate_common.errors import UserError
from sensegate_models.federation.aggregation import FedAvg

_PLAIN_FEDEM = Hyperparameters(correct_class_balance=False, server_momentum=0, aggregator=FedAvg())
# The methods that use the round loop: the hyperparameters and the selector of each.
FEDERATED = {
    **{name: (Hyperparameters(), name) for name in SELECTORS},
    "fedq-trust": (_PLAIN_FEDEM, "paper-dqn"),
    "fedavg": (_PLAIN_FEDEM._replace(components=1), "random"),
    "fedtrust": (
        _PLAIN_FEDEM._replace(components=1, hidden_units=2 * _PLAIN_FEDEM.hidden_units),
        "all",
    ),
}
METHODS = (*FEDERATED, *BASELINES)


class Trial(NamedTuple):
    """The result of one method with one seed."""

    method: str
    seed: int
    result: EmulationResult


def resolve_methods(names: Sequence[str]) -> list[str]:
    """The named methods, or all if none is named. Raises UserError for an unknown name."""
    if unknown := [name for name in names if name not in METHODS]:
        raise UserError(f"There is no method {unknown[0]!r}. Use one of: {', '.join(METHODS)}.")
    return list(dict.fromkeys(names or METHODS))


def run_trial(table: LabelledTable, method: str, config: EmulationConfig) -> Trial:
    """Train and test one method on the table, with the config's seed."""
    if method in BASELINES:
        return Trial(method, config.seed, BASELINES[method](table, config))
    hyperparameters, selector = FEDERATED[method]
    if method not in SELECTORS:  # the published methods have no masking
        config = config._replace(updates="plain")
    chosen = create_selector(selector, config.target)
    return Trial(
        method,
        config.seed,
        Emulation(table, config._replace(hyperparameters=hyperparameters), chosen).run(),
    )


def compare(
    table: LabelledTable,
    config: EmulationConfig,
    methods: Sequence[str],
    repeats: int,
    executor: Executor,
) -> list[Trial]:
    """Run each method with `repeats` consecutive seeds."""
    names = [method for method in methods for _ in range(repeats)]
    setups = [config._replace(seed=config.seed + n) for _ in methods for n in range(repeats)]
    trials = executor.map(run_trial, [table] * len(names), names, setups)
    return list(tqdm(trials, "training", len(names), unit=" runs", disable=None))


def summary(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Each method's mean figures over the seeds. A figure that any seed lacks is None."""
    rows = []
    for method, results in _by_method(trials).items():
        figures = [result.figures() for result in results]
        cells = {key: [each[key] for each in figures] for key in figures[0]}
        means = {key: None if None in got else float(np.mean(got)) for key, got in cells.items()}
        rows.append({"method": method, **means, "bytes": round(means["bytes"] or 0)})
    return rows


def write_report(report: Report, trials: Sequence[Trial], target: float) -> None:
    """Write the tables, the learning curves and a plot of the final rates."""
    rows = summary(trials)
    report.table("summary", rows)
    report.table("runs", [{"method": m, "seed": seed, **r.figures()} for m, seed, r in trials])
    report.table(
        "rounds",
        [
            {"method": method, "seed": seed, "round": number, "seconds": seconds, "bytes": sent}
            | {"accuracy": confusion.accuracy, "tpr": confusion.tpr, "fpr": confusion.fpr}
            for method, seed, result in trials
            for number, seconds, sent, confusion in result.curve
        ],
    )
    with report.plot("learning", 14, 5) as figure:
        axes = figure.subplots(1, 3, sharey=True)
        for at, (method, results) in enumerate(_by_method(trials).items()):
            if results[0].curve:
                curves = [[(*p[:3], p.confusion.accuracy or 0) for p in r.curve] for r in results]
                *costs, accuracy = np.mean(curves, axis=0).T
                for axis, cost in zip(axes, costs, strict=True):
                    axis.plot(cost, accuracy, "-" if at < len(SELECTORS) else "--", label=method)
        for axis, name in zip(axes, ("rounds", "simulated seconds", "bytes"), strict=True):
            axis.axhline(target, color="grey", linewidth=0.8, label="target")
            axis.set(xlabel=name, xscale="linear" if name == "rounds" else "log")
            axis.xaxis.set(major_formatter=EngFormatter(), minor_formatter=NullFormatter())
        axes[0].set(ylabel="accuracy on test rows")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    with report.plot("results", 12, 5) as figure:
        for axis, rate in zip(
            figure.subplots(1, 3, sharey=True), ("accuracy", "tpr", "fpr"), strict=True
        ):
            axis.plot([row[rate] for row in rows[::-1]], [row["method"] for row in rows[::-1]], "o")
            axis.set(xlabel=rate if rate == "accuracy" else rate.upper())
            axis.locator_params(axis="x", nbins=4)
            axis.grid(alpha=0.3)


def _by_method(trials: Sequence[Trial]) -> dict[str, list[EmulationResult]]:
    grouped: dict[str, list[EmulationResult]] = {}
    for trial in trials:
        grouped.setdefault(trial.method, []).append(trial.result)
    return grouped
