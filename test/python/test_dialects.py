"""Small networks in each tool's quantized dialect: ONNX Runtime's results, on the int8 provider."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

LAYERS = {
    *("Conv", "Gemm", "MatMul", "QLinearConv", "QLinearMatMul", "QGemm"),
    *("ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"),
}
SAME = {"pads": [1, 1, 1, 1]}


class Net:
    """Writes a graph a node at a time: `net.Relu(x)`. Arrays become initializers."""

    def __init__(self, opset=19):
        self.opset = opset
        self.random = np.random.default_rng(0)
        self.nodes, self.initializers, self.feeds = [], [], {}

    def __getattr__(self, op_type):
        def add(*inputs, **attributes):
            names = [self._name(value) for value in inputs]
            output = f"{op_type}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(op_type, names, [output], output, **attributes))
            return output

        return add

    def _name(self, value):
        if isinstance(value, str):
            return value
        tensor = (
            value if isinstance(value, TensorProto) else numpy_helper.from_array(np.array(value))
        )
        tensor.name = f"constant_{len(self.initializers)}"
        self.initializers.append(tensor)
        return tensor.name

    def input(self, array):
        name = f"input_{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def noise(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def weights(self, *shape):
        return self.noise(*shape) * np.float32(np.sqrt(2 / np.prod(shape[1:])))

    def scales(self, *shape, low=0.01, high=0.02):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def integers(self, dtype, *shape):
        return self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)

    def pair(self, x, scale, zero_point, **attributes):
        integers = self.QuantizeLinear(x, scale, zero_point, **attributes)
        return self.DequantizeLinear(integers, scale, zero_point, **attributes)

    def symmetric(self, weights, axis=0):
        """Float weights through a per-channel Q and DQ."""
        others = tuple(i for i in range(weights.ndim) if i != axis)
        scale = np.abs(weights).max(axis=others) / 127
        return self.pair(weights, scale, np.zeros(scale.shape, np.int8), axis=axis)

    def batch_norm(self, x, channels):
        scale, shift, mean = self.noise(3, channels) / 2
        return self.BatchNormalization(
            x, scale + 1, shift, mean, self.scales(channels, low=1, high=2)
        )

    def save(self, path, output, dtype=np.float32):
        def declare(name, dtype, shape):
            code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            return helper.make_tensor_value_info(name, code, shape)

        inputs = [declare(name, array.dtype, array.shape) for name, array in self.feeds.items()]
        outputs = [declare(output, dtype, None)]
        graph = helper.make_graph(self.nodes, "net", inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def check(octet, oracle, assert_close):
    """Compares with ONNX Runtime, checks that every layer is in int8, and returns the steps."""

    def check_model(path, feeds, tolerance=0.03):
        assert_close(octet.run(path, feeds), oracle(path, feeds), tolerance)
        steps = octet.steps(path)
        layers = [step for step in steps if LAYERS & set(step["ops"])]
        assert len(layers) >= sum(node.op_type in LAYERS for node in onnx.load(path).graph.node) > 0
        assert [step for step in layers if step["provider"] != "int8"] == []
        return steps

    return check_model


def float_operators(steps):
    """What runs outside the int8 provider, but for changes of layout and shape."""
    ops = Counter(op for step in steps if step["provider"] != "int8" for op in step["ops"])
    return {op: count for op, count in ops.items() if op not in ("Flatten", "Reshape", "Transpose")}


def float_network(net):
    """One of each operator that ONNX Runtime quantizes in image models."""
    x = net.input(net.noise(1, 3, 24, 24))
    x = net.Relu(net.Conv(x, net.weights(16, 3, 3, 3), net.noise(16), **SAME))
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    y = net.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1])
    y = net.Conv(y, net.weights(16, 1, 3, 3), group=16)
    y = net.Clip(y, np.float32(0), np.float32(6))
    x = net.Add(net.Conv(y, net.weights(16, 16, 1, 1), net.noise(16)), x)
    gate = net.Sigmoid(net.Conv(net.GlobalAveragePool(x), net.weights(16, 16, 1, 1)))
    x = net.Mul(x, gate)
    y = net.AveragePool(net.LeakyRelu(x, alpha=0.1), kernel_shape=[3, 3], **SAME)
    x = net.Resize(net.Concat(x, y, axis=1), "", np.float32([1, 1, 2, 2]))
    x = net.Flatten(net.GlobalAveragePool(net.Conv(x, net.weights(24, 32, 3, 3), strides=[2, 2])))
    x = net.Relu(net.Gemm(x, net.weights(20, 24), net.noise(20), transB=1))
    return net.Softmax(net.Add(net.MatMul(x, net.weights(10, 20).T / 4), net.noise(10) / 4))


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, False),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, True),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8, True),
        (QuantFormat.QOperator, QuantType.QInt8, QuantType.QInt8, False),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8, False),
    ],
    ids=str,
)
def test_onnxruntime_static(check, path, form, activations, weights, per_channel):
    net = Net()
    net.save(path, float_network(net))

    class Reader:
        remaining = iter([net.feeds])

        def get_next(self):
            return next(self.remaining, None)

    options = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    quantization.quantize_static(path, path, Reader(), form, **options)
    assert float_operators(check(path, net.feeds)) == {}


def test_onnxruntime_dynamic(check, path):
    net = Net()
    net.save(path, float_network(net))
    quantization.quantize_dynamic(path, path, weight_type=QuantType.QUInt8)
    check(path, net.feeds)


def test_onnxruntime_dynamic_per_channel(check, path):
    net = Net()
    x = net.Gemm(net.input(net.noise(5, 24)), net.weights(20, 24), net.noise(20), transB=1)
    net.save(path, net.MatMul(net.Relu(x), net.weights(20, 9)))
    quantization.quantize_dynamic(path, path, per_channel=True)
    check(path, net.feeds)


def microsoft_cases():
    """Each returns the output of one contrib node, and its type."""
    ms = {"domain": "com.microsoft"}
    last = {"channels_last": 1, **ms}
    grid = (np.float32(0.05), np.uint8(120))
    wide = (np.float32(0.3), np.uint8(128))

    def u8(net, *shape):
        return net.input(net.integers(np.uint8, *shape)), *grid

    def s8_weights(net, shape, columns):
        return net.integers(np.int8, *shape), net.scales(columns), np.zeros(columns, np.int8)

    def conv_channels_last(net):
        x, w = u8(net, 1, 6, 5, 4), s8_weights(net, (7, 4, 3, 3), 7)
        return net.QLinearConv(*x, *w, *wide, np.arange(7, dtype=np.int32) * 999, **SAME, **last)

    def average_pool_channels_last(net):
        return net.QLinearAveragePool(*u8(net, 1, 6, 5, 4), *grid, kernel_shape=[3, 2], **last)

    def global_pool_channels_last(net):
        return net.QLinearGlobalAveragePool(*u8(net, 2, 6, 5, 4), *grid, **last)

    def add_without_zero_point(net):
        a, b = (net.input(net.integers(np.int8, *shape)) for shape in ((4, 5), (5,)))
        return net.QLinearAdd(
            a, grid[0], np.int8(3), b, grid[0], np.int8(0), np.float32(0.07), **ms
        )

    def old_softmax(net):
        return net.QLinearSoftmax(
            *u8(net, 2, 3, 4), np.float32(1 / 256), np.uint8(0), axis=1, opset=11, **ms
        )

    def where(net):
        return net.QLinearWhere(net.noise(3, 4) > 0, *u8(net, 3, 4), *u8(net, 4), *wide, **ms)

    def gemm_to_float(net):
        bias = np.arange(6, dtype=np.int32)[None] * 999
        b = s8_weights(net, (8, 6), 6)
        return net.QGemm(*u8(net, 8, 3), *b, bias, alpha=0.5, transA=1, **ms)

    def dynamic_matmul(net):
        a = net.input(net.noise(2, 3, 8))
        return net.DynamicQuantizeMatMul(a, *s8_weights(net, (8, 6), 6), net.noise(6), **ms)

    def matmul_to_float(net):
        (a, a_scale, a_zero), (b, b_scale, b_zero) = u8(net, 3, 8), s8_weights(net, (8, 6), 6)
        return net.MatMulIntegerToFloat(a, b, a_scale, b_scale, a_zero, b_zero, net.noise(6), **ms)

    def dynamic_lstm(net):
        w, r = net.integers(np.int8, 2, 5, 12), net.integers(np.int8, 2, 3, 12)
        return net.DynamicQuantizeLSTM(
            *(net.input(net.noise(4, 2, 5)), w, r, net.noise(2, 24), "", "", "", ""),
            *(
                net.scales(2, 12) / 4,
                np.zeros((2, 12), np.int8),
                net.scales(2) / 4,
                np.int8([0, 0]),
            ),
            hidden_size=3,
            direction="bidirectional",
            **ms,
        )

    def sixteen_bits(net):
        x = net.input(net.noise(2, 3, 4))
        return net.pair(x, net.scales(3) / 200, np.int16([-9, 0, 700]), **ms)

    return [
        *((case, np.uint8) for case in (conv_channels_last, old_softmax, where)),
        *((case, np.uint8) for case in (average_pool_channels_last, global_pool_channels_last)),
        (add_without_zero_point, np.int8),
        *((case, np.float32) for case in (gemm_to_float, dynamic_matmul, matmul_to_float)),
        *((case, np.float32) for case in (dynamic_lstm, sixteen_bits)),
    ]


@pytest.mark.parametrize(("case", "dtype"), microsoft_cases(), ids=lambda value: value.__name__)
def test_contrib_operator(octet, oracle, path, case, dtype):
    net = Net()
    net.save(path, case(net), dtype)
    (actual,), (expected,) = octet.run(path, net.feeds), oracle(path, net.feeds)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    # ONNX Runtime rounds ties differently, and quantizes the LSTM's activations too.
    tolerance = 1 if dtype != np.float32 else 0.02 if case.__name__ == "dynamic_lstm" else 1e-4
    np.testing.assert_allclose(actual.astype(float), expected, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_tensorrt_style(check, path, dtype):
    """Symmetric int8 on layer inputs and on one residual branch, with BatchNorm unfolded."""
    net = Net()

    def quantize(x):
        return net.pair(x, np.float32(0.06), np.int8(0))

    def layer(x, inputs):
        y = net.Conv(quantize(x), net.symmetric(net.weights(16, inputs, 3, 3)), **SAME)
        return net.batch_norm(y, 16)

    x = net.Relu(layer(net.input(net.noise(1, 3, 16, 16).astype(dtype)), 3))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2])
    for _ in range(2):
        x = net.Relu(net.Add(layer(net.Relu(layer(x, 16)), 16), quantize(x)))
    x = net.Flatten(net.GlobalAveragePool(quantize(x)))
    y = net.Gemm(quantize(x), net.symmetric(net.weights(10, 16)), net.noise(10), transB=1)
    for tensor in net.initializers:
        if tensor.data_type == TensorProto.FLOAT:
            array = numpy_helper.to_array(tensor).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    steps = check(net.save(path, y, dtype), net.feeds)
    assert float_operators(steps) == ({} if dtype == np.float32 else {"Cast": 2})


def test_tf2onnx_style(check, path):
    """NHWC tensors, each with its own pair, and a Transpose after each weight's DQ."""
    net = Net(opset=15)

    def quantize(x, zero_point):
        return net.pair(x, np.float32(0.05), np.int8(zero_point))

    def layer(x, weights, axis, perm, **attributes):
        weights = net.Transpose(net.symmetric(weights, axis), perm=perm)
        bias = net.DequantizeLinear(np.arange(16, dtype=np.int32) * 99, net.scales(16) / 50, axis=0)
        y = net.Conv(net.Transpose(x, perm=[0, 3, 1, 2]), weights, bias, **attributes)
        return net.Transpose(y, perm=[0, 2, 3, 1])

    def relu6(x):
        return quantize(net.Clip(x, np.float32(0), np.float32(6)), -128)

    x = quantize(net.input(net.noise(1, 14, 12, 3)), -1)
    x = relu6(layer(x, net.weights(16, 3, 3, 3), 0, [0, 3, 1, 2], **SAME))
    y = quantize(net.Pad(x, [0, 1, 1, 0, 0, 1, 1, 0]), -128)
    y = relu6(layer(y, net.noise(1, 3, 3, 16) / 3, 3, [3, 0, 1, 2], group=16))
    y = quantize(layer(y, net.weights(16, 1, 1, 16), 0, [0, 3, 1, 2]), 7)
    x = quantize(net.ReduceMean(quantize(net.Add(x, y), -9), axes=[1, 2], keepdims=0), -9)
    y = net.MatMul(x, net.Transpose(net.symmetric(net.weights(10, 16)), perm=[1, 0]))
    y = net.Add(y, net.DequantizeLinear(np.arange(10, dtype=np.int32) * 99, np.float32(0.001)))
    steps = check(net.save(path, quantize(y, 0)), net.feeds)
    assert float_operators(steps) == {}
    assert sum("Transpose" in step["ops"] for step in steps) <= 2


