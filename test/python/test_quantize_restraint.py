"""What stays in float because int8 cannot help it, and weights that are stored once."""

import numpy as np
import pytest
from onnx import TensorProto
from quant_graphs import Job, Net, random_feeds

from bench.oracle import relative_error


@pytest.fixture
def job(octet, tmp_path):
    return lambda model, feeds=None: Job(octet, tmp_path, model, feeds)


@pytest.mark.parametrize("flags", [(), ("--method", "auto"), ("--format", "qoperator")])
@pytest.mark.parametrize("nothing", ["empty", "zero"])
def test_a_layer_that_saw_nothing_still_works(octet, oracle, job, nothing, flags):
    net = Net()
    rows = net.op("MatMul", net.input("x", [20, 8]), net.weights(8, 8) * 4)
    chosen = net.op("Greater", net.input("score", [20]), 0.0)
    if nothing == "empty":
        rows = net.op("Compress", rows, chosen, axis=0)
    else:
        rows = net.op("Where", net.op("Unsqueeze", chosen, [1]), rows, 0.0)
    model = net.model(net.op("MatMul", rows, net.weights(8, 4), name="second"))
    feeds = random_feeds(model)
    work = job(model, [sample | {"score": -np.ones(20, np.float32)} for sample in feeds])
    result = work.quantize(*flags)
    assert result.result["quantized_layers"] == 1
    assert "empty or zero" in result.result["float_layers"]["second"]
    assert relative_error(octet.run(result.path, feeds[0]), oracle(work.source, feeds[0])) < 0.03


def test_a_weighted_sum_of_floats_stays_float(job):
    net = Net()
    x = net.relu(net.conv(net.input("x", [1, 8, 4, 4]), 16))
    sides = net.conv(net.op("Softmax", net.conv(x, 16), axis=1), 1, name="mean")
    work = job(net.model(sides, net.conv(x, 1, name="score")))
    result = work.quantize()
    assert (result.reads("mean"), result.reads("score")) == ("fcc", "qqq")
    assert list(result.result["float_layers"]) == ["mean"]
    assert work.quantize("--profile", "tensorrt").reads("mean") == "qqc"


@pytest.mark.parametrize(
    ("kind", "shape", "filter_shape"),
    [("Conv", [1, 4, 5, 5, 5], (4, 4, 3, 3, 3)), ("ConvTranspose", [1, 4, 9], (4, 4, 3))],
)
def test_a_layer_with_no_int8_kernel_gets_only_int8_weights(job, kind, shape, filter_shape):
    net = Net()
    y = net.op(kind, net.input("x", shape), net.weights(*filter_shape), name="layer")
    result = job(net.model(y)).quantize("--method", "auto")
    assert result.reads("layer") == "fqc"
    assert "no int8 kernel" in result.result["float_layers"]["layer"]
    assert result.error() < 0.01


@pytest.mark.parametrize("flags", [(), ("--dynamic",)])
def test_only_a_table_that_feeds_a_layer_is_rounded(job, flags):
    net = Net()
    chosen = net.input("chosen", [6], TensorProto.INT64)
    words = net.op("Gather", net.weights(10, 8), chosen, name="words")
    anchors = net.op("Gather", net.random.uniform(0, 1280, (10, 4)), chosen, name="anchors")
    # The anchors also pick the rows that a layer reads, which is not feeding it.
    order = net.op("ArgMax", anchors, axis=0, keepdims=0)
    picked = net.op("MatMul", net.op("Gather", net.relu(words), order), net.weights(8, 4))
    boxes = net.op("Add", anchors, net.op("MatMul", words, net.weights(8, 4)))
    result = job(net.model(boxes, picked)).quantize(*flags)
    types = [result.constants[result.node(name).input[0]].dtype for name in ("words", "anchors")]
    assert types == [np.int8, np.float32]


def copies(result, size):
    return sum(array.size == size for array in result.constants.values())


@pytest.mark.parametrize("repeated", [False, True])
def test_layers_with_the_same_weights_round_them_alike(job, repeated):
    net = Net()
    weights = net.weights(64, 64, 1, 1)
    x = net.op("Conv", net.input("x", [1, 3, 6, 6]), net.weights(64, 3, 1, 1))
    name = net.constant(weights)
    for _ in range(3):
        x = net.op("Conv", net.relu(x), weights if repeated else name)
    result = job(net.model(x)).quantize("--error-feedback", "--equalize")
    assert copies(result, weights.size) == 1
    assert result.error() < 0.05


@pytest.mark.parametrize("flags", [("--method", "auto"), ("--format", "qoperator")])
@pytest.mark.parametrize("kind", ["MatMul", "Gemm"])
def test_a_tied_embedding_is_stored_once(octet, job, kind, flags):
    net = Net()
    table = net.weights(150, 32)
    rows = net.op("Gather", table, net.input("ids", [6], TensorProto.INT64))
    x = net.relu(net.op("MatMul", rows, net.weights(32, 32)))
    y = net.op(kind, x, table.T) if kind == "MatMul" else net.op(kind, x, table, transB=1)
    result = job(net.model(y)).quantize(*flags)
    assert copies(result, table.size) == 1
    assert result.error() < 0.04
    products = [step for step in octet.steps(result.path) if "gemm" in step["kernel"]]
    assert [step["provider"] for step in products] == ["int8"] * 2
