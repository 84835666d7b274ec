"""Scales, biases and rewrites that other quantizers have got wrong, in both formats."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from quant_graphs import Job, Net, random_feeds

from bench.oracle import relative_error


@pytest.fixture(params=["qdq", "qoperator"])
def quantize(request, octet, tmp_path):
    def run(model, *flags, feeds=None):
        return Job(octet, tmp_path, model, feeds).quantize("--format", request.param, *flags)

    return run


def assert_sound_scales(result):
    scales = [array for name, array in result.constants.items() if "_scale" in name]
    assert scales
    assert all(np.isfinite(scale).all() and (scale > 0).all() for scale in scales)


@pytest.mark.parametrize("method", ["minmax", "auto"])
def test_tiny_weights_keep_a_large_bias(quantize, method):
    net = Net()
    weights = np.full((2, 2, 1, 1), 127 * 7.8e-10)
    model = net.model(net.op("Conv", net.input("x", [1, 2, 2, 2]), weights, [5.0, -4.5]))
    x = np.linspace(0, 127.5, 8, dtype=np.float32).reshape(1, 2, 2, 2)
    for outputs in quantize(model, "--method", method, feeds=[{"x": x}]).outputs():
        np.testing.assert_allclose(outputs[0][0, :, 0, 0], [5, -4.5], atol=0.04)


@pytest.mark.parametrize("method", ["minmax", "auto"])
def test_zero_weights_and_a_dead_activation_keep_their_biases(quantize, method):
    net = Net()
    weights = np.abs(net.weights(3, 2, 1, 1))
    weights[1] = 0
    x = net.input("x", [1, 2, 4, 4])
    dead = net.relu(net.op("Conv", x, weights, [-99.0] * 3))
    model = net.model(
        net.op("Conv", x, weights, [0.5, 2.0, -1.0]),
        net.op("Conv", dead, net.weights(2, 3, 1, 1), [3.0, -2.0]),
    )
    result = quantize(model, "--method", method)
    assert_sound_scales(result)
    for live, constant in result.outputs():
        np.testing.assert_allclose(live[0, 1], 2, atol=0.03)
        np.testing.assert_allclose(constant[0, :, 0, 0], [3, -2], atol=0.02)


@pytest.mark.parametrize("method", ["minmax", "auto"])
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_range_covers_the_finite_values(quantize, fault, method):
    net = Net()
    model = net.model(net.conv(net.input("pixels", [1, 3, 8, 8]), 4))
    feeds = random_feeds(model)
    feeds[2]["pixels"][0, 0, 0, 0] = fault
    result = quantize(model, "--method", method, feeds=feeds)
    assert any("'pixels'" in warning for warning in result.result["warnings"])
    assert not result.result["collapsed"]
    assert_sound_scales(result)
    assert result.error() < 0.03


def test_a_weight_with_a_quantized_and_a_float_reader(quantize):
    net = Net()
    x, weights = net.input("x", [1, 3, 4, 4]), net.constant(net.weights(4, 3, 1, 1))
    model = net.model(net.op("Conv", x, weights), net.op("Conv", x, weights, name="exact"))
    result = quantize(model, "--ignore", "exact")
    assert result.reads("exact").startswith("fc")
    original = numpy_helper.to_array(model.graph.initializer[0])
    np.testing.assert_array_equal(result.constants[result.node("exact").input[1]], original)
    assert 0 < result.error() < 0.03


@pytest.mark.parametrize("group", [1, 2])
def test_conv_transpose_has_scales_along_axis_1(quantize, group):
    net = Net()
    weights = net.weights(4, 3, 2, 2) * np.array([1, 0.1, 0.01]).reshape(3, 1, 1)
    x, bias = net.input("x", [1, 4, 5, 5]), np.linspace(-1, 1, 3 * group)
    y = net.op("ConvTranspose", x, weights, bias, strides=[2, 2], group=group, name="up")
    result = quantize(net.model(y))
    np.testing.assert_allclose(result.scale("up", 1), np.abs(weights).max((0, 2, 3)) / 127, 1e-6)
    assert result.error() < 0.03


@pytest.mark.parametrize("shape", [(1, 5), (), (1,), (5,), (3, 5), (3, 1)])
def test_gemm_with_any_bias(quantize, shape):
    net = Net()
    bias = net.random.normal(size=shape) + 1
    y = net.op("Gemm", net.input("x", [3, 8]), net.weights(8, 5), bias, alpha=0.5, beta=2.0)
    result = quantize(net.model(y))
    assert (result.result["quantized_layers"], result.result["float_layers"]) == (1, {})
    assert result.error() < 0.02


def detector_head(net):
    x = net.relu(net.conv(net.input("x", [1, 3, 8, 8]), 8, 3))
    boxes = net.op("Mul", net.op("Sigmoid", net.conv(x, 4)), 640.0)
    scores = net.op("Sigmoid", net.conv(x, 2))
    return net.concat(boxes, scores), scores


def test_scores_survive_beside_boxes(quantize, oracle):
    net = Net()
    rows = net.op("Reshape", detector_head(net)[0], [1, 6, 64])
    result = quantize(net.model(net.op("Transpose", rows, perm=[0, 2, 1])))
    expected = oracle(result.job.source, result.job.feeds[0])[0]
    for outputs in result.outputs():
        np.testing.assert_allclose(outputs[0][..., 4:], expected[..., 4:], atol=0.02)


def test_scores_survive_a_concat_that_a_layer_reads(quantize):
    net = Net()
    joined, scores = detector_head(net)
    assert quantize(net.model(net.conv(joined, 4), net.conv(scores, 4))).error() < 0.03


def test_small_probabilities_keep_their_order_of_magnitude(quantize):
    net = Net()
    logits = net.op("Conv", net.input("x", [1, 3, 8, 8]), net.weights(2, 3, 1, 1), [-12.0] * 2)
    assert quantize(net.model(net.op("Sigmoid", logits))).error() < 0.05


@pytest.mark.parametrize("method", ["minmax", "mse"])
def test_order_batching_and_threads_do_not_change_the_file(octet, tmp_path, method):
    net = Net()
    x = net.relu(net.conv(net.input("x", ["n", 3, 16, 16]), 16, 3))
    model = net.model(net.classify(net.relu(net.conv(x, 16, 3))))
    feeds = random_feeds(model, 6)
    batches = [{"x": np.concatenate([f["x"] for f in part])} for part in (feeds[:1:-1], feeds[:2])]
    first = Job(octet, tmp_path / "first", model, feeds).quantize("--method", method)
    job = Job(octet, tmp_path / "second", model, batches)
    flags = ("--calibration", job.samples, "--method", method, "--threads", 3)
    octet("quantize", job.source, "-o", tmp_path / "second.onnx", *flags)
    assert first.path.read_bytes() == (tmp_path / "second.onnx").read_bytes()


def test_relu_clamps_under_symmetric_activations(quantize, tmp_path):
    net = Net()
    model = net.model(net.relu(net.conv(net.input("x", [1, 3, 8, 8]), 8, 3)))
    activations = {"type": "int8", "symmetric": True}
    profile = tmp_path / "symmetric.json"
    profile.write_text(
        json.dumps({"version": 1, "base": "onnxruntime", "activations": activations})
    )
    result = quantize(model, "--profile", profile)
    assert [outputs[0].min() for outputs in result.outputs()] == [0, 0]
    assert result.error() < 0.03


def test_relu_clamps_under_a_range_shared_with_negative_values(quantize):
    net = Net()
    x = net.input("x", [1, 3, 8, 8])
    joined = net.concat(net.relu(net.conv(x, 2)), net.conv(x, 2))
    result = quantize(net.model(net.op("Conv", joined, np.eye(4).reshape(4, 4, 1, 1))))
    for outputs in result.outputs():
        assert outputs[0][:, :2].min() == 0
        assert outputs[0][:, 2:].min() < -1


def test_relu_on_a_graph_input(quantize):
    net = Net()
    result = quantize(net.model(net.conv(net.relu(net.input("image", [1, 3, 8, 8])), 4)))
    assert [value.name for value in result.graph.input] == ["image"]
    assert result.error() < 0.03


def test_padding_counts_in_an_average(quantize):
    net = Net()
    x = net.op("Pad", net.relu(net.conv(net.input("x", [1, 3, 4, 4]), 4)), [0, 0, 1, 1] * 2)
    x = net.op("AveragePool", x, kernel_shape=[3, 3], count_include_pad=0)
    assert quantize(net.model(net.conv(x, 4))).error() < 0.04


def test_dynamic_gemm_with_transposed_weights(quantize):
    net = Net()
    y = net.op("Gemm", net.input("x", [3, 8]), net.weights(5, 8), np.ones(5), transB=1)
    result = quantize(net.model(y), "--dynamic")
    assert result.counts["MatMulInteger"] == 1
    assert result.error() < 0.02


@pytest.mark.parametrize("route", ["Cast", "Identity", "Constant"])
def test_weights_that_arrive_through_another_node(quantize, route):
    net = Net()
    array = net.weights(4, 3, 1, 1).astype(np.float32)
    weights = {
        "Cast": lambda: net.op("Cast", array.astype(np.float16), to=TensorProto.FLOAT),
        "Identity": lambda: net.op("Identity", array),
        "Constant": lambda: net.op("Constant", value=numpy_helper.from_array(array)),
    }[route]()
    result = quantize(net.model(net.op("Conv", net.input("x", [1, 3, 4, 4]), weights)))
    assert result.counts[route] == 0
    assert [t.dtype for t in result.constants.values() if t.ndim == 4] == [np.int8]
    assert result.error() < 0.03


@pytest.mark.parametrize("opset", [11, 13])
def test_resize_with_an_empty_roi(quantize, opset):
    net = Net(opset)
    x = net.conv(net.input("x", [1, 3, 4, 4]), 4)
    result = quantize(net.model(net.conv(net.op("Resize", x, np.zeros(0), [1.0, 1, 2, 2]), 4)))
    assert result.result["warnings"] == []
    assert result.error() < 0.03


def computed(net, x, numbers):
    """The numbers, as only a run can know them."""
    zero = net.op("Mul", net.op("ReduceMax", x, keepdims=0), 0.0)
    return net.op("Add", zero, np.float32(numbers))


def tf_resize(net, x, **attributes):
    attributes["coordinate_transformation_mode"] = "tf_half_pixel_for_nn"
    return net.op("Resize", x, np.zeros(0), [1.0, 1, 1.5, 0.6], **attributes)


def norm_by_element(net, x):
    parameters = (net.random.uniform(0.5, 2, (4, 5, 5)) for _ in range(4))
    return net.op("BatchNormalization", x, *parameters, spatial=0)


OLD_OPERATORS = {
    "clip": (9, lambda net, x: net.op("Clip", x, min=-0.5, max=0.5)),
    "pad": (9, lambda net, x: net.op("Pad", x, pads=[0, 0, 1, 0] * 2, value=2.0)),
    "slice": (9, lambda net, x: net.op("Slice", x, starts=[1], ends=[3], axes=[2])),
    "top_k": (9, lambda net, x: net.op("TopK", x, k=2, outputs=2)[0]),
    "upsample_7": (7, lambda net, x: net.op("Upsample", x, scales=[1.0, 1, 2, 2])),
    "upsample_9": (9, lambda net, x: net.op("Upsample", x, [1.0, 1, 2, 2], mode="linear")),
    "resize_up": (10, lambda net, x: net.op("Resize", x, [1.0, 1, 1.5, 1.5])),
    "resize_down": (10, lambda net, x: net.op("Resize", x, [1.0, 1, 0.75, 0.6])),
    "resize_both_ways": (10, lambda net, x: net.op("Resize", x, [1.0, 1, 1.5, 0.6])),
    "resize_computed": (10, lambda net, x: net.op("Resize", x, computed(net, x, [1, 1, 1.5, 0.6]))),
    "tf_floor": (11, lambda net, x: tf_resize(net, x, nearest_mode="floor")),
    "tf_round": (11, lambda net, x: tf_resize(net, x)),
    "norm_by_element": (7, norm_by_element),
    "softmax": (11, lambda net, x: net.op("Softmax", x, axis=2)),
    "split": (11, lambda net, x: net.op("Split", x, axis=1, split=[1, 3], outputs=2)[1]),
    "sum": (12, lambda net, x: net.op("ReduceSum", x, axes=[2], keepdims=0)),
    "squeeze": (12, lambda net, x: net.op("Squeeze", net.op("Unsqueeze", x, axes=[4]), axes=[0])),
}


@pytest.mark.parametrize("name", OLD_OPERATORS)
def test_old_operators_keep_their_meaning_in_opset_13(octet, tmp_path, name):
    opset, operator = OLD_OPERATORS[name]
    net = Net(opset)
    model = net.model(operator(net, net.conv(net.input("x", [1, 3, 5, 5]), 4)))
    result = Job(octet, tmp_path, model).quantize()
    assert result.model.opset_import[0].version == 13
    assert b"tf_half_pixel_for_nn" not in result.model.graph.SerializeToString()
    assert result.error() < 0.03


def on_doubles(net, x, kind, **attributes):
    wide = net.op(kind, net.op("Cast", x, to=TensorProto.DOUBLE), **attributes)
    return net.op("Cast", wide, to=TensorProto.FLOAT)


def one_hot(net, x):
    hot = net.op("OneHot", computed(net, x, [-1, 0, 2, -5, 4]), np.float32(5), [0.0, 3.0])
    return net.op("Add", x, hot)


# ONNX Runtime cannot run these sources, or departs from their opset.
OLD_MEANINGS = {
    "clip": lambda net, x: on_doubles(net, x, "Clip", min=-0.5),
    "pad": lambda net, x: on_doubles(net, x, "Pad", pads=[0, 0, 1, 0] * 2, value=2.0),
    "one_hot": one_hot,
    "dropout_mask": lambda net, x: net.op("Add", *net.op("Dropout", x, outputs=2)),
}


@pytest.mark.parametrize("name", OLD_MEANINGS)
def test_old_types_and_indices_keep_their_meaning_in_opset_13(octet, tmp_path, name):
    net = Net(9)
    model = net.model(OLD_MEANINGS[name](net, net.conv(net.input("x", [1, 3, 5, 5]), 4)))
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info(model.graph.output[0].name, TensorProto.FLOAT, [None] * 4)
    )
    job = Job(octet, tmp_path, model)
    actual, expected = (octet.run(path, job.feeds[0]) for path in (job.quantize().path, job.source))
    assert relative_error(actual, expected) < 0.03


@pytest.mark.parametrize("attributes", [{"nearest_mode": "ceil"}, {"mode": "linear"}])
def test_a_resize_that_opset_13_cannot_spell_is_refused(octet, tmp_path, attributes):
    net = Net(11)
    model = net.model(tf_resize(net, net.conv(net.input("x", [1, 3, 5, 5]), 4), **attributes))
    assert "tf_half_pixel_for_nn" in Job(octet, tmp_path, model).refusal()


OVERHANGING = {"strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1}


@pytest.mark.parametrize(
    "attributes",
    [OVERHANGING, OVERHANGING | {"pads": [1] * 4}, {"dilations": [2, 2]}, {"dilations": [1, 1]}],
)
def test_average_pools_that_qlinear_average_pool_would_change(octet, quantize, attributes):
    net = Net(19)
    x = net.relu(net.conv(net.input("x", [1, 3, 8, 8]), 4))
    pooled = net.op("AveragePool", x, kernel_shape=[3, 3], **attributes)
    result = quantize(net.model(net.conv(pooled, 4)))
    assert result.error() < 0.03
    assert {step["provider"] for step in octet.steps(result.path) if step["ops"]} == {"int8"}


def test_a_crop_extrapolates_with_its_own_number(quantize):
    net = Net()
    x = net.conv(net.input("x", [1, 3, 6, 6]), 4)
    mode = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 1.5}
    region = [0.0, 0, -0.5, 0, 1, 1, 1, 1.5]
    crop = net.op("Resize", x, region, "", np.array([1, 4, 9, 9]), **mode)
    assert quantize(net.model(net.conv(crop, 4))).error() < 0.03
