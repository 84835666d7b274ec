"""Operators with seeded random shapes and attributes, against ONNX Runtime.

ONNX's node tests use tiny tensors and one setting each. These cases are large enough to cross the
kernels' blocks, and mix the settings.
"""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

CASES_PER_MODEL = 40


class Draw:
    """Random parts of a node."""

    def __init__(self):
        self.random = np.random.default_rng(1)

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def integers(self, low, high, count):
        return [self.integer(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def shape(self, least_rank=1, least=1):
        shape = self.integers(least, 4, self.integer(least_rank, 4))
        if shape and self.pick(True, False, False):
            shape[self.integer(0, len(shape) - 1)] = self.pick(17, 256, 300)
        return shape

    def broadcastable(self, shape):
        return [self.pick(1, dim, dim) for dim in shape[self.integer(0, len(shape)) :]]

    def axis(self, shape):
        return self.integer(-len(shape), len(shape) - 1)

    def axes(self, shape):
        chosen = self.random.permutation(len(shape))[: self.integer(1, len(shape))]
        return [int(axis) - self.pick(0, len(shape)) for axis in chosen]

    def tensor(self, shape, dtype=np.float32):
        if np.dtype(dtype).kind == "f":
            return self.random.normal(size=shape).astype(dtype)
        limits = np.iinfo(dtype)
        return self.random.integers(max(limits.min, -999), min(limits.max, 999), shape, dtype)

    def anything(self, shape):
        return self.tensor(shape, self.pick(np.float32, np.uint8, np.int64, np.float64))

    def window(self, rank):
        """The attributes of a sliding window, and spatial dimensions that it fits."""
        kernel = self.integers(1, 3, rank)
        attributes = {"kernel_shape": kernel, "strides": self.integers(1, 3, rank)}
        if self.pick(True, False, False):
            attributes["auto_pad"] = self.pick("SAME_UPPER", "SAME_LOWER", "VALID")
            # ONNX Runtime shifts the windows where a stride passes the kernel.
            attributes["strides"] = [self.integer(1, size) for size in kernel]
        else:
            attributes["pads"] = [self.integer(0, size - 1) for size in kernel * 2]
            attributes["dilations"] = self.integers(1, 2, rank)
        return attributes, [*self.integers(5, 7, rank - 1), self.pick(5, 6, 11, 300)]


def int64(values):
    return np.array(values, np.int64)


def conv(draw):
    attributes, size = draw.window(draw.pick(1, 2, 2, 3))
    groups, channels, filters = draw.pick(1, 1, 3), draw.integer(1, 3), draw.pick(1, 2, 19)
    x = [draw.integer(1, 2), groups * channels, *size]
    weights = [groups * filters, channels, *attributes["kernel_shape"]]
    attributes["group"] = groups
    if draw.pick(True, False, False):
        return "ConvInteger", [draw.tensor(s, np.uint8) for s in (x, weights, [], [])], attributes
    return "Conv", [draw.tensor(shape) for shape in (x, weights, weights[:1])], attributes


def pool(draw):
    attributes, size = draw.window(draw.integer(1, 3))
    op = draw.pick("MaxPool", "AveragePool", "LpPool")
    if "pads" in attributes:
        attributes["ceil_mode"] = draw.integer(0, 1)
    if op == "AveragePool":
        attributes["count_include_pad"] = draw.integer(0, 1)
    if op == "MaxPool":
        attributes |= {"outputs": draw.integer(1, 2), "storage_order": draw.integer(0, 1)}
    return op, [draw.tensor([2, 3, *size])], attributes


def matmul(draw):
    rows, depth, columns = draw.pick(1, 3, 19), draw.pick(1, 7, 40), draw.pick(1, 5, 300)
    a, b = [rows, depth], [depth, columns]
    op = draw.pick("Gemm", "MatMul", "MatMulInteger")
    if op == "Gemm":
        flips = draw.integers(0, 1, 2)
        shapes = [
            a[:: 1 - 2 * flips[0]],
            b[:: 1 - 2 * flips[1]],
            draw.broadcastable([rows, columns]),
        ]
        attributes = {"transA": flips[0], "transB": flips[1], "alpha": 0.5, "beta": -2.0}
        return op, [draw.tensor(shape) for shape in shapes], attributes
    if op == "MatMulInteger":
        shapes = [[2, *a], b, [], draw.pick([], [columns])]
        return op, [draw.tensor(shape, np.uint8) for shape in shapes], {}
    shapes = [draw.pick([depth], draw.broadcastable([2, 3]) + each) for each in (a, b)]
    dtype = draw.pick(np.float32, np.int64)
    return op, [draw.tensor(shape, dtype) for shape in shapes], {}


def broadcast(draw):
    shape, dtype = draw.shape(), draw.pick(np.float32, np.int32, np.int64)
    a, b, c = (draw.tensor(draw.broadcastable(shape), dtype) for _ in range(3))
    op = draw.pick("Add", "Sub", "Mul", "Div", "Less", "Max", "Where", "Expand")
    inputs = {
        "Div": [a, np.where(b == 0, 1, b).astype(dtype)],
        "Max": [a, b, c],
        "Where": [np.asarray(c > 0), a, b],
        "Expand": [a, int64(b.shape)],
    }
    return op, inputs.get(op, [a, b]), {}


def reduce(draw):
    shape = draw.shape()
    op = draw.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
    inputs = [draw.tensor(shape), int64(draw.axes(shape))]
    return f"Reduce{op}", inputs, {"keepdims": draw.integer(0, 1)}


def along_axis(draw):
    shape = draw.shape()
    axis = draw.axis(shape)
    op = draw.pick("Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", "TopK", "CumSum")
    x, attributes = np.round(draw.tensor(shape) * 3), {"axis": axis}
    if op == "CumSum":
        return op, [x, int64(axis)], {"reverse": draw.pick(0, 1), "exclusive": draw.pick(0, 1)}
    if op == "TopK":
        k = int64([draw.pick(shape[axis], draw.integer(1, shape[axis]))])
        return op, [x, k], attributes | {"largest": draw.pick(0, 1), "outputs": 2}
    if op.startswith("Arg"):
        attributes |= {"select_last_index": draw.pick(0, 1), "keepdims": draw.pick(0, 1)}
    return op, [x], attributes


def slice_(draw):
    shape = draw.shape(least=0)
    axes = draw.axes(shape)
    bounds = [[draw.pick(draw.integer(-5, 5), -999, 999) for _ in axes] for _ in range(2)]
    steps = [draw.pick(1, 1, 2, -1, -3) for _ in axes]
    return "Slice", [draw.anything(shape), *map(int64, (*bounds, axes, steps))], {}


def pad(draw):
    shape, mode = draw.shape(), draw.pick("constant", "reflect", "edge", "wrap")
    axes, x = draw.axes(shape), draw.anything(shape)
    least = -1 if mode == "constant" and min(shape) > 2 else 0
    pads = [draw.integer(least, min(shape[axis] - 1, 3)) for axis in axes * 2]
    return "Pad", [x, int64(pads), draw.tensor([], x.dtype), int64(axes)], {"mode": mode}


def rearrange(draw):
    shape = draw.shape(least=0)
    x, axis = draw.anything(shape), draw.axis(shape)
    cut = draw.integer(0, shape[axis])
    return draw.pick(
        ("Transpose", [x], {"perm": draw.random.permutation(len(shape)).tolist()}),
        ("Tile", [x, int64(draw.integers(1, 3, len(shape)))], {}),
        ("Concat", np.split(x, [cut], axis) * 2, {"axis": axis}),
        ("Split", [x, int64([cut, shape[axis] - cut])], {"axis": axis, "outputs": 2}),
    )


def index(draw):
    shape = draw.shape()
    x, axis = draw.anything(shape), draw.axis(shape)
    smaller = [draw.integer(1, dim) for dim in shape]
    each = draw.random.integers(-shape[axis], shape[axis], smaller)
    some = draw.random.integers(-shape[axis], shape[axis], draw.integers(1, 3, draw.pick(0, 1, 2)))
    depth = draw.integer(1, len(shape))
    tuples = draw.random.integers(0, shape[:depth], [2, 3, depth])
    slices = draw.tensor([2, 3, *shape[depth:]], x.dtype)
    reduction = {"reduction": draw.pick("add", "max", "min")}
    return draw.pick(
        ("Gather", [x, some], {"axis": axis}),
        ("GatherElements", [x, each], {"axis": axis}),
        ("GatherND", [x, tuples], {}),
        ("ScatterElements", [x, each, draw.tensor(smaller, x.dtype)], reduction | {"axis": axis}),
        ("ScatterND", [x, tuples, slices], reduction),
    )


def normalize(draw):
    shape = draw.shape(least_rank=3, least=3)
    x, axis = draw.tensor(shape), draw.axis(shape)
    channels = [np.abs(draw.tensor(shape[1:2])) for _ in range(4)]
    trailing = [draw.tensor(shape[axis:]) for _ in range(2)]
    return draw.pick(
        ("BatchNormalization", [x, *channels], {}),
        ("InstanceNormalization", [x, *channels[:2]], {}),
        ("LayerNormalization", [x, *trailing], {"axis": axis, "outputs": draw.pick(1, 3)}),
        ("LpNormalization", [x], {"axis": axis, "p": draw.pick(1, 2)}),
    )


def quantize(draw):
    shape = draw.shape(least_rank=2, least=2)
    axis, block = draw.axis(shape), draw.pick(2, 3, 16)
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // block)
    grain, attributes = draw.pick(
        ([], {}), ([shape[axis]], {"axis": axis}), (blocks, {"axis": axis, "block_size": block})
    )
    dtype = draw.pick(np.uint8, np.int8, np.uint16, np.int16)
    parameters = [
        draw.random.uniform(0.01, 0.1, grain).astype(np.float32),
        draw.tensor(grain, dtype),
    ]
    return draw.pick(
        ("QuantizeLinear", [draw.tensor(shape), *parameters], attributes),
        ("DequantizeLinear", [draw.tensor(shape, dtype), *parameters], attributes),
        ("DynamicQuantizeLinear", [draw.tensor(shape)], {"outputs": 3}),
    )


def model_of(cases):
    """Independent nodes in one graph, each with a fed first input, and the feeds."""
    graph, feeds = helper.make_graph([], "cases", [], []), {}
    for number, (op, arrays, attributes) in enumerate(cases):
        inputs = [f"in_{number}_{i}" for i in range(len(arrays))]
        outputs = [f"{op}_{number}_{i}" for i in range(attributes.pop("outputs", 1))]
        fed = feeds[inputs[0]] = np.array(arrays[0], order="C")
        element_type = helper.np_dtype_to_tensor_dtype(fed.dtype)
        graph.input.append(helper.make_tensor_value_info(inputs[0], element_type, fed.shape))
        graph.initializer.extend(map(numpy_helper.from_array, arrays[1:], inputs[1:]))
        graph.node.append(helper.make_node(op, inputs, outputs, **attributes))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return model, feeds


@pytest.mark.parametrize(
    "family",
    [
        conv,
        pool,
        matmul,
        broadcast,
        reduce,
        along_axis,
        slice_,
        pad,
        rearrange,
        index,
        normalize,
        quantize,
    ],
)
def test_random_cases_agree_with_onnx_runtime(family, octet, oracle, tmp_path):
    draw = Draw()
    model, feeds = model_of([family(draw) for _ in range(CASES_PER_MODEL)])
    onnx.save(model, tmp_path / "model.onnx")
    expected = oracle(model, feeds)
    for options in (["--reference"], []):
        actual = octet.run(tmp_path / "model.onnx", feeds, "--threads", "1", *options)
        for output, got, wanted in zip(model.graph.output, actual, expected, strict=True):
            where = f"{output.name} {options}"
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), where
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, err_msg=where)
            else:
                np.testing.assert_array_equal(got, wanted, err_msg=where)
