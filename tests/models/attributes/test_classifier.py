from dataclasses import replace
from math import log1p

import pytest

from sensegate_models.attributes.classifier import AttributeClassifier, AttributeModel
from sensegate_models.attributes.paper_features import paper_features
from sensegate_models.attributes.usual_names import USUAL_NAMES
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

EXAMPLES = [("Temperature", 21.5), ("humidity", 40), ("co2", 600), ("firmware", "1.2.0")]


def test_features_count_letters_and_describe_the_value():
    counted, dated, with_unit = paper_features(
        [("A_b-a 2", -3), ("t", "2024-01-31T15:05:00Z"), ("t", "21.5 °C")]
    )
    assert counted[:26].tolist() == [2, 1] + [0] * 24
    assert counted[26:] == pytest.approx([0, 0, 0, -log1p(3), log1p(ord("-") + ord("3"))])
    assert dated[26:29].tolist() == [1, 1, 0]
    assert with_unit[26:29].tolist() == [0, 0, 1]


def test_the_bundled_model_has_the_papers_shape_and_our_vocabulary():
    model = AttributeModel.load()
    assert model.network.hidden_weights.shape == (31, 25)
    assert {*model.labels, *USUAL_NAMES.values()} <= set(STANDARD)


@pytest.mark.parametrize("runtime", ["onnx", "numpy"])
def test_each_runtime_names_plain_fields(runtime):
    guesses = AttributeClassifier(open_runtime(runtime), AttributeModel.load()).classify(EXAMPLES)
    assert [guess.attribute for guess in guesses] == ["temperature", "humidity", "co2", "other"]


def test_a_guess_below_the_threshold_is_other():
    doubting = replace(AttributeModel.load(), threshold=1.1)
    guesses = AttributeClassifier(open_runtime(), doubting).classify(EXAMPLES)
    assert {guess.attribute for guess in guesses} == {"other"}
