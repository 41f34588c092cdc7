"""One suite for all the inference runtimes, which must agree with torch and with each other."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from scripts.build_onnx_graphs import write_graphs

from sensegate_common.errors import UserError
from sensegate_models import bundled, runtimes
from sensegate_models.attributes.model import AttributeModel
from sensegate_models.federation.mixture import MixtureShape, mixture_from_network, random_mixture
from sensegate_models.network import WEIGHT_NAMES, Network
from sensegate_models.runtimes import RUNTIMES, open_runtime
from sensegate_models.runtimes.onnx_reader import read_onnx
from sensegate_models.sensor_trust import bundled_network
from sensegate_models.sensor_trust.networks import load_networks

MODELS = {
    "attributes": lambda _: AttributeModel.load().network,
    "sensor trust": lambda _: bundled_network(),
    "selector": lambda _: Network(**np.load(bundled.FOLDER / "selector.npz")),
    "federated sensor trust": lambda rng: mixture_from_network(bundled_network(), rng).fused(),
    "federated traffic trust": lambda rng: random_mixture(MixtureShape(3, 190, 48), rng).fused(),
    "a component, as a view": lambda rng: random_mixture(MixtureShape(2, 9, 4), rng).networks()[1],
}


@pytest.mark.parametrize("name", RUNTIMES)
@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
@pytest.mark.parametrize("batch", [0, 1, 100, 2500])
def test_every_runtime_agrees_with_torch(name, activation, batch):
    chance = np.random.default_rng(0)
    shapes = [(batch, 7), (7, 5), (5,), (5, 3), (3,)]
    rows, *weights = arrays = [chance.normal(size=shape).astype(np.float32) for shape in shapes]
    x, w0, b0, w1, b1 = map(torch.from_numpy, arrays)
    expected = getattr(torch, activation)(x @ w0 + b0) @ w1 + b1
    forward = open_runtime(name).load(Network(*weights, activation))
    np.testing.assert_allclose(forward(rows), expected.numpy(), atol=1e-4)


@pytest.mark.parametrize("name", ["onnx", "tflite"])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_gives_the_same_verdicts_as_batches_change(name, model):
    chance = np.random.default_rng(0)
    network = MODELS[model](chance)
    forward = open_runtime(name).load(network)
    for batch in (1, 300, 300, 2, 1500, 1):
        rows = chance.normal(size=(batch, len(network.hidden_weights))).astype(np.float32)
        logits, expected = forward(rows), network.logits(rows)
        np.testing.assert_allclose(logits, expected, atol=1e-4, rtol=1e-4)
        assert (logits.argmax(axis=1) == expected.argmax(axis=1)).all()
        assert ((logits > 0) == (expected > 0)).all()


def perceptron(network, rows):
    weights = [torch.tensor(getattr(network, name)) for name in WEIGHT_NAMES]
    return (rows @ weights[0] + weights[1]).relu() @ weights[2] + weights[3]


def attribute_case(batch, rng):
    """A bundled model, inputs for it, and the outputs that torch computes."""
    model = AttributeModel.load().architecture()
    ids = rng.integers(len(model.embeddings), size=(batch, 40))
    ids[np.arange(40) >= rng.integers(41, size=(batch, 1))] = -1
    table = torch.tensor(model.embeddings).float()
    bag = (table[ids] * torch.tensor(ids >= 0)[..., None]).sum(dim=1)
    return model, [ids], [perceptron(model.network, bag).softmax(dim=1)]


def window_case(batch, rng):
    model = load_networks().window
    features = rng.normal(size=(batch, len(model.network.hidden_weights))).astype("f4")
    logit = perceptron(model.network, torch.tensor(features))[:, 0]
    return model, [features], [logit, logit.sigmoid()]


def recurrent_case(batch, rng):
    model = load_networks().recurrent
    features = rng.normal(size=(batch, len(model.encoder.hidden_weights))).astype("f4")
    state = rng.uniform(-1, 1, (batch, model.hidden_size)).astype("f4")
    embedding = perceptron(model.encoder, torch.tensor(features)).relu()
    outputs = perceptron(model.cell, torch.hstack([embedding, torch.tensor(state)]))
    logit, classes, gate, candidate = outputs.split(model.cell_output_sizes, dim=1)
    next_state = torch.lerp(torch.tensor(state), candidate.tanh(), gate.sigmoid())
    return model, [features, state], [logit[:, 0], classes.softmax(dim=1), next_state]


@pytest.mark.parametrize("name", RUNTIMES)
@pytest.mark.parametrize("case", [attribute_case, window_case, recurrent_case])
@pytest.mark.parametrize("batch", [1, 1500])
def test_every_runtime_runs_the_whole_bundled_models_as_torch_does(name, case, batch):
    model, inputs, expected = case(batch, np.random.default_rng(0))
    for source in (model, replace(model, onnx_file=None)):
        outputs = open_runtime(name).load_model(source)(*inputs)
        for output, wanted in zip(outputs, expected, strict=True):
            assert output.dtype == np.float32
            np.testing.assert_allclose(output, wanted.numpy(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("case", [attribute_case, window_case, recurrent_case])
def test_onnx_runtime_runs_the_file_and_nothing_in_numpy(case, monkeypatch):
    model, inputs, expected = case(2, np.random.default_rng(0))
    monkeypatch.delattr(type(model), "compose")
    assert len(open_runtime("onnx").load_model(model)(*inputs)) == len(expected)


def test_the_bundled_graphs_match_the_code_that_builds_them(tmp_path):
    write_graphs(tmp_path)
    built, shipped = (
        {path.name: onnx.load(path) for path in folder.glob("*.onnx")}
        for folder in (tmp_path, bundled.FOLDER)
    )
    assert built.keys() == shipped.keys()
    stale = [name for name in built if built[name] != shipped[name]]
    assert not stale, "run scripts/build_onnx_graphs.py"


@pytest.mark.parametrize("path", sorted(bundled.FOLDER.glob("*.onnx")), ids=lambda path: path.name)
def test_weights_are_read_as_the_onnx_package_reads_them(path):
    model, contents = onnx.load(path), read_onnx(path)
    expected = {one.name: onnx.numpy_helper.to_array(one) for one in model.graph.initializer}
    np.testing.assert_equal(contents.tensors, expected)
    assert contents.metadata == {entry.key: entry.value for entry in model.metadata_props}


@pytest.mark.parametrize("name", ["onnx", "numpy"])
def test_the_bundled_models_load_without_the_onnx_package(name):
    program = f"""
