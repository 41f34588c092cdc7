import subprocess
import sys
from pathlib import Path

import pytest

from sensegate_models.attributes.classifier import Classifier, FieldContext
from sensegate_models.attributes.model import AttributeModel
from sensegate_models.runtimes import open_runtime

REPOSITORY = Path(__file__).parents[2]


@pytest.mark.slow
def test_one_command_trains_a_model_without_any_data(tmp_path):
    out = tmp_path / "model.onnx"
    command = [sys.executable, "-m", "scripts.train_attributes", "--invented", "20000"]
    subprocess.run([*command, "--out", out], cwd=REPOSITORY, check=True)
    classifier = Classifier(open_runtime(), AttributeModel.load(out))
    predictions = classifier.classify(
        [FieldContext("Raumtemperatur", 21.5), FieldContext("temp_threshold", 21.5)]
    )
    assert [prediction.attribute for prediction in predictions] == ["temperature", "other"]
