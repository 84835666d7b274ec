"""Writes one of timm's pretrained ResNets as ONNX, straight from its safetensors weights.

python tools/timm_resnet.py timm/resnet50.a1_in1k    # prints the path of the cached file
"""

import argparse
import os
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "octet"
DOWNLOAD_ERRORS = (OSError, EntryNotFoundError, HfHubHTTPError)


class ResNetBuilder:
    """Follows the weights' names, which give the depth and the kind of block."""

    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def node(self, op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def conv_norm(self, x: str, conv: str, norm: str, stride: int) -> str:
        weight = f"{conv}.weight"
        size = self.weights[weight].shape[-1]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = self.node("Conv", conv, [x, weight], **window)
        statistics = [f"{norm}.{key}" for key in ("weight", "bias", "running_mean", "running_var")]
        return self.node("BatchNormalization", norm, [x, *statistics])

    def block(self, x: str, name: str, stride: int) -> str:
        strides = [1, stride, 1] if f"{name}.conv3.weight" in self.weights else [stride, 1]
        y = x
        for i, step in enumerate(strides, start=1):
            y = self.conv_norm(y, f"{name}.conv{i}", f"{name}.bn{i}", step)
            if i < len(strides):
                y = self.node("Relu", f"{name}.relu{i}", [y])
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.node("Relu", name, [self.node("Add", f"{name}.add", [y, x])])

    def model(self) -> onnx.ModelProto:
        x = self.node("Relu", "relu", [self.conv_norm("input", "conv1", "bn1", 2)])
        x = self.node("MaxPool", "pool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, 5):
            index = 0
            while f"layer{stage}.{index}.conv1.weight" in self.weights:
                x = self.block(x, f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1)
                index += 1
        x = self.node("Flatten", "features", [self.node("GlobalAveragePool", "average", [x])])
        self.node("Gemm", "logits", [x, "fc.weight", "fc.bias"], transB=1)

        used = sorted({name for node in self.nodes for name in node.input} & self.weights.keys())
        classes = len(self.weights["fc.bias"])
        graph = helper.make_graph(
            self.nodes,
            "resnet",
            [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, ["N", 3, 224, 224])],
            [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["N", classes])],
            [numpy_helper.from_array(self.weights[name], name) for name in used],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def cached_resnet(repository: str) -> Path:
    """The ONNX file for a hub repository such as timm/resnet18.a1_in1k, written on first use."""
    path = CACHE / f"{repository.split('/')[-1]}.onnx"
    if not path.exists():
        model = ResNetBuilder(load_file(hf_hub_download(repository, "model.safetensors"))).model()
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(model.SerializeToString())
        partial.replace(path)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a timm ResNet as ONNX and print its path.")
    parser.add_argument("repository", nargs="?", default="timm/resnet18.a1_in1k")
    print(cached_resnet(parser.parse_args().repository))
