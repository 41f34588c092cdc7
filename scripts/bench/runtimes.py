"""Measures the CPU time of the bundled models in each runtime: python -m scripts.bench.runtimes"""

import time
import timeit
from functools import partial

import click
import numpy as np

from sensegate_models.attributes.model import AttributeModel
from sensegate_models.runtimes import RUNTIMES, installed_package, open_runtime
from sensegate_models.sensor_trust.networks import load_networks

_FEATURES = 60  # of a field


@click.command()
def main() -> None:
    """Print the best of five runs. Set OPENBLAS_NUM_THREADS=1, as the agent does."""
    rng, classifier = np.random.default_rng(0), AttributeModel.load()
    network = load_networks().recurrent
    fields = rng.integers(0, len(classifier.vectors), (5000, _FEATURES)).tolist()
    windows = rng.random((256, len(network.encoder.hidden_weights)), np.float32)
    state = np.zeros((len(windows), network.hidden_size), np.float32)
    for name in filter(installed_package, RUNTIMES):
        runtime = open_runtime(name)
        classify, score = classifier.predictor(runtime), runtime.load_model(network)
        for work, call in (
            ("5 fields", partial(classify, fields[:5])),
            ("5,000 fields", partial(classify, fields)),
            ("256 windows", partial(score, windows, state)),
        ):
            seconds = min(timeit.repeat(call, timer=time.process_time, number=1, repeat=5))
            click.echo(f"{name:<8}{work:<14}{1000 * seconds:.3f} ms")


if __name__ == "__main__":
    main()
