"""Recurrent cells, the bodies of control flow, and dynamic quantization."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from quant_graphs import Job, Net, Placed, Quantized

WIDTH = 16


def declare(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


@pytest.mark.parametrize("flags", [(), ("--dynamic",), ("--format", "qoperator")])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize(("cell", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_recurrent_weights_are_int8_and_state_is_float(
    octet, tmp_path, cell, gates, direction, flags
):
    net, ways = Net(), 1 + (direction == "bidirectional")
    x = net.op("MatMul", net.input("x", [5, 1, 8]), net.weights(8, 8))
    state = net.input("h", [ways, 1, WIDTH])
    weights = [net.weights(ways, gates * WIDTH, n, fan_in=n) for n in (8, WIDTH)]
    bias = net.weights(ways, 2 * gates * WIDTH)
    attributes = {"hidden_size": WIDTH, "direction": direction, "name": "cell", "outputs": 2}
    _, last = net.op(cell, x, *weights, bias, "", state, **attributes)
    model = net.model(net.op("MatMul", last, net.weights(WIDTH, 4)), last)
    result = Job(octet, tmp_path, model).quantize(*flags)
    assert result.reads("cell")[1:] == "qqcf"
    assert [result.stored("cell", i)[0].dtype for i in (1, 2)] == [np.int8] * 2
    assert result.producers[last].op_type == cell
    assert [step["provider"] for step in octet.steps(result.path) if cell in step["ops"]] == [
        "int8"
    ]
    assert result.error() < 0.04


def leaky_cell(net, x, state):
    """state' = 0.99 state + tanh(x W + state R) / 100, whose steps are far below one of 8 bits."""
    products = [net.op("MatMul", value, net.weights(WIDTH, WIDTH)) for value in (x, state)]
    step = net.op("Mul", net.op("Tanh", net.op("Add", *products)), 0.01)
    return net.op("Add", net.op("Mul", state, 0.99, name="kept"), step, name="next")


def test_the_state_of_a_cell_that_is_written_out_stays_float(octet, tmp_path):
    net = Net()
    state = leaky_cell(net, net.input("x", [1, WIDTH]), net.input("h", [1, WIDTH]))
    carried = net.op("Unsqueeze", state, [0], name="carried")
    model = net.model(net.op("MatMul", state, net.weights(WIDTH, 4)), carried)
    result = Job(octet, tmp_path, model).quantize()
    assert [result.reads(name) for name in ("kept", "next", "carried")] == ["fc", "ff", "fc"]
    assert {result.reads(node) for node in result.nodes("MatMul")} == {"qq"}


def scan_model():
    net, body = Net(), Net(prefix="body_")
    h = body.input("state", [1, WIDTH])
    state = leaky_cell(body, body.input("row", [1, WIDTH]), h)
    shown = body.op("MatMul", state, net.constant(net.weights(WIDTH, 4)))
    graph = body.graph(declare(state, [1, WIDTH]), declare(shown, [1, 4]))
    inputs = net.input("h", [1, WIDTH]), net.input("x", [20, 1, WIDTH])
    return net.model(*net.op("Scan", *inputs, body=graph, num_scan_inputs=1, outputs=2))


def loop_model():
    net, body = Net(), Net(prefix="body_")
    body.input("turn", [], TensorProto.INT64)
    going = body.op("Identity", body.input("going", [], TensorProto.BOOL))
    captured = net.op("Tanh", net.input("x", [1, WIDTH]))
    state = leaky_cell(body, captured, body.input("state", [1, WIDTH]))
    shown = body.op("MatMul", state, body.weights(WIDTH, 4))
    outputs = declare(going, [], TensorProto.BOOL), declare(state, [1, WIDTH])
    graph = body.graph(*outputs, declare(shown, [1, 4]))
    last, rows = net.op("Loop", 20, True, net.input("h", [1, WIDTH]), body=graph, outputs=2)
    return net.model(declare(last, [1, WIDTH]), declare(rows, [20, 1, 4]))


def body_of(result, kind, name="body"):
    return Placed(helper.get_node_attr_value(result.nodes(kind)[0], name))


@pytest.mark.parametrize("method", ["minmax", "auto"])
@pytest.mark.parametrize(("kind", "make"), [("Scan", scan_model), ("Loop", loop_model)])
def test_bodies_are_calibrated_and_quantized(octet, tmp_path, kind, make, method):
    result = Job(octet, tmp_path, make()).quantize("--method", method)
    body = body_of(result, kind)
    assert [body.reads(node) for node in body.nodes("MatMul")] == ["qq"] * 3
    assert [body.reads(name) for name in ("kept", "next")] == ["fc", "ff"]
    assert result.result["quantized_layers"] == 3
    assert result.error() < 0.03


