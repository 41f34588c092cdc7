"""Loads and saves the bundled network, which gives the log-odds of a scan or flood in a minute."""

from pathlib import Path

from sensegate_models import bundled
from sensegate_models.network import Network
from sensegate_models.runtimes.architectures import BinaryClassifier
from sensegate_models.runtimes.onnx_reader import read_onnx
from sensegate_models.traffic.features import FEATURE_NAMES

NETWORK_FILE = bundled.FOLDER / "traffic_trust.onnx"
_DESCRIPTION = (
    "Scores one minute of one device's network flows for scans and floods, from the features that "
    "SenseGate computes for it. Each metadata value is JSON."
)


def bundled_traffic_network() -> Network:
    """The pretrained network, which gateways use until a fleet has trained it further."""
    return read_onnx(NETWORK_FILE).network("network")


def save_network(network: Network, path: Path = NETWORK_FILE) -> None:
    """Write a network as a self-contained ONNX file, with the names of its features."""
    # Imported here because the agent's install has no `onnx` package.
    from sensegate_models.runtimes import onnx_writer

    graph = onnx_writer.binary_classifier_graph(BinaryClassifier(network, path))
    model = graph.model("traffic-trust", _DESCRIPTION, {"feature_names": FEATURE_NAMES})
    path.write_bytes(model.SerializeToString())
