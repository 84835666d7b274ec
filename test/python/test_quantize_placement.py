"""Where quantizers go. In the pins, each letter is an input: see `Placed.reads`."""

import json

import numpy as np
import pytest
from onnx import TensorProto
from quant_families import FAMILIES, spelled_hard_swish, swish
from quant_graphs import Job, Net

HEAD = {"GlobalAveragePool q": 1, "Flatten q": 1, "Gemm qqq": 1}
RESIDUALS = {"Add qf": 2}
GATES = {"GlobalAveragePool q": 4, "Mul qq": 3}
PINS = {
    "mobilenet_v2": HEAD | RESIDUALS | {"Conv qqq": 11, "Clip fcc": 8},
    "mobilenet_v3": HEAD
    | RESIDUALS
    | GATES
    | {"Conv qqq": 17, "HardSwish f": 8, "Relu f": 3, "HardSigmoid f": 3},
    "mobilenet_v3_spelled_out": HEAD
    | RESIDUALS
    | GATES
    | {"Conv qqq": 17, "Relu f": 3, "HardSigmoid f": 3}
    | {"Add fc": 8, "Clip fcc": 8, "Mul ff": 8, "Div fc": 8},
    "efficientnet": HEAD | RESIDUALS | GATES | {"Conv qqq": 17, "Sigmoid f": 14, "Mul ff": 11},
    "ssd": {"Conv qqq": 6, "Relu f": 2, "Transpose f": 4, "Reshape fc": 4}
    | {"Concat ff": 2, "Softmax f": 1},
    "googlenet": HEAD | {"Conv qqq": 13, "Relu f": 13, "MaxPool q": 3, "Concat qqqq": 2},
    "densenet": HEAD
    | {"Conv qqq": 10, "Relu f": 11, "BatchNormalization qcccc": 6}
    | {"MaxPool q": 1, "AveragePool q": 1, "Concat q": 2, "Concat qq": 2, "Concat qqq": 2},
    "squeezenet": {"Conv qqq": 8, "Relu f": 8, "MaxPool q": 2, "Concat qq": 2}
    | {"GlobalAveragePool q": 1, "Flatten f": 1},
    "resnet50_v1": HEAD | {"Conv qqq": 53, "Relu f": 49, "MaxPool q": 1, "Add fq": 12, "Add qf": 4},
    "resnet50_v2": HEAD
    | {"Conv qqq": 53, "Relu f": 49, "BatchNormalization qcccc": 17}
    | {"Pad qc": 1, "MaxPool q": 4, "Add qf": 16},
}


@pytest.fixture
def job(octet, tmp_path):
    return lambda model, feeds=None: Job(octet, tmp_path, model, feeds)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(job, family):
    work = job(FAMILIES[family]())
    qdq = work.quantize()
    assert qdq.summary() == PINS[family]
    assert qdq.error() < 0.06
    sources = [node.input[0] for node in qdq.nodes("QuantizeLinear")]
    assert len(sources) == len(set(sources)), "branches share one quantizer"

    operators = work.quantize("--format", "qoperator")
    assert operators.counts["QLinearConv"] == qdq.counts["Conv"]
    assert operators.counts["QGemm"] == qdq.counts["Gemm"]
    assert operators.error() < 0.08


