"""Writes timm's pretrained MobileNets as ONNX, straight from their safetensors weights."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from tools.timm_weights import Builder, Weights, cached_model


@dataclass(frozen=True)
class Architecture:
    """What the weights do not tell."""

    activation: str
    strides: tuple[int, ...]  # Of each stage's first block.
    relu_stages: int = 0  # So many stages, from the first, use Relu instead.


ARCHITECTURES = {
    "mobilenetv2_100": Architecture("Relu6", (1, 2, 2, 2, 1, 2, 1)),
    "mobilenetv3_small_100": Architecture("HardSwish", (2, 2, 2, 1, 2, 1), relu_stages=2),
}


class MobileNetBuilder(Builder):
    def __init__(self, weights: Weights) -> None:
        bounds = {"zero": np.array(0, np.float32), "six": np.array(6, np.float32)}
        super().__init__(weights | bounds)

    def activate(self, x: str, activation: str) -> str:
        if activation == "Relu6":
            return self.node("Clip", f"{x}.act", [x, "zero", "six"])
        return self.node(activation, f"{x}.act", [x])

    def excite(self, x: str, name: str) -> str:
        y = self.node("GlobalAveragePool", f"{name}.average", [x])
        y = self.activate(self.conv(y, f"{name}.conv_reduce"), "Relu")
        y = self.conv(y, f"{name}.conv_expand")
        return self.node("Mul", name, [x, self.node("HardSigmoid", f"{y}.gate", [y], alpha=1 / 6)])

    def block(self, x: str, name: str, stride: int, activation: str) -> str:
        if self.has(f"{name}.conv"):
            return self.activate(self.conv_norm(x, f"{name}.conv", f"{name}.bn1"), activation)
        expands = self.has(f"{name}.conv_pwl")
        convs = ["conv_pw", "conv_dw", "conv_pwl"] if expands else ["conv_dw", "conv_pw"]
        layers = [(f"{name}.{conv}", f"{name}.bn{i}") for i, conv in enumerate(convs, start=1)]
        first, last = (self.weights[f"{layers[i][0]}.weight"].shape for i in (0, -1))
        channels = first[1] if expands else first[0]

        y = self.activate(self.conv_norm(x, *layers[0]), activation) if expands else x
        y = self.activate(self.conv_norm(y, *layers[-2], stride, group=last[1]), activation)
        if self.has(f"{name}.se.conv_reduce"):
            y = self.excite(y, f"{name}.se")
        y = self.conv_norm(y, *layers[-1])
        return self.node("Add", name, [y, x]) if stride == 1 and last[0] == channels else y

    def model(self, architecture: Architecture) -> onnx.ModelProto:
        usual = architecture.activation
        x = self.activate(self.conv_norm("input", "conv_stem", "bn1", 2), usual)
        for stage, stride in enumerate(architecture.strides):
            activation = "Relu" if stage < architecture.relu_stages else usual
            index = 0
            while self.has(f"blocks.{stage}.{index}.bn1"):
                x = self.block(x, f"blocks.{stage}.{index}", 1 if index else stride, activation)
                index += 1
        # MobileNetV2 widens and then pools; MobileNetV3 pools first.
        if self.has("bn2"):
            x = self.activate(self.conv_norm(x, "conv_head", "bn2"), usual)
            x = self.node("GlobalAveragePool", "average", [x])
        else:
            x = self.node("GlobalAveragePool", "average", [x])
            x = self.activate(self.conv(x, "conv_head"), usual)
        return self.classifier(x, "classifier", "mobilenet")


def cached_mobilenet(repository: str) -> Path:
    """The ONNX file for a hub repository such as timm/mobilenetv2_100.ra_in1k."""
    architecture = ARCHITECTURES[Path(repository).stem]
    return cached_model(repository, lambda weights: MobileNetBuilder(weights).model(architecture))
