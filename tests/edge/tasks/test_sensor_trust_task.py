"""The sensor-trust task gives the scorer a model that detects faults."""

import numpy as np
import pytest

from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.store.counters import ModelInUse
from sensegate_edge.tasks.sensor_trust import SensorTrustSettings
from sensegate_models.federation.feature_encoding import FeatureEncoder
from sensegate_models.federation.fedem import Personalisation
from sensegate_models.federation.mixture import mixture_from_network
from sensegate_models.network import sigmoid
from sensegate_models.sensor_trust import bundled_network
from support.federation import federate, open_context, scorer_with_history


class WatchedScorer(Scorer):
    model = None

    def use_model(self, predict):
        self.model = predict
        super().use_model(predict)


def gateway(folder, hours=0, seed=0):
    context = open_context(folder)
    scorer = scorer_with_history(context, hours, seed, WatchedScorer)
    return SensorTrustSettings().open(context, scorer, ()), scorer, context


@pytest.mark.slow
async def test_the_fleets_model_is_put_to_use_and_survives_a_restart(tmp_path):
    (first, scorer, context), (second, _, _) = (gateway(tmp_path / str(n), 48, n) for n in range(2))
    results = await federate({"a": first, "b": second}, "sensor-trust", rounds=5)
    assert results[-1].accuracy > 0.9
    features, labels, _ = scorer.training_rows()
    assert ((scorer.model(features) > 0.5) == labels).mean() > 0.9
    context.journal.close()

    _, restarted, context = gateway(tmp_path / "0")
    assert (restarted.model(features) == scorer.model(features)).all()
    assert context.journal.counters.get(ModelInUse, "sensor-trust").version == 1


async def test_a_model_is_judged_by_final_verdicts_and_calibrated_to_add_no_false_alarms(tmp_path):
    task, scorer, _ = gateway(tmp_path, 36)
    _, held_out, current, replay = await task.load_data(FeatureEncoder())
    sound = held_out.labels == 0
    assert (current[sound] > 0.5).mean() < 0.02 < 0.5 < (current[~sound] > 0.5).mean()
    margins, _ = scorer.training_margins()
    assert current == pytest.approx(sigmoid(margins[scorer.training_rows()[2]]), abs=1e-4)

    def offset_for(extra_logit):
        mixture = mixture_from_network(bundled_network(), np.random.default_rng(0))
        mixture.layers.output_bias[:] += extra_logit
        return replay.calibrate(mixture, Personalisation(np.full(2, 0.5, "f4"))).logit_offset

    assert offset_for(-1) == 0
    assert offset_for(1) == pytest.approx(-1, abs=0.3)
