"""Checkpoints and models that the first release stored still open, and mean the same.

That release wrote the sample, in a four-round run on `made_up_flows(300)`. It never changes.
"""

import json
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest

from sensegate_edge.store.counters import ModelInUse
from sensegate_models.federation.frames import frame_from_records
from sensegate_proto.v1.runs_pb2 import Checkpoint
from support.federation import made_up_flows, new_run, open_context, traffic_gateway

SAMPLE = json.loads(Path(__file__).with_name("stored_training_sample.json").read_text())


async def test_a_stored_checkpoint_resumes_and_trains_on_as_that_release_did(tmp_path):
    before, after = (
        Checkpoint.FromString(b64decode(SAMPLE[f"checkpoint_after_round_{n}"])) for n in (2, 4)
    )
    task, _ = await traffic_gateway(tmp_path, made_up_flows(300))
    run = new_run({"only": task}, rounds=4)
    run.resume(before)
    assert run.checkpoint() == before
    for _ in range(2):
        await run.run_round()
    start, ours, stored = (
        np.frombuffer(one.weights, "<f4") for one in (before, run.checkpoint(), after)
    )
    # The server's momentum has changed since, so the steps agree in direction, but not in length.
    assert np.corrcoef(ours - start, stored - start)[0, 1] > 0.9
    assert run.best.round.accuracy >= after.best.round.accuracy


async def test_a_gateways_stored_model_gives_the_same_probabilities(tmp_path):
    journal = open_context(tmp_path).journal
    journal.save("model/traffic-trust", b64decode(SAMPLE["gateway_model"]))
    await journal.commit()
    journal.close()
    task, context = await traffic_gateway(tmp_path)
    assert context.journal.counters.get(ModelInUse, "traffic-trust").version == 3
    encoder = task.model.spec.encoder
    rows = encoder.encode(frame_from_records(made_up_flows(5, seed=1), encoder.names))
    assert task.model.predict_proba(rows) == pytest.approx(SAMPLE["probabilities"], abs=1e-5)
