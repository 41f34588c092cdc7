"""The classifiers that `study attributes` compares: ours, and the MSSI paper's three.

Each says which attribute, such as temperature, a message's field holds. The paper, "MSSI:
Middleware for Unified Semantic and Syntactic Interoperability in IoT", uses a perceptron, Gaussian
mixtures and naive Bayes.
"""

import warnings
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from sensegate_cloud.lab.studies.attributes.dataset import LabelledField
from sensegate_cloud.lab.studies.attributes.paper_features import paper_features
from sensegate_models.attributes.classifier import Classifier
from sensegate_models.attributes.model import AttributeModel
from sensegate_models.attributes.vocabulary import OTHER
from sensegate_models.network import Floats, softmax
from sensegate_models.runtimes import open_runtime

# The sizes that the paper found best.
_HIDDEN_UNITS = 25
_GAUSSIANS = 2
# Most letters never vary within a class, and a Gaussian needs some width.
_MIN_VARIANCE = 0.01


class Answers(NamedTuple):
    """One classifier's attribute and confidence for each test field."""

    attributes: list[str]
    confidences: list[float]


def sensegate_answers(
    test: Sequence[LabelledField], unlabelled: Collection[str], model: AttributeModel | None = None
) -> Answers:
    """The answers of our classifier, by default the bundled one.

    An attribute in `unlabelled`, which the table has no label for, counts as `other`.
    """
    predictions = Classifier(open_runtime(), model).classify([field.context for field in test])
    return Answers(
        [OTHER if one.attribute in unlabelled else one.attribute for one in predictions],
        [prediction.confidence for prediction in predictions],
    )


def paper_answers(
    train: Sequence[LabelledField], test: Sequence[LabelledField]
) -> dict[str, Answers]:
    """Each of the paper's classifiers learns `train`, and gives its likeliest answers."""
    scaler = StandardScaler(with_std=False)
    known, unseen = scaler.fit_transform(_features(train)), scaler.transform(_features(test))
    names, labels = np.unique([field.label for field in train], return_inverse=True)
    perceptron = MLPClassifier(
        (_HIDDEN_UNITS,), "logistic", alpha=0.01, learning_rate_init=0.02, random_state=0
    )
    bayes = GaussianNB(var_smoothing=_MIN_VARIANCE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        likelihoods = [_likelihood(known[labels == label], unseen) for label in range(len(names))]
        probabilities = {
            "paper-mlp": perceptron.fit(known, labels).predict_proba(unseen),
            "paper-gmm": softmax(np.column_stack(likelihoods)),
            "paper-naive-bayes": bayes.fit(known, labels).predict_proba(unseen),
        }
    return {
        model: Answers(names[probability.argmax(axis=1)].tolist(), probability.max(axis=1).tolist())
        for model, probability in probabilities.items()
    }


def _features(fields: Sequence[LabelledField]) -> Floats:
    return paper_features([(field.context.name, field.context.value) for field in fields])


def _likelihood(of_one_class: Floats, unseen: Floats) -> Floats:
    mixture = GaussianMixture(
        _GAUSSIANS, covariance_type="diag", reg_covar=_MIN_VARIANCE, random_state=0
    )
    # Doubling the rows changes no estimate, and lets a class have only one.
    mixture.fit(np.tile(of_one_class, (2, 1)).astype(float))
    return np.asarray(mixture.score_samples(unseen), np.float32)
