"""Loads and saves the three pretrained sensor-trust networks, each a self-contained ONNX file.

Each gives the log-odds that a two-hour window of one sensor's readings is faulty. The *window
network* is a perceptron that sees only that window's features. Gateways and fleets go on training
copies of it. The *recurrent network* also takes features of earlier windows and a hidden state, and
gives the main score and the type of fault. The *noise network* is a perceptron that gives a second
opinion on spikes and noise. Those two never change on site.
"""

from pathlib import Path
from typing import NamedTuple

from sensegate_models import bundled
from sensegate_models.network import Network
from sensegate_models.runtimes.architectures import BinaryClassifier, RecurrentClassifier
from sensegate_models.runtimes.onnx_reader import read_onnx
from sensegate_models.sensor_trust.fault_types import NETWORK_CLASSES, REASONS
from sensegate_models.sensor_trust.feature_names import ALL_FEATURES, WINDOW_FEATURES
from sensegate_models.sensor_trust.noise_features import NOISE_FEATURES

WINDOW_FILE = bundled.FOLDER / "sensor_trust_window.onnx"
RECURRENT_FILE = bundled.FOLDER / "sensor_trust.onnx"
NOISE_FILE = bundled.FOLDER / "sensor_trust_noise.onnx"

_WINDOW_DESCRIPTION = (
    "Scores one two-hour window of one sensor stream, from the features that SenseGate computes "
    "for it. Each metadata value is JSON."
)
_RECURRENT_DESCRIPTION = (
    "Scores one two-hour window of one sensor stream in the light of its earlier windows. Run it "
    "once for each window, in order. A gateway adds its own calibration to `logit`, and compares "
    "the sum with a threshold that it learns on site. Each metadata value is JSON."
)
_NOISE_DESCRIPTION = (
    "Scores one two-hour window of one sensor stream for spikes and noise, from the features that "
    "SenseGate computes for it. Each metadata value is JSON."
)


class TrustNetworks(NamedTuple):
    """The weights of the window network and of the recurrent network."""

    window: BinaryClassifier
    recurrent: RecurrentClassifier


def bundled_network() -> Network:
    """The pretrained window network, from which training on site and in a fleet starts."""
    return read_onnx(WINDOW_FILE).network("network")


def load_networks() -> TrustNetworks:
    """Read the window and recurrent networks from the files that ship with the package."""
    recurrent = read_onnx(RECURRENT_FILE)
    return TrustNetworks(
        BinaryClassifier(bundled_network(), WINDOW_FILE),
        RecurrentClassifier(
            recurrent.network("encoder"), recurrent.network("cell"), RECURRENT_FILE
        ),
    )


def load_noise_network() -> BinaryClassifier:
    """Read the pretrained noise network from the file that ships with the package."""
    return BinaryClassifier(read_onnx(NOISE_FILE).network("network"), NOISE_FILE)


def save_noise_network(network: BinaryClassifier, folder: Path = bundled.FOLDER) -> None:
    """Write the noise network, with the names of its features as metadata."""
    from sensegate_models.runtimes import onnx_writer  # the agent's install has no `onnx` package

    model = onnx_writer.binary_classifier_graph(network).model(
        "sensor-trust-noise", _NOISE_DESCRIPTION, {"feature_names": NOISE_FEATURES}
    )
    (folder / NOISE_FILE.name).write_bytes(model.SerializeToString())


def save_networks(networks: TrustNetworks, folder: Path = bundled.FOLDER) -> None:
    """Write both networks, with the names of their features and classes as metadata."""
    # Imported here because the agent's install has no `onnx` package.
    from sensegate_models.runtimes import onnx_writer

    window = onnx_writer.binary_classifier_graph(networks.window).model(
        "sensor-trust-window", _WINDOW_DESCRIPTION, {"feature_names": WINDOW_FEATURES}
    )
    labels = [REASONS[fault] for fault in NETWORK_CLASSES]
    recurrent = onnx_writer.recurrent_classifier_graph(networks.recurrent).model(
        "sensor-trust", _RECURRENT_DESCRIPTION, {"feature_names": ALL_FEATURES, "labels": labels}
    )
    (folder / WINDOW_FILE.name).write_bytes(window.SerializeToString())
    (folder / RECURRENT_FILE.name).write_bytes(recurrent.SerializeToString())
