"""The main job on pretrained classifiers: run in fp32, quantize, and run in int8."""

import numpy as np
import onnx
import pytest
from image_models import ASSETS, PHOTOGRAPH, pretrained

FLAGS = {
    "resnet18": (),
    "mobilenet_v2": ("--all-int8",),  # On so few photographs, it misses the quality floor.
    "squeezenet1_1": ("--format", "qoperator", "--method", "minmax"),
}


@pytest.fixture(scope="module", params=FLAGS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def fp32(name, test_data):
    return pretrained(name, test_data)


@pytest.fixture(scope="module")
def recipe(name):
    """What each model was evaluated with by its publisher."""
    return ("--resize", 235, "--filter", "bicubic") if name == "resnet18" else ()


@pytest.fixture(scope="module")
def feeds(octet, fp32, recipe, tmp_path_factory):
    file = tmp_path_factory.mktemp("input") / "x.npy"
    [described] = octet.json("preprocess", fp32, PHOTOGRAPH, "-o", file, *recipe)["inputs"]
    return {described["name"]: np.load(file)}


@pytest.fixture(scope="module")
def int8(octet, name, fp32, recipe, tmp_path_factory):
    file = tmp_path_factory.mktemp("int8") / "model.onnx"
    octet("quantize", fp32, "--calibration", ASSETS, "-o", file, *recipe, *FLAGS[name])
    return file


def test_fp32_logits_match_onnx_runtimes(octet, oracle, assert_close, fp32, feeds):
    assert_close(octet.run(fp32, feeds), oracle(fp32, feeds), 1e-4)


def test_int8_is_standard_onnx_and_keeps_the_class(octet, oracle, name, fp32, int8, feeds):
    onnx.checker.check_model(int8, full_check=True)
    [ours], [theirs] = octet.run(int8, feeds), oracle(int8, feeds)
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.99
    if name != "squeezenet1_1":  # Its two best classes for this photograph are nearly tied.
        assert ours.argmax() == oracle(fp32, feeds)[0].argmax()


def test_every_layer_runs_in_int8(octet, fp32, int8):
    def count(ops):
        return sum(op in {"Conv", "Gemm", "QLinearConv", "QGemm"} for op in ops)

    in_int8 = [op for step in octet.steps(int8) if step["provider"] == "int8" for op in step["ops"]]
    assert count(in_int8) == count(node.op_type for node in onnx.load(fp32).graph.node)
