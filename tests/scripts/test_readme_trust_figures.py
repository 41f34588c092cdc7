"""Guards the README's figures for other people's injected faults, by the benchmark's method."""

import pandas as pd
import pytest
from scripts.bench import trust_cases, trust_data, trust_methods, trust_readings

SEEDS = 3


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("name", "claimed_recall", "noise"),
    [("faults_intel", 0.99, 0.01), ("faults_sensorscope", 0.78, 0.02)],
    ids=["indoors", "in the Alps"],
)
def test_injected_faults_are_caught_with_few_false_alarms(shared_data, name, claimed_recall, noise):
    path = shared_data / "sensors" / f"{name}.csv.gz"
    windows = pd.concat(
        trust_cases.outcomes(case, trust_methods.sensegate(case.table, case.until)).assign(
            seed=seed
        )
        for seed in range(SEEDS)
        for case in trust_cases.spliced(path, seed)
    )
    faulty, clean = windows[windows["faulty"]], windows[~windows["faulty"]]
    recall = faulty.groupby(["seed", "kind"])["alarm"].mean().groupby("kind").mean().mean()
    false_alarms = clean.groupby("seed")["alarm"].mean().mean()
    print(f"{name}: {recall:.1%} caught, {false_alarms:.1%} false alarms")
    assert recall == pytest.approx(claimed_recall, abs=noise)
    assert false_alarms < 0.02


@pytest.mark.slow
def test_an_office_raises_no_alert_and_most_of_its_glitches_are_left_out(shared_data, monkeypatch):
    monkeypatch.setattr(trust_data, "BUILDINGS", {"office": trust_data.BUILDINGS["UCI office"]})
    [sound] = trust_readings.sound(shared_data, 1)
    assert sound["alerts"] == 0
    assert float(sound["untrusted"].rstrip("%")) < 0.1
    settled, *_ = trust_readings.glitches(shared_data, 1)
    assert float(settled["caught"].rstrip("%")) > 95