import sys
sys.modules["onnx"] = None
from sensegate_models.attributes.model import AttributeModel
from sensegate_models.runtimes import open_runtime
from sensegate_models.sensor_trust.site_model import SiteModel
SiteModel(open_runtime({name!r}))
print(round(AttributeModel.load().predictor(open_runtime({name!r}))([[1, 2]]).sum()))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1\n", "")


@pytest.mark.parametrize("name", RUNTIMES)
def test_threads_may_share_a_model_and_pass_strided_rows(name):
    network = bundled_network()
    rows = np.random.default_rng(0).normal(size=(400, len(network.hidden_weights))).astype("f4")
    batches = [rows[:size:2] for size in range(1, 400)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(open_runtime(name).load(network), batches))
    for batch, logits in zip(batches, results, strict=True):
        np.testing.assert_allclose(logits, network.logits(batch), atol=1e-4, rtol=1e-4)


def test_numpy_is_the_default():
    assert open_runtime() is open_runtime("numpy")


def test_a_runtime_that_is_not_installed_is_refused(monkeypatch):
    monkeypatch.setattr(runtimes, "find_spec", {"ai_edge_litert", "numpy"}.__contains__)
    with pytest.raises(UserError, match="Use auto, tflite, numpy"):
        open_runtime("onnx")


def test_an_unknown_runtime_lists_the_choices():
    with pytest.raises(UserError, match="onnx"):
        open_runtime("cuda")
