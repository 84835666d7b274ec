"""Models that take an image, for the tests of the commands and the packages."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from bench.paths import ROOT
from tools.timm_resnet import DOWNLOAD_ERRORS, cached_resnet

ASSETS = ROOT / "assets"
PHOTOGRAPH = ASSETS / "grace_hopper.jpg"
COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}


def pretrained(name, test_data):
    """The demo's ResNet, or a model from the test data. Skips the test if it cannot be had."""
    if name != "resnet18":
        return test_data(f"models/pretrained/{name}.onnx")
    try:
        return cached_resnet("timm/resnet18.a1_in1k")
    except DOWNLOAD_ERRORS:
        return pytest.skip("needs timm/resnet18.a1_in1k from huggingface.co")


def save_model(path, nodes, inputs, outputs, constants=None, metadata=None):
    """Inputs and outputs map each name to a shape, or to a pair of element type and shape."""

    def declare(values):
        typed = {
            k: v if isinstance(v, tuple) else (TensorProto.FLOAT, v) for k, v in values.items()
        }
        return [helper.make_tensor_value_info(name, *value) for name, value in typed.items()]

    tensors = [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", declare(inputs), declare(outputs), tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def identity(path, shape, element_type=TensorProto.FLOAT, metadata=None):
    value = (element_type, list(shape))
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    return save_model(path, nodes, {"x": value}, {"y": value}, metadata=metadata)


def colour_classifier(path, shape=("N", 3, 32, 32), softmax=False):
    """Scores each of COLOURS by the mean of that channel."""
    channels_last = shape[-1] == 3
    weights = np.zeros((3, 3, 3, 3), np.float32)
    weights[range(3), range(3)] = 1 / 9
    nodes = [
        helper.make_node("Transpose", ["input"], ["planes"], perm=[0, 3, 1, 2])
        if channels_last
        else helper.make_node("Identity", ["input"], ["planes"]),
        helper.make_node("Conv", ["planes", "weights"], ["blurred"], name="blur"),
        helper.make_node("GlobalAveragePool", ["blurred"], ["means"]),
        helper.make_node("Flatten", ["means"], ["logits"]),
        helper.make_node("Softmax" if softmax else "Identity", ["logits"], ["scores"]),
    ]
    outputs = {"scores": [shape[0], 3]}
    return save_model(path, nodes, {"input": list(shape)}, outputs, {"weights": weights})
