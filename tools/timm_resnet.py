"""Writes one of timm's pretrained ResNets as ONNX, straight from its safetensors weights.

python -m tools.timm_resnet timm/resnet50.a1_in1k    # prints the path of the cached file
"""

import argparse
import contextlib
import sys
from pathlib import Path

import onnx
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

from tools.timm_weights import Builder, cached_model

DOWNLOAD_ERRORS = (OSError, EntryNotFoundError, HfHubHTTPError)


class ResNetBuilder(Builder):
    """Follows the weights' names, which give the depth and the kind of block."""

    def block(self, x: str, name: str, stride: int) -> str:
        strides = [1, stride, 1] if self.has(f"{name}.conv3") else [stride, 1]
        y = x
        for i, step in enumerate(strides, start=1):
            y = self.conv_norm(y, f"{name}.conv{i}", f"{name}.bn{i}", step)
            if i < len(strides):
                y = self.node("Relu", f"{name}.relu{i}", [y])
        if self.has(f"{name}.downsample.0"):
            x = self.conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.node("Relu", name, [self.node("Add", f"{name}.add", [y, x])])

    def model(self) -> onnx.ModelProto:
        x = self.node("Relu", "relu", [self.conv_norm("input", "conv1", "bn1", 2)])
        x = self.node("MaxPool", "pool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, 5):
            index = 0
            while self.has(f"layer{stage}.{index}.conv1"):
                x = self.block(x, f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1)
                index += 1
        return self.classifier(self.node("GlobalAveragePool", "average", [x]), "fc", "resnet")


def cached_resnet(repository: str) -> Path:
    """The ONNX file for a hub repository such as timm/resnet18.a1_in1k, written on first use."""
    return cached_model(repository, lambda weights: ResNetBuilder(weights).model())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a timm ResNet as ONNX and print its path.")
    parser.add_argument("repository", nargs="?", default="timm/resnet18.a1_in1k")
    repository = parser.parse_args().repository
    with contextlib.redirect_stdout(sys.stderr):
        file = cached_resnet(repository)
    print(file)
