"""Dynamic quantization by token, and weights in blocks."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from quant_graphs import Job, Net
from test_accuracy import PEAK_MEMORY

from bench.oracle import relative_error

WORDS, WIDTH = 600, 64
FORMS = [("--dynamic",), ("--weights", 8), ("--weights", 4)]


def linear(net, x, inputs=WIDTH, outputs=WIDTH):
    product = net.op("MatMul", x, net.weights(inputs, outputs, fan_in=inputs))
    return net.op("Add", product, net.random.normal(size=outputs) / 10)


def normalized(net, x):
    return net.op("LayerNormalization", x, np.ones(WIDTH), np.zeros(WIDTH))


def encoder(opset=17):
    """One layer of BERT."""
    net = Net(opset)
    ids, mask = (net.input(name, ["b", "t"], TensorProto.INT64) for name in ("ids", "mask"))
    x = normalized(net, net.op("Gather", net.weights(WORDS, WIDTH), ids))
    q, k, v = (
        net.op("Transpose", net.op("Reshape", linear(net, x), [0, 0, 2, -1]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    seen = net.op("Cast", net.op("Unsqueeze", mask, [1, 2]), to=TensorProto.FLOAT)
    scores = net.op("Div", net.op("MatMul", q, k), 6.0)
    scores = net.op("Add", scores, net.op("Mul", net.op("Sub", 1.0, seen), -10000.0))
    mixed = net.op("Transpose", net.op("MatMul", net.op("Softmax", scores), v), perm=[0, 2, 1, 3])
    x = normalized(net, net.op("Add", linear(net, net.op("Reshape", mixed, [0, 0, -1])), x))
    hidden = net.relu(linear(net, x, outputs=96))
    return net.model(normalized(net, net.op("Add", linear(net, hidden, inputs=96), x)))


def padded(*lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    return {"ids": np.random.default_rng(2).integers(WORDS, size=mask.shape), "mask": mask}


@pytest.mark.parametrize("flags", [(), ("--skip-padding",)], ids=["usual", "skipping"])
def test_a_sentence_has_the_same_bytes_in_any_batch(octet, tmp_path, flags):
    lengths = 1, 70, 5, 18
    batch = padded(*lengths)
    result = Job(octet, tmp_path, encoder(), [batch]).quantize("--dynamic")
    [together] = octet.run(result.path, batch, *flags)
    for index, length in enumerate(lengths):
        alone = {name: array[index : index + 1, :length] for name, array in batch.items()}
        assert (
            octet.run(result.path, alone, *flags)[0].tobytes() == together[index, :length].tobytes()
        )


@pytest.mark.parametrize("opset", [17, 18])
def test_ranges_by_token_are_standard_and_fused(octet, tmp_path, opset):
    result = Job(octet, tmp_path, encoder(opset), [padded(9, 4)]).quantize("--dynamic")
    assert {node.domain for node in result.graph.node} == {""}
    assert result.error() < 0.02
    steps = octet.steps(result.path, "--shape", "ids=2x9")
    assert not [step for step in steps if {"ReduceMin", "Round"} & set(step["ops"])]
    quantizing = [step["kernel"] for step in steps if "DynamicQuantizeRows" in step["ops"]]
    assert sorted(kernel[:10] for kernel in quantizing) == ["layer_norm"] * 2 + ["quantize_r"] * 2
    products = [step for step in steps if "MatMulInteger" in step["ops"]]
    assert [step["provider"] for step in products] == ["int8"] * 6
    assert all({"Cast", "Mul", "Add"} <= set(step["ops"]) for step in products)
    inspected = octet.json("inspect", result.path, "--shape", "ids=2x9", "--skip-padding")
    assert inspected["padding"]["skipped"]
    assert ["PackedAttention"] in [step["ops"] for step in inspected["steps"]]


def test_a_loud_token_and_a_loud_row_spoil_no_others(octet, oracle, tmp_path):
    net = Net()
    table = net.weights(WORDS, WIDTH)
    table[0] *= 1000
    rows = net.op("Gather", table, net.input("ids", [8], TensorProto.INT64))
    job = Job(octet, tmp_path, net.model(linear(net, rows)), [{"ids": np.arange(8)}])
    [expected] = oracle(job.source, job.feeds[0])

    def errors(*flags):
        return [relative_error([y[1:]], [expected[1:]]) for [y] in job.quantize(*flags).outputs()]

    assert max(errors("--dynamic")) < 0.02
    assert min(errors("--dynamic", "--profile", "onnxruntime")) > 0.3


def test_a_large_table_is_not_copied(octet, tmp_path):
    """A table of 2.25 GB must fit in 6 GB."""

    def peak_bytes(rows):
        net = Net()
        table = np.arange(rows * 512, dtype=np.float32).reshape(rows, 512)
        looked_up = net.op("Gather", table, net.input("ids", [4], TensorProto.INT64))
        source = tmp_path / f"{rows}.onnx"
        onnx.save(net.model(looked_up), source, save_as_external_data=True)
        command = [octet.path, "quantize", source, "--dynamic", "-o", tmp_path / "int8.onnx"]
        return 1024 * int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, *command]))

    assert peak_bytes(32768) - peak_bytes(16384) < 2.3 * 16384 * 512 * 4


def attributes(node):
    return {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}


def bits_by_name(result):
    kinds = "MatMulNBits", "GatherBlockQuantized"
    return {n.name: attributes(n)["bits"] for n in result.graph.node if n.op_type in kinds}


@pytest.mark.parametrize(("bits", "tolerance"), [(4, 0.2), (8, 0.02)])
@pytest.mark.parametrize(("block", "width"), [(32, 64), (16, 41), (32, 90), (256, 200)])
def test_blocks_run_packed_here_and_in_onnxruntime(octet, tmp_path, bits, tolerance, block, width):
    net = Net(11)
    rows = net.op("Gather", net.weights(50, width), net.input("ids", [7], TensorProto.INT64))
    hidden = net.op(
        "Gemm", rows, net.weights(width, width), np.ones(width) / 50, transB=1, alpha=2.0
    )
    job = Job(octet, tmp_path, net.model(net.op("MatMul", hidden, net.weights(width, 21))))
    result = job.quantize("--weights", bits, "--block-size", block)
    assert list(bits_by_name(result).values()) == [bits] * 3
    assert {attributes(node)["block_size"] for node in result.nodes("MatMulNBits")} == {block}
    assert result.error() < tolerance
    optimized = onnxruntime.InferenceSession(result.path).run(None, job.feeds[0])
    assert relative_error(result.outputs()[0], optimized) < 0.02
    kernels = [step["kernel"] for step in octet.steps(result.path)]
    assert sum(kernel.startswith("block_matmul_int8") for kernel in kernels) == 2
    assert sum(kernel.startswith("block_gather") for kernel in kernels) == 1


def decoder():
    """Its last layer is its embedding, and its cache only passes through."""
    net = Net()
    ids, mask, positions = (
        net.input(name, ["b", "t"], TensorProto.INT64)
        for name in ("input_ids", "attention_mask", "position_ids")
    )
    past = net.input("past_key_values.0.key", ["b", "p", WIDTH])
    # Embeddings near a plane of few dimensions, as real activations are.
    table = net.weights(WORDS, 4) @ net.weights(4, WIDTH) + net.weights(WORDS, WIDTH) / 20
    table = net.constant(table)
    places = net.op("Gather", net.weights(20, WIDTH) / 100, positions, name="places")
    x = net.op("Add", net.op("Gather", table, ids, name="words"), places)
    x = net.op("Mul", x, net.op("Cast", net.op("Unsqueeze", mask, [2]), to=TensorProto.FLOAT))
    x = net.op("MatMul", x, net.weights(WIDTH, WIDTH), name="hidden")
    logits = net.op("MatMul", x, net.op("Transpose", table), name="head")
    return net.model(logits, net.op("Concat", past, x, axis=1))


def prompt(seed, length=20):
    return {
        "input_ids": np.random.default_rng(seed).integers(WORDS, size=(1, length)),
        "attention_mask": np.ones((1, length), np.int64),
        "position_ids": np.arange(length)[None],
        "past_key_values.0.key": np.zeros((1, 0, WIDTH), np.float32),
    }


@pytest.mark.parametrize("flags", FORMS)
def test_a_tied_embedding_is_stored_once(octet, tmp_path, flags):
    result = Job(octet, tmp_path, decoder(), [prompt(0)]).quantize(*flags)
    assert [array.size for array in result.constants.values()].count(WORDS * WIDTH) == 1
    assert result.path.stat().st_size < 0.4 * result.job.source.stat().st_size
    assert result.error() < 0.12


@pytest.mark.parametrize("flags", [(), ("--format", "qoperator"), *FORMS])
def test_weights_that_branches_share_are_stored_once(octet, tmp_path, flags):
    net, branches = Net(), {}
    x, weights = net.input("x", [4, 256]), net.weights(256, 256)
    for name, shared in (("then_branch", net.constant(weights)), ("else_branch", weights)):
        inner = Net(prefix=name)
        y = inner.relu(inner.op("MatMul", inner.op("Tanh", x), shared))
        branches[name] = inner.graph(helper.make_tensor_value_info(y, TensorProto.FLOAT, [4, 256]))
    model = net.model(net.op("If", net.input("which", [], TensorProto.BOOL), **branches))
    feeds = [{"x": np.float32(net.weights(4, 256)), "which": np.array(i == 0)} for i in range(2)]
    result = Job(octet, tmp_path, model, feeds).quantize(*flags)
    assert result.result["quantized_layers"] == 2
    assert result.path.stat().st_size < 1.3 * weights.size
    assert result.error() < 0.12


def test_a_decoder_is_calibrated_on_its_tokens_alone(octet, oracle, tmp_path):
    prompts = [prompt(seed) for seed in range(30)]
    job = Job(octet, tmp_path, decoder(), prompts)
    whole = job.quantize("--weights", 4, "--calibration", job.samples)
    assert bits_by_name(whole) == {"places": 8, "words": 8, "hidden": 4, "head": 8}
    for kind, save in {
        "arrays": lambda path, ids: np.save(path, ids[0]),
        "archives": lambda path, ids: np.savez(path, input_ids=ids, labels=ids),
        "folders": lambda path, ids: (path.mkdir(), np.save(path / "input_ids", ids)),
    }.items():
        (folder := tmp_path / kind).mkdir()
        for index, feed in enumerate(prompts):
            save(folder / str(index), feed["input_ids"])
        result = job.quantize("--weights", 4, "--calibration", folder)
        assert result.path.read_bytes() == whole.path.read_bytes()

    unseen = prompt(99)
    fed_back, nearest = (
        relative_error(octet.run(each.path, unseen), oracle(job.source, unseen))
        for each in (whole, job.quantize("--weights", 4))
    )
    assert fed_back < 0.6 * nearest


def test_a_matrix_that_loses_much_gets_eight_bits(octet, tmp_path):
    """Huge weights, for inputs that are always 0, take up the range of every block."""
    net = Net()
    x = net.input("x", [64, WIDTH])
    spiked = net.weights(WIDTH, WIDTH)
    spiked[::16] = 30
    outputs = [
        net.op("MatMul", x, weights, name=name)
        for name, weights in (("plain", net.weights(WIDTH, WIDTH)), ("spiked", spiked))
    ]
    alive = np.arange(WIDTH) % 16 > 0
    feeds = [{"x": np.float32(net.random.normal(size=(64, WIDTH)) * alive)} for _ in range(4)]
    job = Job(octet, tmp_path, net.model(*outputs), feeds)
    result = job.quantize("--weights", 4, "--calibration", job.samples)
    assert bits_by_name(result) == {"plain": 4, "spiked": 8}
    assert "1 of 2 matrices in 8 bits" in result.result["recipe"]


def test_an_input_that_eight_bits_would_spoil_stays_float(octet, tmp_path):
    """One channel is 1000 times the rest, and its weights are as much smaller."""
    net, sizes = Net(), np.array([1000.0] + [1.0] * (WIDTH - 1))
    x = net.input("x", [64, WIDTH])
    weights = net.weights(WIDTH, WIDTH)
    weights[0] = 0
    loud = net.op("MatMul", net.op("Abs", net.op("Mul", x, sizes)), weights, name="loud")
    job = Job(octet, tmp_path, net.model(loud, net.op("MatMul", x, weights * 2, name="even")))
    result = job.quantize("--weights", 8, "--calibration", job.samples)
    assert [attributes(result.node(name))["accuracy_level"] for name in ("loud", "even")] == [1, 4]


def test_what_blocks_leave_in_float_and_refuse(octet, tmp_path):
    net = Net()
    x = net.op("MatMul", net.input("x", [2, 4]), net.weights(4, WIDTH), name="thin")
    x = net.op("MatMul", x, net.weights(WIDTH, WIDTH), name="kept")
    job = Job(octet, tmp_path, net.model(net.op("MatMul", x, net.weights(WIDTH, 8), name="last")))
    result = job.quantize("--weights", 8, "--ignore", "kept")
    assert bits_by_name(result) == {"last": 8}
    assert sorted(result.result["float_layers"]) == ["kept", "thin"]
    for flags, message in (
        ((3,), "4 or 8 bits, not 3"),
        ((4, "--block-size", 48), "weights, not 48"),
        ((4, "--block-size", -16), "weights, not -16"),
        ((4, "--max-kl", 0.1), "no accuracy budget"),
        ((4, "--format", "qoperator"), "no format"),
        ((4, "--error-feedback"), "need calibration samples"),
    ):
        assert message in job.refusal("--weights", *flags)


def test_weights_that_are_not_finite_are_named(octet, tmp_path):
    net = Net()
    weights = net.weights(WIDTH, 8)
    weights[3, 3] = np.nan
    model = net.model(net.op("MatMul", net.input("x", [2, WIDTH]), weights, name="broken"))
    message = Job(octet, tmp_path, model).refusal("--weights", 4)
    assert "'broken'" in message
    assert "NaN" in message
