"""Seeded combinations of attributes that ONNX's node tests leave out, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper


def floats(*shape, scale=1.0):
    random = np.random.default_rng([len(shape), *shape])
    return (random.uniform(-1, 1, shape) * scale).astype(np.float32)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def untyped(*names):
    return [helper.make_empty_tensor_value_info(name) for name in names]


def body(nodes, inputs, outputs):
    """A subgraph whose inputs and outputs are (name, type, shape)."""
    inputs, outputs = ([helper.make_tensor_value_info(*v) for v in vs] for vs in (inputs, outputs))
    return helper.make_graph(nodes, "body", inputs, outputs)


@pytest.fixture
def save(tmp_path):
    """Saves a model of one node. Input 0 is fed as "x"; the others are stored as "in1" and on."""

    def save_model(op, inputs, opset=18, outputs=1, captured=(), **attributes):
        names = ["x"] + ["" if v is None else f"in{i}" for i, v in enumerate(inputs[1:], 1)]
        results = [f"out{i}" for i in range(outputs)]
        stored = [*zip(names[1:], inputs[1:], strict=True), *captured]
        kind = helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
        graph = helper.make_graph(
            [helper.make_node(op, names, results, name="node", **attributes)],
            op,
            [helper.make_tensor_value_info("x", kind, inputs[0].shape)],
            untyped(*results),
            [numpy_helper.from_array(np.asarray(value), name) for name, value in stored if name],
        )
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10
        )
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save_model


@pytest.fixture
def agree(save, octet, oracle, assert_close):
    def check(op, inputs, **options):
        model, feeds = save(op, inputs, **options), {"x": inputs[0]}
        expected = oracle(str(model), feeds)
        print(op, options)
        assert_close(octet.run(model, feeds), expected)
        assert_close(octet.run(model, feeds, "--reference"), expected)

    return check


MAPPINGS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_resize(agree, mapping):
    x = floats(1, 2, 7, 10)
    targets = [[None, np.float32([1, 1, 1.5, 0.35])], [None, None, ints(1, 2, 3, 25)]]
    modes = [{"mode": "linear"}, {"mode": "cubic"}, {"nearest_mode": "floor"}, {}]
    for target, mode in itertools.product(targets, modes):
        agree("Resize", [x, *target], coordinate_transformation_mode=mapping, **mode)


def test_resize_of_older_opsets_and_other_types(agree):
    x, scales = floats(1, 2, 5, 6), np.float32([1, 1, 2.5, 3])
    for mode in ("nearest", "linear"):
        agree("Upsample", [x], opset=7, scales=list(scales), mode=mode)
        agree("Upsample", [x, scales], opset=9, mode=mode)
        agree("Resize", [x, np.float32([1, 1, 0.6, 1.5])], opset=10, mode=mode)
    agree("Resize", [x, np.float32([]), np.float32([]), ints(1, 2, 9, 4)], opset=11)
    agree("Resize", [(x * 100).astype(np.int8), None, scales])


@pytest.mark.parametrize("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
def test_conv_transpose(agree, auto_pad):
    for axes, extra in itertools.product((1, 2, 3), (0, 1)):
        inputs = [floats(2, 4, *[3, 4, 2][:axes]), floats(4, 3, *[3, 4, 2][:axes]), floats(6)]
        options = {"group": 2, "strides": [2] * axes, "auto_pad": auto_pad}
        if auto_pad == "NOTSET":
            options |= {"pads": [1] * axes + [0] * axes, "dilations": [2] * axes}
        if not auto_pad.startswith("SAME"):
            options |= {"output_padding": [extra] * axes}
        agree("ConvTranspose", inputs, **options)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent(agree, op, gates, direction):
    n, rows = 1 + (direction == "bidirectional"), gates * 5
    inputs = [floats(4, 3, 6), floats(n, rows, 6), floats(n, rows, 5), floats(n, 2 * rows)]
    inputs += [ints(4, 1, 3, dtype=np.int32), floats(n, 3, 5)]
    common = {"direction": direction, "hidden_size": 5, "outputs": 2 + (op == "LSTM")}
    agree(op, inputs, **common)
    agree(op, inputs, clip=0.5, **common)
    if op == "GRU":
        agree(op, inputs, linear_before_reset=1, **common)
    if op == "LSTM":
        agree(op, [*inputs, floats(n, 3, 5, scale=2), floats(n, 15)], **common)
        agree(op, inputs, input_forget=1, **common)
        parameters = {"activation_alpha": [0.3] * n, "activation_beta": [0.4] * n}
        agree(op, inputs, activations=["HardSigmoid", "Tanh", "Relu"] * n, **parameters, **common)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(agree, padding):
    for mode, corners in itertools.product(("linear", "nearest", "cubic"), (0, 1)):
        options = {"opset": 20, "mode": mode, "padding_mode": padding, "align_corners": corners}
        agree("GridSample", [floats(2, 2, 4, 5), floats(2, 6, 7, 2, scale=3)], **options)


def test_detection(agree):
    boxes, scores = floats(2, 60, 4, scale=5), floats(2, 3, 60).round(1)
    limits = [ints(9), np.float32([0.2]), np.float32([0.1])]
    agree("NonMaxSuppression", [boxes, scores, *limits])
    agree("NonMaxSuppression", [abs(boxes), scores, *limits], center_point_box=1)
    agree("NonMaxSuppression", [boxes, scores])
    x, regions = floats(2, 3, 8, 9), np.float32([[0, 1, 9, 12], [-6, 3, 30, 4], [5, 5, 5.5, 6]])
    for opset, ratio in itertools.product((10, 16), (0, 2)):
        options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
        agree("RoiAlign", [x, regions, ints(1, 0, 1)], opset=opset, sampling_ratio=ratio, **options)
    numbered = np.hstack([np.float32([[1], [0], [1]]), regions])
    agree("MaxRoiPool", [x, numbered], pooled_shape=[2, 3], spatial_scale=0.5)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bqc, bchw -> bqhw", [(2, 4, 5), (2, 5, 3, 2)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ba", [(2, 3)]),
        ("iij,k->kji", [(3, 3, 2), (4,)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("i,j->ij", [(3,), (4,)]),
    ],
)
def test_einsum(agree, equation, shapes):
    agree("Einsum", [floats(*shape) for shape in shapes], equation=equation)
    integers = [floats(*shape, scale=9).astype(np.int64) for shape in shapes]
    agree("Einsum", integers, equation=equation)


def test_fourier_transforms(agree):
    for length, inverse in itertools.product((1, 8, 13, 40), (0, 1)):
        agree("DFT", [floats(2, 16, 3, 2), np.int64(length)], inverse=inverse)
    agree("STFT", [floats(2, 90, 1), np.int64(7), floats(20)])


def test_max_unpool_into_an_odd_size(agree):
    indices = ints(0, 8, 16, 12).reshape(1, 1, 2, 2)
    inputs = [floats(1, 1, 2, 2), indices, ints(1, 1, 5, 5)]
    agree("MaxUnpool", inputs, kernel_shape=[2, 2], strides=[2, 2])


FLOAT, BOOL, INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
# Adds a captured value until the sum passes 10, and keeps each sum.
COUNTING = body(
    [
        helper.make_node("Add", ["sum", "step"], ["next"]),
        helper.make_node("Less", ["next", "ten"], ["again"]),
        helper.make_node("Neg", ["next"], ["kept"]),
    ],
    [("i", INT64, []), ("going", BOOL, []), ("sum", FLOAT, [1])],
    [("again", BOOL, [1]), ("next", FLOAT, [1]), ("kept", FLOAT, [1])],
)


@pytest.mark.parametrize(("trips", "going"), [(2, True), (99, True), (0, True), (5, False)])
def test_loop(agree, trips, going):
    captured = [("step", np.float32(3)), ("ten", np.float32(10))]
    inputs = [np.array(trips), np.array(going), np.float32([1])]
    agree("Loop", inputs, outputs=2, captured=captured, body=COUNTING)


def test_scan_along_other_axes_and_backwards(agree):
    summing = body(
        [
            helper.make_node("Add", ["sum", "x_t"], ["next"]),
            helper.make_node("Neg", ["next"], ["y"]),
        ],
        [("sum", FLOAT, [2, 3]), ("x_t", FLOAT, [2, 3])],
        [("next", FLOAT, [2, 3]), ("y", FLOAT, [2, 3])],
    )
    for reads, writes in itertools.product((0, 1), repeat=2):
        options = {"scan_input_directions": [reads], "scan_output_directions": [writes]}
        options |= {"scan_input_axes": [1], "scan_output_axes": [-1], "num_scan_inputs": 1}
        agree("Scan", [floats(2, 3), floats(2, 4, 3)], outputs=2, body=summing, **options)


def test_random_numbers_have_their_distribution(save, octet):
    def draw(op, x, **options):
        return octet.run(save(op, [x], **options), {"x": x})[0]

    x = np.full(20000, 0.25, np.float32)
    normal = draw("RandomNormalLike", x, mean=3.0, scale=2.0, seed=1.0)
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.06)
    assert np.array_equal(normal, draw("RandomNormalLike", x, mean=3.0, scale=2.0, seed=1.0))
    uniform = draw("RandomUniformLike", x, low=-1.0, high=3.0, seed=2.0)
    assert np.quantile(uniform, [0, 0.5, 1]) == pytest.approx([-1, 1, 3], abs=0.06)
    assert not np.array_equal(draw("RandomUniformLike", x), draw("RandomUniformLike", x))
    assert draw("Bernoulli", x, seed=3.0).mean() == pytest.approx(0.25, abs=0.02)
    classes = draw("Multinomial", np.log(np.float32([[1, 6, 3]])), sample_size=20000, seed=4.0)
    assert np.bincount(classes[0]) / 20000 == pytest.approx([0.1, 0.6, 0.3], abs=0.02)


IMAGE = floats(1, 2, 4, 4)
CELL = [floats(3, 1, 2), floats(1, 4, 2), floats(1, 4, 4)]
TRIPS = [np.array(2), np.array(True)]
STANDING = [("step", np.float32(0)), ("ten", np.float32(10))]


@pytest.mark.parametrize(
    ("op", "inputs", "options", "words"),
    [
        ("Resize", [IMAGE, None, np.float32([1, 1, np.nan, 1])], {}, "must be positive"),
        ("Resize", [IMAGE, None, np.float32([1, 1, 1e30, 1])], {}, "resize an axis"),
        ("Resize", [IMAGE, None, np.float32([2, 2])], {}, "2 entries"),
        ("Resize", [IMAGE, None, np.float32([1] * 4)], {"mode": "area"}, "'area'"),
        ("ConvTranspose", [IMAGE, floats(3, 1, 2, 2)], {}, "does not fit"),
        ("ConvTranspose", [IMAGE, floats(2, 1, 2, 2)], {"strides": [0, 1]}, "strides"),
        ("RNN", [*CELL, None, ints(4, dtype=np.int32)], {}, "sequence length is 4"),
        ("RNN", [floats(3, 1, 0), floats(1, 4, 0), CELL[2]], {}, "no features"),
        ("LSTM", CELL, {"hidden_size": 4}, "R is 1x4x4"),
        ("Einsum", [IMAGE], {"equation": "ab->a"}, "does not fit"),
        ("Einsum", [IMAGE], {"equation": "abcd->z"}, "no input has"),
        ("RoiAlign", [IMAGE, floats(1, 4), ints(1)], {}, "image 1 of 1"),
        ("RoiAlign", [IMAGE, np.float32([[0, 0, 1e9, 1]]), ints(0)], {}, "limit"),
        ("MaxUnpool", [IMAGE, np.full(IMAGE.shape, 99)], {"kernel_shape": [2, 2]}, "index 99"),
        ("ReverseSequence", [IMAGE, ints(1, 2)], {}, "sequence length is 2"),
        ("NegativeLogLikelihoodLoss", [floats(1, 3), ints(3)], {}, "label 3"),
        ("Loop", TRIPS, {"body": COUNTING, "captured": STANDING}, "its body has 3 input"),
    ],
)
def test_bad_operands_are_named(save, octet, tmp_path, op, inputs, options, words):
    np.save(tmp_path / "x.npy", inputs[0])
    arguments = ["--input", f"x={tmp_path}/x.npy", "--output-dir", tmp_path]
    assert words in octet("run", save(op, inputs, **options), *arguments, status=1).stderr


def with_ties(shape, dtype):
    """Few distinct values, so that equals meet; floats also hold NaN and infinities."""
    random = np.random.default_rng(shape)
    x = random.integers(0, 60, shape).astype(dtype)
    if np.issubdtype(dtype, np.floating):
        x.flat[random.integers(0, x.size, 9)] = [np.nan, np.inf, -np.inf] * 3
    return x


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64])
@pytest.mark.parametrize("shape", [(7, 1031), (9, 43), (40, 8), (30, 256), (2, 21, 300)])
def test_extremes_of_long_lines_are_numpys(save, octet, shape, dtype):
    x = with_ties(shape, dtype)
    for op, find in (("ArgMax", np.argmax), ("ArgMin", np.argmin)):
        for last, expected in enumerate([find(x, 1), shape[1] - 1 - find(np.flip(x, 1), 1)]):
            model = save(op, [x], axis=1, keepdims=0, select_last_index=last)
            np.testing.assert_array_equal(octet.run(model, {"x": x})[0], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("k", [1, 7, 24, 25, 300, 1100, 3000])
def test_top_k_of_long_lines_keeps_the_first_of_equals(save, octet, k, dtype):
    x = with_ties((2, 3000, 2), dtype)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # NaN is the largest.
    for largest in (0, 1):
        expected = np.argsort(-ranks if largest else ranks, 1, kind="stable")[:, :k]
        model = save("TopK", [x, ints(k)], outputs=2, axis=1, largest=largest)
        values, indices = octet.run(model, {"x": x})
        np.testing.assert_array_equal(indices, expected)
        np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))
