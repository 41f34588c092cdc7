"""`emulate table` and `study federation`, on synthetic tables."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner

from sensegate_cloud.cli.main import sensegate
from sensegate_cloud.lab.simulation.simulated_fleet import draw_timings
from sensegate_cloud.lab.simulation.synthetic import synthetic_table
from sensegate_cloud.lab.simulation.table_emulation import Emulation, EmulationConfig, partition
from sensegate_cloud.lab.simulation.table_loading import load_table, without_duplicates
from sensegate_cloud.lab.studies.federation import METHODS
from sensegate_cloud.selection.registry import create_selector
from sensegate_edge.tasks.flow_files import flow_messages, is_published_layout
from support.federation import made_up_flows

SMALL = ["--label", "class", "--nodes", "12", "--per-round", "4", "--json"]


def run(*arguments):
    return CliRunner().invoke(sensegate, list(map(str, arguments)))


def messy_table(path, delimiter=","):
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(["Flow ID", "Dst IP", "Stamp", " Bytes", "Proto", "Rate", " Class"])
        for n, one in enumerate(made_up_flows(4000)):
            size = f"{one['bytes']:.2f}".replace(".", "," if delimiter == ";" else ".")
            about = [f"f{n}", f"10.0.0.{n % 9}", f"03/07/2017 08:{n % 60:02}"]
            label = ("DDoS", "Bot")[n % 2] if one["label"] else "BENIGN"
            writer.writerow([*about, size, one["proto"], ("Infinity", "", 3)[n % 3], label])
    return path


def test_a_messy_table_is_learned_with_the_defaults_however_it_was_saved(tmp_path):
    first, second = (
        run("emulate", "table", messy_table(tmp_path / "t.csv", mark), *SMALL, "--rounds", 10)
        for mark in ",;"
    )
    assert first.stdout == second.stdout
    figures = json.loads(first.stdout)
    assert figures["accuracy"] > 0.97
    assert figures["seconds_to_target"] == figures["rounds_to_target"] <= 10
    assert "'dst ip', 'flow id', 'rate', 'stamp'" in first.stderr  # the rate is constant


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--label nope", "no column 'nope'"),
        ("--label proto", "--benign"),
        ("--drop x", "no column"),
    ],
)
def test_a_mistake_is_named(tmp_path, options, cause):
    result = run("emulate", "table", messy_table(tmp_path / "t.csv"), *SMALL, *options.split())
    assert cause in str(result.exception)


def test_the_split_and_the_uneven_fleet():
    rng, labels = np.random.default_rng(0), np.arange(50_000) % 2 == 0
    partitions = partition(labels, 100, rng)
    assert sorted(np.concatenate([rows for pair in partitions for rows in pair])) == list(
        range(50_000)
    )
    assert sum(len(test) for _, test in partitions) == 10_000
    assert np.std([labels[rows].mean() for rows, _ in partitions if len(rows)]) > 0.3
    drops = [one.drop_rate for one in draw_timings("uneven", [100] * 100, rng)]
    assert (drops.count(0.5), drops.count(0.02)) == (20, 80)


def test_rows_that_differ_only_in_an_identifier_are_kept_once(tmp_path):
    rows = [f"flow-{n},{n % 30},{('tcp', 'udp')[n % 4 // 2]},{n % 2}" for n in range(300)]
    (tmp_path / "t.csv").write_text("\n".join(["uid,bytes,proto,label", *rows]))
    table = without_duplicates(load_table(tmp_path / "t.csv", "label"))
    assert len(table.labels) == table.frame.rows == 60 and "240 rows repeat" in table.notes[-1]


def test_test_rows_have_no_part_in_training_selection_or_promotion():
    table = synthetic_table(6000, np.random.default_rng(0))
    config, models = EmulationConfig(20, 4, 10, "uneven"), []
    for spoil in (False, True):
        emulation = Emulation(table, config, create_selector("dqn"))
        emulation.run()
        models.append(emulation.server.best.quantized)
        if not spoil:
            table.frame.logs[:, np.concatenate([test for _, test in emulation.partitions])] = 9
    assert models[0] == models[1]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["mislabel", "scale", "reverse"])
def test_a_faulty_fifth_does_little_harm(fault):
    table, config = synthetic_table(20_000, np.random.default_rng(1)), EmulationConfig(30, 8, 20)
    clean = Emulation(table, config, create_selector("dqn"))
    clean.run()
    harmed = Emulation(table, config._replace(fault=fault), create_selector("dqn")).run()
    assert (
        harmed.confusion.accuracy > clean.test_delivered(~clean.is_fault_candidate).accuracy - 0.015
    )


def test_the_publishers_layouts_load(tmp_path):
    raw = tmp_path / "unsw" / "UNSW-NB15_1.csv"
    raw.parent.mkdir()
    row = "\ufeff10.0.0.1,0x000b,10.0.0.2,53,udp,CON," + "1," * 41
    raw.write_text(f"{row},0\n{row[1:]} Fuzzers,1\n")
    (raw.parent / "NUSW-NB15_features.csv").write_text("No.,Name\n1,srcip\n")
    for name in ("Bell/benign_traffic", "Bell/mirai_attacks/ack", "demonstrate_structure"):
        (tmp_path / "baiot" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "baiot" / f"{name}.csv").write_text("MI_dir_L5_weight,H_L5_mean\n1.5,60\n")
    for path in (raw, raw.parent, tmp_path / "baiot"):
        assert is_published_layout(path)
        assert load_table(path, "label").labels.tolist() == [False, True]
    attack = json.loads(list(flow_messages(tmp_path / "baiot", "flows/x", 0))[1].payload)
    assert (attack["device"], attack["label"], attack["H_L5_mean"]) == ("Bell", 1, 60)


@pytest.mark.slow
def test_the_study_compares_every_method(tmp_path):
    table = messy_table(tmp_path / "t.csv")
    result = run("study", "federation", table, *SMALL, "--rounds", 6, "--out", tmp_path / "out")
    rows = json.loads(result.stdout)
    assert [row["method"] for row in rows] == list(METHODS)
    assert all(row["accuracy"] > 0.8 for row in rows)
    assert {"learning.png", "results.png", "rounds.csv"} < {p.name for p in tmp_path.glob("out/*")}
