"""Write the ONNX graphs that run every SenseGate network."""

import onnx
from onnx import TensorProto, helper

from sensegate_models import bundled

SHAPES = {
    "rows": ["batch", "inputs"],
    "hidden_weights": ["inputs", "hidden"],
    "hidden_bias": ["hidden"],
    "output_weights": ["hidden", "outputs"],
    "output_bias": ["outputs"],
}


def build(activation: str) -> onnx.ModelProto:
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["rows", "hidden_weights", "hidden_bias"], ["summed"]),
            helper.make_node(activation.title(), ["summed"], ["active"]),
            helper.make_node("Gemm", ["active", "output_weights", "output_bias"], ["logits"]),
        ],
        f"network_{activation}",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPES[name]) for name in SHAPES],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "outputs"])],
    )
    # onnx's own default opset is newer than onnxruntime accepts.
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


if __name__ == "__main__":
    for activation in ("relu", "sigmoid"):
        onnx.save(build(activation), bundled.FOLDER / f"network_{activation}.onnx")
