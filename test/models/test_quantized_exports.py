"""Real networks that PyTorch and NNCF quantized keep their answers, on the int8 provider."""

import numpy as np
import onnx
import pytest
import quantized_exports as exports

from bench.zoo.image_models import ImageModel

LAYERS = {"Conv", "Gemm", "MatMul"}


def layers_outside_int8(octet, path):
    steps = [step for step in octet.steps(path) if LAYERS & set(step["ops"])]
    assert len(steps) == sum(node.op_type in LAYERS for node in onnx.load(path).graph.node)
    return {step["name"] for step in steps if step["provider"] != "int8"}


def layers_with_float_weights(path):
    nodes = onnx.load(path).graph.node
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return {n.name for n in nodes if n.op_type in LAYERS and n.input[1] not in dequantized}


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected - expected.mean())


def check_pytorch_export(octet, oracle, name, path):
    """The class is PyTorch's, and the logits are about as near to its own as ONNX Runtime's are.

    Nearer cannot be asked: one rounding that goes the other way spreads through the later layers.
    """
    feeds = {"input": exports.grace_hopper(name)}
    logits, top = octet.run(path, feeds)
    expected = exports.pytorch_logits(path)
    assert top[0, 0] == logits.argmax() == expected.argmax()
    assert distance(logits, expected) < 1.5 * distance(oracle(path, feeds)[0], expected) + 0.01


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("resnet18", marks=pytest.mark.light),
        *("resnet50", "resnext101_32x8d", "mobilenet_v3_large", "googlenet", "inception_v3"),
    ],
)
def test_pytorch_static(octet, oracle, name):
    path = exports.pytorch_static(name)
    check_pytorch_export(octet, oracle, name, path)
    assert layers_outside_int8(octet, path) == set()


def test_pytorch_fake_quant(octet, oracle):
    path = exports.pytorch_fake_quant("resnet50")
    check_pytorch_export(octet, oracle, "resnet50", path)
    # The file does not quantize what the last pool hands to the classifier.
    assert layers_outside_int8(octet, path) == {"/model/fc/Gemm"}


@pytest.mark.light
def test_lone_fake_quant(octet):
    path = exports.lone_fake_quant()
    (actual,) = octet.run(path, {"input": exports.grace_hopper("")})
    np.testing.assert_allclose(actual, exports.pytorch_logits(path), atol=1e-6)


def check_against_onnxruntime(octet, oracle, path):
    feeds = {onnx.load(path).graph.input[0].name: exports.grace_hopper("")}
    actual, expected = octet.run(path, feeds)[0], oracle(path, feeds)[0]
    assert actual.argmax() == expected.argmax()
    assert distance(actual, expected) < 0.15
    assert layers_outside_int8(octet, path) == layers_with_float_weights(path)


def test_shufflenet(octet, oracle):
    """PyTorch cannot export this one quantized, so octet quantizes the fp32 export."""
    check_against_onnxruntime(octet, oracle, ImageModel("shufflenet_v2_x0_5").octet_int8())


def test_nncf_mobilenet_v2(octet, oracle, test_data):
    files = sorted(test_data("imagenet/calibration").iterdir())[::32]
    images = np.concatenate([exports.photograph(file) for file in files])
    source = test_data("models/pretrained/mobilenet_v2.onnx")
    path = exports.nncf_onnx("mobilenet_v2", source, images, "performance")
    check_against_onnxruntime(octet, oracle, path)


def test_nncf_mobilenet_v3_with_asymmetric_activations(octet, oracle):
    name = "mobilenet_v3_large"
    path = exports.nncf_onnx(name, ImageModel(name).fp32(), exports.calibration(name), "mixed")
    check_against_onnxruntime(octet, oracle, path)
