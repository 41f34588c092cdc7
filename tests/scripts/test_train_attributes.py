import subprocess
import sys
from pathlib import Path

from sensegate_models.attributes.meaning import Classifier, Clues
from sensegate_models.attributes.model import AttributeModel
from sensegate_models.runtimes import open_runtime

SCRIPT = Path(__file__).parents[2] / "scripts" / "train_attributes.py"


def test_one_command_trains_a_model_without_any_data(tmp_path):
    out = tmp_path / "model.npz"
    subprocess.run([sys.executable, SCRIPT, "--invented", "20000", "--out", out], check=True)
    classifier = Classifier(open_runtime(), AttributeModel.load(out))
    guesses = classifier.classify([Clues("Raumtemperatur", 21.5), Clues("temp_setpoint", 21.5)])
    assert [guess.attribute for guess in guesses] == ["temperature", "other"]