ACTIVATIONS = {
    "swish": swish,
    "hard_swish": spelled_hard_swish,
    "mish": lambda net, x: net.op("Mul", x, net.op("Tanh", net.op("Softplus", x))),
    "quick_gelu": lambda net, x: net.op("Mul", x, net.op("Sigmoid", net.op("Mul", x, 1.702))),
    "no_int8_form": lambda net, x: net.op("Mul", x, net.op("Erf", x)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_what_is_left_unquantized_after_a_layer_fuses(octet, job, name):
    net = Net()
    x = net.conv(net.input("x", [1, 8, 6, 6]), 16)
    quantized = job(net.model(net.conv(ACTIVATIONS[name](net, x), 8))).quantize()
    steps = [step for step in octet.steps(quantized.path) if step["ops"]]
    assert [step["provider"] for step in steps] == ["int8"] * 3
    assert quantized.counts["QuantizeLinear"] == (3 if name == "no_int8_form" else 2)
    assert quantized.error() < 0.06


TENSORRT = {"Conv qqc": 53, "Relu f": 49, "GlobalAveragePool q": 1, "Flatten f": 1, "Gemm qqc": 1}


@pytest.mark.parametrize(
    ("family", "pins"),
    [
        ("resnet50_v1", {"Add fq": 16, "MaxPool f": 1}),
        (
            "resnet50_v2",
            {"Add qf": 12, "Add fq": 4, "BatchNormalization qcccc": 17}
            | {"Pad fc": 1, "MaxPool q": 4},
        ),
    ],
)
def test_tensorrt_on_resnet50(job, family, pins):
    result = job(FAMILIES[family]()).quantize("--profile", "tensorrt")
    assert result.summary() == TENSORRT | pins
    for node in result.nodes("DequantizeLinear"):
        zero_point = result.constants[node.input[2]]
        assert zero_point.dtype == np.int8
        assert not zero_point.any()
    assert result.error() < 0.1


@pytest.mark.parametrize(("preactivated", "reads"), [(True, "q"), (False, "f")])
def test_tensorrt_on_a_max_pool_that_a_convolution_reads(job, preactivated, reads):
    net = Net()
    x = net.max_pool(net.relu(net.conv(net.input("x", [1, 3, 8, 8]), 4)))
    y = net.op("Add", net.conv(net.relu(net.norm(x)) if preactivated else x, 4), net.conv(x, 4))
    result = job(net.model(y)).quantize("--profile", "tensorrt")
    assert result.reads(x) == reads


def test_ignoring_part_of_a_function_leaves_all_of_it_in_float(job):
    net = Net()
    pooled = net.max_pool(net.conv(net.input("x", [1, 3, 8, 8]), 4))
    work = job(net.model(net.conv(swish(net, pooled), 4)))
    assert work.quantize().summary() == {"Conv qqq": 2, "MaxPool q": 1, "Sigmoid q": 1, "Mul qf": 1}
    assert work.quantize("--ignore-op", "Mul").counts["QuantizeLinear"] == 2


def test_a_pool_is_quantized_only_where_its_input_is(job):
    net = Net()
    pooled = net.op("GlobalAveragePool", net.input("x", [1, 8, 33, 33]))
    spread = net.op("Expand", pooled, [1, 8, 33, 33])
    y = net.op("GlobalAveragePool", net.op("Conv", spread, net.weights(16, 8, 3, 3)))
    result = job(net.model(y)).quantize("--format", "qoperator")
    once = ["GlobalAveragePool", "Expand", "QuantizeLinear", "QLinearConv"]
    assert [node.op_type for node in result.graph.node] == [
        *once,
        "QLinearGlobalAveragePool",
        "DequantizeLinear",
    ]
    assert result.error() < 0.03


def scale_and_shift(net, x):
    shape = (1, net.channels[x], 1, 1)
    return net.op("Add", net.op("Mul", net.relu(x), net.weights(*shape)), net.weights(*shape))


def gelu(net, x):
    half = net.op("Mul", x, 0.5)
    return net.op("Mul", half, net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0))


@pytest.mark.parametrize("pattern", [swish, spelled_hard_swish, scale_and_shift, gelu])
def test_no_quantizer_inside_a_fused_pattern(job, pattern):
    net = Net()
    x = pattern(net, net.norm(net.conv(net.input("x", [1, 3, 8, 8]), 8, 3)))
    result = job(net.model(net.conv(x, 4))).quantize()
    assert [node.input[0] for node in result.nodes("QuantizeLinear")] == ["x", x]
    assert result.error() < 0.04


def test_matmul_divided_by_a_constant(job):
    net = Net()
    a, b = net.input("a", [2, 5, 8]), net.input("b", [2, 8, 5])
    scores = net.op("Div", net.op("MatMul", a, b), 8**0.5)
    result = job(net.model(net.op("MatMul", scores, net.weights(5, 3)))).quantize()
    assert result.summary() == {"MatMul qq": 2, "Div fc": 1}
    assert result.error() < 0.03


def test_quantizers_move_up_and_share_a_scale(job):
    net = Net()
    a, b = net.input("a", [1, 4, 8, 8]), net.input("b", [1, 4, 4, 4])
    x = net.op("Transpose", net.concat(net.max_pool(a), b, name="join"), perm=[0, 1, 3, 2])
    left, right = net.op("Split", net.op("Reshape", x, [1, 8, 2, 8]), axis=1, outputs=2, channels=4)
    model = net.model(net.conv(left, 4, name="left"), net.conv(right, 4, name="right"))
    result = job(model).quantize()
    moves = {"MaxPool q": 1, "Concat qq": 1, "Transpose q": 1, "Reshape qc": 1, "Split q": 1}
    assert result.summary() == moves | {"Conv qqq": 2}
    ports = [("join", 0), ("join", 1), ("left", 0), ("right", 0)]
    assert len({float(result.scale(*port)) for port in ports}) == 1
    assert [output.name for output in result.graph.output] == ["left", "right"]
    assert result.error() < 0.03


def test_a_quantizer_does_not_move_above_a_float_reader(job):
    net = Net()
    pooled = net.max_pool(net.input("x", [1, 4, 8, 8]))
    result = job(net.model(net.conv(pooled, 4), net.op("Softmax", pooled))).quantize()
    assert result.summary() == {"MaxPool f": 1, "Conv qqq": 1, "Softmax f": 1}


@pytest.mark.parametrize("flags", [(), ("--dynamic",), ("--format", "qoperator")])
def test_gather_has_an_integer_table_and_untouched_indices(job, flags):
    net = Net()
    indices = net.input("ids", [1, 6], TensorProto.INT64)
    rows = net.op("Gather", net.weights(10, 16), net.op("Reshape", indices, [6]), name="lookup")
    result = job(net.model(net.op("MatMul", rows, net.weights(16, 4)))).quantize(*flags)
    table, positions = result.node("lookup").input
    assert result.constants[table].dtype == np.int8
    assert result.producers[positions].input[0] == "ids"
    assert result.error() < 0.03


@pytest.mark.parametrize("opset", [13, 21])
def test_a_profile_for_a_device_with_16_bit_activations(job, tmp_path, opset):
    net = Net(opset)
    x = net.relu(net.conv(net.input("x", [1, 3, 8, 8]), 8, 3, name="conv"))
    work = job(net.model(net.classify(x)))
    profile = {
        "version": 1,
        "activations": {"type": "int16", "symmetric": True},
        "weights": {"bits": 7, "per_channel": False},
        "operators": {"always": ["Conv"]},
    }
    (tmp_path / "device.json").write_text(json.dumps(profile))
    result = work.quantize("--profile", tmp_path / "device.json")
    codes, scale, _ = result.stored("conv", 1)
    assert (np.abs(codes).max(), scale.shape) == (63, ())
    assert result.stored("conv", 0)[2].dtype == np.int16
    assert result.summary()["Gemm fcc"] == 1
    assert result.error() < 0.03


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 2}', "version 2"),
        ('{"operators": {}}', "version"),
        ('{"version": 1, "weigths": {}}', "weigths"),
        ('{"version": 1, "base": "gpu"}', "gpu"),
        ('{"version": 1, "operators": {"always": ["conv"]}}', "conv"),
        ('{"version": 1, "operators": {"sometimes": ["Conv"]}}', "sometimes"),
        ('{"version": 1, "fused": ["Rleu"]}', "Rleu"),
        ('{"version": 1, "weights": {"bits": 9}}', "2 to 8 bits"),
        ("version = 1", "parse error"),
    ],
)
def test_a_faulty_profile_is_refused(job, tmp_path, text, cause):
    net = Net()
    work = job(net.model(net.conv(net.input("x", [1, 3, 4, 4]), 4)))
    (tmp_path / "device.json").write_text(text)
    assert cause in work.refusal("--profile", tmp_path / "device.json")
