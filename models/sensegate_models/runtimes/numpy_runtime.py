"""The plain forward pass, for machines that have no other runtime."""

from sensegate_models.network import Network
from sensegate_models.runtimes import Forward


def load(network: Network) -> Forward:
    return network.logits
