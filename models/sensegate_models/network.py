"""The one network shape that every model uses: a perceptron with one hidden layer."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Activation = Literal["relu", "sigmoid"]


@dataclass(frozen=True, eq=False)
class Network:
    hidden_weights: Floats  # inputs x hidden
    hidden_bias: Floats
    output_weights: Floats  # hidden x outputs
    output_bias: Floats
    activation: Activation = "relu"

    def hidden(self, rows: Floats) -> Floats:
        summed = rows @ self.hidden_weights + self.hidden_bias
        return np.maximum(summed, 0) if self.activation == "relu" else sigmoid(summed)

    def logits(self, rows: Floats) -> Floats:
        return self.hidden(rows) @ self.output_weights + self.output_bias


def sigmoid(logits: Floats) -> Floats:
    # Written with tanh, which cannot overflow.
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits), dtype=np.float32)


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True), dtype=np.float32)