@pytest.mark.parametrize(("kind", "make"), [("Scan", scan_model), ("Loop", loop_model)])
def test_bodies_in_the_other_forms(octet, tmp_path, kind, make):
    job = Job(octet, tmp_path, make())
    # A body's outputs may be state, so the product that makes one keeps its float output.
    for flags, product, count in (
        (["--dynamic"], "MatMulInteger", 3),
        (["--format", "qoperator"], "QLinearMatMul", 2),
    ):
        result = job.quantize(*flags)
        body = body_of(result, kind)
        assert body.counts[product] == count
        assert [body.reads(name) for name in ("kept", "next")] == ["fc", "ff"]
        assert result.error() < 0.03


def test_a_branch_that_calibration_never_takes_stays_float(octet, tmp_path):
    net, branches = Net(), {}
    x = net.input("x", [1, WIDTH])
    for name in ("then_branch", "else_branch"):
        inner = Net(prefix=name)
        y = inner.op("MatMul", inner.relu(x), inner.weights(WIDTH, 4), name=f"{name}_product")
        branches[name] = inner.graph(declare(y, [1, 4]))
    condition = net.op("Less", net.op("ReduceMax", x, keepdims=0), 99.0)
    result = Job(octet, tmp_path, net.model(net.op("If", condition, **branches))).quantize()
    assert body_of(result, "If", "then_branch").reads("then_branch_product") == "qq"
    assert body_of(result, "If", "else_branch").reads("else_branch_product") == "fc"
    assert list(result.result["float_layers"]) == ["else_branch_product"]


def test_dynamic_attention_needs_no_data(octet, tmp_path):
    net = Net()
    x = net.input("x", [1, 6, WIDTH])
    q, k, v = (
        net.op("Add", net.op("MatMul", x, net.weights(WIDTH, WIDTH)), net.weights(1, WIDTH)[0])
        for _ in range(3)
    )
    scores = net.op("Div", net.op("MatMul", q, net.op("Transpose", k, perm=[0, 2, 1])), 4.0)
    job = Job(octet, tmp_path, net.model(net.op("MatMul", net.op("Softmax", scores), v)))
    result = job.quantize("--dynamic")
    assert [result.counts[kind] for kind in ("ReduceMin", "MatMulInteger", "MatMul")] == [1, 3, 2]
    assert result.error() < 0.03
    result = job.quantize("--dynamic", "--profile", "onnxruntime")
    counts = [result.counts[kind] for kind in ("DynamicQuantizeLinear", "MatMulInteger", "MatMul")]
    assert counts == [1, 3, 2]
    assert result.error() < 0.03
    assert "only one of" in job.refusal("--dynamic", "--calibration", job.samples, status=2)


@pytest.mark.parametrize("per_channel", [False, True])
def test_onnx_runtimes_dynamic_lstm_runs_in_int8(octet, tmp_path, per_channel):
    from onnxruntime.quantization import quantize_dynamic

    net = Net()
    weights = [net.weights(2, 4 * WIDTH, n, fan_in=n) * [[[1]], [[0.3]]] for n in (8, WIDTH)]
    x = net.input("x", [5, 2, 8])
    y = net.op("LSTM", x, *weights, hidden_size=WIDTH, direction="bidirectional")
    job = Job(octet, tmp_path, net.model(y))
    quantize_dynamic(job.source, tmp_path / "theirs.onnx", per_channel=per_channel)
    result = Quantized(job, tmp_path / "theirs.onnx")
    assert result.counts["DynamicQuantizeLSTM"] == 1
    assert [step["provider"] for step in octet.steps(result.path)] == ["int8"]
    assert result.error() < 0.02


def test_dynamic_evens_out_the_channels_of_a_layer_norm(octet, tmp_path):
    """One channel is 100 times the rest, and its weights are as much smaller."""
    net, sizes = Net(), np.array([100.0] + [1.0] * (WIDTH - 1))
    x = net.op("LayerNormalization", net.input("x", [6, WIDTH]), sizes, sizes / 10)
    model = net.model(net.op("MatMul", x, net.weights(WIDTH, 8) / sizes[:, None]))
    assert Job(octet, tmp_path, model).quantize("--dynamic").error() < 0.03


@pytest.mark.parametrize(("axis", "reshapes"), [(2, 0), (1, 1)])
def test_an_old_softmax_is_flattened_only_if_it_must_be(octet, tmp_path, axis, reshapes):
    net = Net(11)
    x = net.op("MatMul", net.input("x", ["n", 3, WIDTH]), net.weights(WIDTH, 8))
    result = Job(octet, tmp_path, net.model(net.op("Softmax", x, axis=axis))).quantize("--dynamic")
    assert result.counts["Reshape"] == reshapes
    assert result.error() < 0.03
