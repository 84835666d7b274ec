"""What `auto` does when plain int8 is not good enough, and how layers are ranked."""

import accuracy_models as models
import numpy as np
import onnx
import pytest
from accuracy_models import Net, inputs, save_samples


def decibels(exact, rounded):
    return 10 * np.log10(np.sum(exact**2) / np.sum((exact - rounded) ** 2))


@pytest.fixture
def quantize(octet, tmp_path):
    def run(model, *flags, items=None):
        folder = tmp_path / "seen"
        if not folder.exists():
            save_samples(folder, inputs(48, 1) if items is None else items)
        out = tmp_path / "int8.onnx"
        return octet.json("quantize", model, "--calibration", folder, "-o", out, *flags)

    return run


@pytest.fixture
def worst_item(oracle):
    """The least SQNR among the items, of a part of the output."""

    def measure(model, result, items, part=...):
        pairs = (
            (oracle(model, {"x": x[None]})[0], oracle(result["output"], {"x": x[None]})[0])
            for x in items
        )
        return min(decibels(exact[part], rounded[part]) for exact, rounded in pairs)

    return measure


def test_the_guilty_layer_goes_to_float_and_the_result_says_so(quantize, octet, tmp_path):
    model = models.one_bad_layer(tmp_path / "m.onnx")
    result = quantize(model)
    assert result["float_layers"] == {"fragile": "the quality floor needs it"}
    assert "1 layer in float for the quality floor" in result["recipe"]
    assert "output 'y' has a" in result["recipe"]
    assert not result["warnings"]
    fresh = save_samples(tmp_path / "fresh", inputs(32, 2), batch=16)
    assert octet.json("compare", model, result["output"], "--data", fresh)["mean_kl"] < 0.02
    printed = octet("quantize", model, "--calibration", fresh, "-o", tmp_path / "again.onnx").stdout
    assert "fragile stays in float: the quality floor needs it" in printed


def test_all_int8_keeps_every_layer_and_warns(quantize, tmp_path):
    model = models.fragile_chain(tmp_path / "m.onnx", 4, fragile={1}, offset=200)
    result = quantize(model, "--all-int8")
    assert not result["float_layers"]
    (warning,) = result["warnings"]
    assert "below the quality floor: output 'y'" in warning
    assert not quantize(model)["warnings"]


def test_a_floor_out_of_reach_costs_little_and_is_announced(quantize, tmp_path):
    result = quantize(models.fragile_chain(tmp_path / "m.onnx", 8, fragile=range(8), offset=100))
    assert result["quantized_layers"] >= 4
    (warning,) = result["warnings"]
    assert "below the quality floor" in warning


def test_one_layer_is_found_among_more_than_can_be_tried(quantize, tmp_path):
    result = quantize(
        models.fragile_chain(tmp_path / "m.onnx", 110, fragile={71}, offset=3000),
        "--no-correct-bias",
        items=inputs(8, 1),
    )
    assert "layer71" in result["float_layers"]
    assert len(result["float_layers"]) <= 4


@pytest.mark.parametrize("flags", [(), ("--min-sqnr", 25)])
def test_the_choice_does_not_depend_on_threads_or_order(octet, tmp_path, flags):
    model = models.fragile_chain(tmp_path / "m.onnx", 8, fragile={2, 5}, offset=100)
    items, out, files = inputs(40, 1), tmp_path / "int8.onnx", set()
    for threads, order in [(1, items), (2, items[::-1])]:
        folder = save_samples(tmp_path / str(threads), order, batch=threads)
        result = octet.json(
            "quantize", model, "--calibration", folder, "-o", out, "--threads", threads, *flags
        )
        assert {"layer2", "layer5"} <= set(result["float_layers"])
        files.add(out.read_bytes())
    assert len(files) == 1


def test_gates_that_stay_nearly_shut_need_no_float(quantize, octet, worst_item, tmp_path):
    model = models.shut_gates(tmp_path / "m.onnx")
    result = quantize(model)
    assert not result["float_layers"]
    onnx.checker.check_model(result["output"], full_check=True)
    assert worst_item(model, result, inputs(8, 2)) > 25
    # The recorded gains must be the file's, or the layers' values would not line up.
    layers = octet.json("compare", model, result["output"], "--data", tmp_path / "seen")["layers"]
    assert min(layer["sqnr_db"] for layer in layers) > 20
    assert {step["provider"] for step in octet.steps(result["output"]) if step["ops"]} == {"int8"}


def test_no_gain_is_left_before_a_float_layer(quantize, octet, worst_item, tmp_path):
    net = Net()
    spread = np.geomspace(0.02, 1, 16)
    x = net.conv("first", "x", net.weights(16, 3, 3, 3) * spread[:, None, None, None], spread / 10)
    x = net.node("HardSwish", "swish", x)
    net.conv("y", x, net.weights(8, 16, 1, 1) / spread[:, None, None])
    model = net.save(tmp_path / "m.onnx", output_shape=("N", 8, 8, 8))

    def multiplies(result):
        return [node.op_type for node in onnx.load(result["output"]).graph.node].count("Mul")

    assert multiplies(quantize(model)) == 1
    result = quantize(model, "--min-sqnr", 80)
    assert "y" in result["float_layers"]
    assert multiplies(result) == 0
    assert worst_item(model, result, inputs(2, 2)) > 80
    layers = octet.json("compare", model, result["output"], "--data", tmp_path / "seen")["layers"]
    assert min(layer["alone_sqnr_db"] for layer in layers) > 80


