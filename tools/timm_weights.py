"""What the writers of timm's networks share. They need only the weights, and no PyTorch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

from bench.paths import CACHE, cached

Weights = dict[str, NDArray[Any]]


class Builder:
    """Gathers nodes over weights that go by PyTorch's names. The input is "input"."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def has(self, layer: str) -> bool:
        return f"{layer}.weight" in self.weights

    def node(self, op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def conv(self, x: str, name: str, stride: int = 1, **attributes: Any) -> str:
        parameters = [key for key in (f"{name}.weight", f"{name}.bias") if key in self.weights]
        size = self.weights[f"{name}.weight"].shape[-1]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.node("Conv", name, [x, *parameters], **window, **attributes)

    def conv_norm(self, x: str, conv: str, norm: str, stride: int = 1, **attributes: Any) -> str:
        x = self.conv(x, conv, stride, **attributes)
        statistics = [f"{norm}.{key}" for key in ("weight", "bias", "running_mean", "running_var")]
        return self.node("BatchNormalization", norm, [x, *statistics])

    def classifier(self, pooled: str, layer: str, graph_name: str) -> onnx.ModelProto:
        """Ends the network with a linear layer."""
        features = self.node("Flatten", "features", [pooled])
        self.node("Gemm", "logits", [features, f"{layer}.weight", f"{layer}.bias"], transB=1)
        used = sorted({name for node in self.nodes for name in node.input} & self.weights.keys())
        classes = len(self.weights[f"{layer}.bias"])
        graph = helper.make_graph(
            self.nodes,
            graph_name,
            [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, ["N", 3, 224, 224])],
            [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["N", classes])],
            [numpy_helper.from_array(self.weights[name], name) for name in used],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def cached_model(repository: str, build: Callable[[Weights], onnx.ModelProto]) -> Path:
    """The ONNX file for a hub repository's weights, written on first use."""

    def make(path: Path) -> None:
        weights = load_file(hf_hub_download(repository, "model.safetensors"))
        path.write_bytes(build(weights).SerializeToString())

    return cached(CACHE / f"{Path(repository).name}.onnx", make)