@pytest.mark.parametrize("asymmetric", [False, True])
def test_per_channel_activations_before_a_depthwise_conv(check, path, asymmetric):
    """As NNCF writes them. After a hard swish, the zero points differ too."""
    net = Net()
    x = net.pair(net.input(net.noise(1, 8, 9, 9)), np.float32(0.03), np.int8(0))
    x = net.Conv(x, net.symmetric(net.weights(24, 8, 1, 1)), net.noise(24))
    x = net.HardSwish(x) if asymmetric else net.Clip(x, np.float32(0), np.float32(6))
    zero_points = net.random.integers(0, 40 if asymmetric else 1, 24).astype(np.uint8)
    x = net.pair(x, net.scales(24, high=6 / 255), zero_points, axis=1)
    y = net.Conv(x, net.symmetric(net.weights(24, 1, 3, 3)), net.noise(24), group=24, **SAME)
    steps = check(net.save(path, y), net.feeds, 0.005)
    assert asymmetric or float_operators(steps) == {}


def test_four_bit_blocked_weights_and_sixteen_bit_activations(octet, oracle, assert_close, path):
    net = Net(opset=21)
    x = net.pair(net.input(net.noise(3, 40)), np.float32(1e-4), np.uint16(30000))
    nibbles = helper.make_tensor("", TensorProto.INT4, [40, 7], net.random.integers(-8, 8, 280))
    weights = net.DequantizeLinear(nibbles, net.noise(3, 7), axis=0, block_size=16)
    net.save(path, net.MatMul(x, weights))
    assert_close(octet.run(path, net.feeds), oracle(path, net.feeds))
