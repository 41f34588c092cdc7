"""A federated model's architecture and input encoding, which the cloud sends to gateways."""

from typing import Any, NamedTuple

from sensegate_models.federation.feature_encoding import (
    DEFAULT_FOURIER_FEATURES,
    FeatureEncoder,
    FourierFeature,
    NumericColumn,
)
from sensegate_models.federation.mixture import Mixture, MixtureShape, checked_shape
from sensegate_models.federation.quantization import MODEL_BITS, dequantize


class ModelSpec(NamedTuple):
    """A model's architecture and input encoding, which are fixed for a whole run.

    Attributes:
        shape: The sizes of the mixture's networks.
        encoder: Turns records into inputs. It is empty for a task whose features are fixed.
        positive_rate: The fraction of the fleet's rows that have label 1, or None if nodes are not
            to correct for their own class balance.
        weight_decay: That of local training.
    """

    shape: MixtureShape
    encoder: FeatureEncoder
    positive_rate: float | None
    weight_decay: float

    @classmethod
    def from_message(cls, message: Any) -> "ModelSpec":
        """Read and check a ModelSpec message of training.proto. Raises ValueError if it is invalid.

        The message has no static type here, because this package does not import protobuf.
        """
        shape = checked_shape(
            message.components, message.inputs, message.hidden, message.activation
        )
        numeric = [
            NumericColumn(c.name, c.mean, c.std, c.has_missing) for c in message.numeric_columns
        ]
        categories = tuple(message.categories.hashes) if message.HasField("categories") else None
        fourier = tuple(
            FourierFeature(one.frequency, one.is_cosine, one.amplitude)
            for one in message.fourier_features
        )
        encoder = FeatureEncoder(
            tuple(numeric),
            tuple(message.text_columns),
            categories,
            fourier or DEFAULT_FOURIER_FEATURES,
        )
        rate = message.positive_rate if message.HasField("positive_rate") else None
        if rate is not None and not 0 < rate < 1:
            raise ValueError("the model's rate of positive labels must be between 0 and 1")
        if encoder.width not in (0, shape.inputs):
            raise ValueError("the model's columns do not match its number of inputs")
        if not 0 <= message.weight_decay <= 1:
            raise ValueError("the weight decay must be from 0 to 1")
        return cls(shape, encoder, rate, message.weight_decay)

    def mixture(self, quantized: bytes) -> Mixture:
        """The model with these weights. Raises ValueError if they do not fit or are not finite."""
        return Mixture(self.shape, dequantize(quantized, MODEL_BITS, self.shape.size))
