"""The model that a run starts from, for each task."""

from collections.abc import Callable, Sequence

import numpy as np

from sensegate_models.errors import UserError
from sensegate_models.federation.columns import ColumnSummary, Encoding, agree
from sensegate_models.federation.mixture import Mixture, mixture_around, random_mixture
from sensegate_proto.v1.training_pb2 import DataSummary

Start = Callable[[Sequence[DataSummary], np.random.Generator], tuple[Mixture, Encoding]]


def _sensor_trust(_: Sequence[DataSummary], rng: np.random.Generator) -> tuple[Mixture, Encoding]:
    from sensegate_models.sensor_trust import bundled_network

    return mixture_around(bundled_network(), rng), Encoding()


def _traffic_trust(
    summaries: Sequence[DataSummary], rng: np.random.Generator
) -> tuple[Mixture, Encoding]:
    encoding = agree(
        ColumnSummary(each.name, each.texts, each.numbers, each.total, each.total_of_squares)
        for summary in summaries
        for each in summary.columns
    )
    if not encoding.width:
        raise UserError(
            "The flow records have no columns to learn from. Check `drop` in the gateways' configs."
        )
    return random_mixture(encoding.width, rng), encoding


STARTS: dict[str, Start] = {"sensor-trust": _sensor_trust, "traffic-trust": _traffic_trust}
