"""The default selector: a deep Q-network picks one of a few sampling rules for each round.

The network is trained beforehand with stable-baselines3 (lab/simulation/selector_training.py).
Acting greedily is one small forward pass, which is done in numpy so that the server needs no torch.

DQN: Mnih et al., "Human-level control through deep reinforcement learning", Nature, 2015. Its use
for selection follows FEDQ-Trust, whose own form is in paper_dqn.py.
"""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from sensegate_cloud.selection.sampling_rules import RULES, STATE_SIZE, FleetFeatures
from sensegate_cloud.selection.selector import RoundContext, Selection, Selector
from sensegate_common.errors import UserError
from sensegate_models import bundled
from sensegate_models.network import Network

BUNDLED_WEIGHTS = bundled.FOLDER / "selector.npz"
CUSTOM_WEIGHTS_NAME = "selector.npz"  # in a cloud's state folder, where it replaces the bundled one


class DqnSelector(Selector):
    """Applies the sampling rule that has the highest Q-value for the fleet's state.

    Args:
        weights: An .npz file of the Q-network's arrays, under the names of `Network`'s fields.
    """

    def __init__(self, weights: Path = BUNDLED_WEIGHTS) -> None:
        try:
            with np.load(weights, allow_pickle=False) as tensors:
                self._q_network = Network(**tensors)
            values = self._q_network.logits(np.ones(STATE_SIZE, np.float32))
            if values.shape != (len(RULES),) or not np.isfinite(values).all():
                raise ValueError("it does not give one finite value for each rule")
        except (OSError, EOFError, ValueError, TypeError, BadZipFile) as error:
            raise UserError(
                f"{weights} is not a selector of this version of SenseGate: {error}. "
                "Remove it, or make it again with `sensegate train selector`."
            ) from None

    def select(self, context: RoundContext, rng: np.random.Generator) -> Selection:
        if len(context.nodes) <= context.per_round:  # every rule asks them all
            return Selection([node.name for node in context.nodes], len(context.nodes))
        view = FleetFeatures(context)
        action = int(self._q_network.logits(view.state()).argmax())
        return view.choose(list(RULES.values())[action], rng)
