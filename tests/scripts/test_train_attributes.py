import subprocess
import sys
from pathlib import Path

from sensegate_models.attributes.meaning import Classifier, Clues
from sensegate_models.attributes.model import AttributeModel
from sensegate_models.runtimes import open_runtime

REPOSITORY = Path(__file__).parents[2]


def test_one_command_trains_a_model_without_any_data(tmp_path):
    out = tmp_path / "model.npz"
    command = [sys.executable, "-m", "scripts.train_attributes", "--invented", "20000"]
    subprocess.run([*command, "--out", out], cwd=REPOSITORY, check=True)
    classifier = Classifier(open_runtime(), AttributeModel.load(out))
    guesses = classifier.classify([Clues("Raumtemperatur", 21.5), Clues("temp_setpoint", 21.5)])
    assert [guess.attribute for guess in guesses] == ["temperature", "other"]