def test_compare_ranks_layers_by_what_reaches_the_output(quantize, octet, tmp_path):
    net = Net()
    unheard = models.fragile_conv(net, "unheard", "x", net.weights(8, 3, 1, 1), 3000)
    heard = models.fragile_conv(net, "heard", "x", net.weights(8, 3, 1, 1), 30)
    net.node("Add", "y", heard, net.node("Mul", "faint", net.node("Abs", "size", unheard), 1e-4))
    model = net.save(tmp_path / "m.onnx", output_shape=("N", 8, 8, 8))
    int8 = quantize(model, "--method", "minmax")["output"]
    layers = octet.json("compare", model, int8, "--data", tmp_path / "seen")["layers"]
    by_name = {layer["name"]: layer for layer in layers}
    assert by_name["unheard"]["alone_sqnr_db"] < by_name["heard"]["alone_sqnr_db"] - 10
    assert by_name["heard"]["effect"] > 0.99
    assert by_name["heard"]["effect"] + by_name["unheard"]["effect"] == pytest.approx(1, abs=1e-3)


def test_a_quantizer_that_no_layer_reads_counts_for_the_layer_before(quantize, octet, tmp_path):
    model = models.shut_gates(tmp_path / "m.onnx")
    int8 = quantize(model, "--method", "minmax")["output"]
    layers = octet.json("compare", model, int8, "--data", tmp_path / "seen")["layers"]
    assert max(layers, key=lambda layer: layer["effect"])["name"] == "expand"


def test_weak_bands_survive_a_filter_bank_and_a_logarithm(quantize, worst_item, tmp_path):
    net = Net()
    bank = np.kron(np.eye(20), np.ones((3, 1)))
    x = net.node(
        "Log", "log", net.node("Add", "positive", net.node("MatMul", "bank", "x", bank), 1e-12)
    )
    x = net.node("MatMul", "hidden", net.node("Add", "centred", x, 7.0), net.weights(48, 20).T)
    net.node("MatMul", "y", net.node("Relu", "relu", x), net.weights(24, 48).T)
    model = net.save(tmp_path / "m.onnx", ("N", 10, 60), ("N", 10, 24))
    power = (net.random.exponential(size=(24, 10, 60)) * np.geomspace(1, 1e-7, 60)).astype("f4")
    result = quantize(model, items=power[:20])
    assert list(result["float_layers"]) == ["bank"]
    assert worst_item(model, result, power[20:]) > 20


def test_other_tokens_survive_one_that_is_huge(quantize, worst_item, tmp_path):
    net = Net()
    up = net.weights(96, 48).T
    up[5] *= 250
    x = net.node(
        "MatMul",
        "down",
        net.node("Relu", "relu", net.node("MatMul", "up", "x", up)),
        net.weights(48, 96).T,
    )
    x = net.node("LayerNormalization", "norm", net.node("Add", "sum", x, "x"), np.ones(48))
    x = net.node("Relu", "active", net.node("MatMul", "hidden", x, net.weights(48, 48)))
    net.node("MatMul", "y", x, net.weights(24, 48).T)
    model = net.save(tmp_path / "m.onnx", ("N", 12, 48), ("N", 12, 24))
    tokens = net.random.normal(size=(24, 12, 48)).astype("f4")
    tokens[..., 5] = 0
    tokens[:, -1, 5] = 6
    result = quantize(model, items=tokens[:20])
    assert set(result["float_layers"]) <= {"up", "down"}
    assert worst_item(model, result, tokens[20:], np.s_[:, :-1]) > 20


@pytest.mark.parametrize("quiet", [12, 1])
def test_quiet_clips_survive_before_a_normalization(quantize, worst_item, tmp_path, quiet):
    net = Net()
    x = net.node("Conv", "wave", "x", net.weights(24, 1, 8), strides=[4])
    x = net.node("InstanceNormalization", "norm", x, np.ones(24), np.zeros(24), epsilon=1e-10)
    x = net.node("Conv", "hidden", net.node("Relu", "relu", x), net.weights(24, 24, 3))
    net.node("Conv", "y", net.node("Relu", "active", x), net.weights(12, 24, 1))
    model = net.save(tmp_path / "m.onnx", ("N", 1, 400), ("N", 12, 97))
    clips = net.random.normal(size=(24, 1, 400)).astype("f4") / 4
    clips[:quiet] /= 500
    result = quantize(model, items=clips)
    assert list(result["float_layers"]) == ["wave"]
    assert worst_item(model, result, clips[[0, -1]]) > 20
