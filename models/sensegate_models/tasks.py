"""The table of federated training tasks, which both the agent and the cloud read.

A task is a model that gateways can train together, such as the detector of faulty sensors.
To add a task, write one module in the agent's `tasks` package, and add its line here.
"""

from collections.abc import Callable
from typing import NamedTuple

from sensegate_common.errors import UserError
from sensegate_models.network import Network
from sensegate_models.sensor_trust import bundled_network
from sensegate_models.traffic.network import bundled_traffic_network


class TaskSpec(NamedTuple):
    """What is declared of a task outside its own module.

    Attributes:
        settings: Its settings class, as "module:Class" within the agent's `tasks` package.
        pretrained: Loads the network that a run starts from. Without one, or if a gateway has a
            labelled table, a run starts from random weights for the columns that gateways describe.
        learning_rate_scale: Multiplies the learning rate. Pretrained weights need a lower one.
    """

    settings: str
    pretrained: Callable[[], Network] | None = None
    learning_rate_scale: float = 1.0


TASK_SPECS = {
    "sensor-trust": TaskSpec("sensor_trust:SensorTrustSettings", bundled_network, 0.4),
    "traffic-trust": TaskSpec("traffic_trust:TrafficTrustSettings", bundled_traffic_network),
}


def require_task(name: str) -> TaskSpec:
    """The task of this name. Raises UserError if there is none."""
    if name not in TASK_SPECS:
        raise UserError(f"There is no task {name!r}. Use {' or '.join(TASK_SPECS)}.")
    return TASK_SPECS[name]
