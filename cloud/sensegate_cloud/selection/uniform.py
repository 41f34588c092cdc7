"""Every node has the same chance."""

from collections.abc import Sequence

import numpy as np

from sensegate_cloud.selection.selector import NodeRecord


class RandomSelector:
    def select(
        self, nodes: Sequence[NodeRecord], count: int, progress: float, rng: np.random.Generator
    ) -> list[str]:
        return sorted(nodes[index].name for index in rng.permutation(len(nodes))[:count])
