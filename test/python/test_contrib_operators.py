"""ONNX Runtime's fused operators, on small seeded models, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from bench.oracle import relative_error

LOWEST = float(np.finfo(np.float32).min)
DEFAULT_DOMAIN = ("DynamicQuantizeLinear", "Flatten", "MatMul", "SimplifiedLayerNormalization")
random = np.random.RandomState()


@pytest.fixture(autouse=True)
def _seed():
    random.seed(0)


def noise(*shape):
    return random.uniform(-1, 1, shape).astype(np.float32)


def below(limit, *shape, dtype=np.int32):
    return random.randint(0, limit, shape).astype(dtype)


def fused(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and "-" is an omitted one."""
    inputs, outputs = ([n.strip("-") for n in names.split()] for names in (inputs, outputs))
    domain = "" if op in DEFAULT_DOMAIN else "com.microsoft"
    return helper.make_node(op, inputs, outputs, domain=domain, **attributes)


def model_of(nodes, feeds, stored, opset=17, hide_ranks=False):
    """Whatever no node reads is an output. All but `counts` are floats like the inputs."""
    read = {name for node in nodes for name in node.input}
    results = [name for node in nodes for name in node.output if name and name not in read]
    floats = [v.dtype for v in (*feeds.values(), *stored.values()) if v.dtype.kind == "f"]
    kind = helper.np_dtype_to_tensor_dtype

    def declare(name, array):
        return helper.make_tensor_value_info(
            name, kind(array.dtype), None if hide_ranks else array.shape
        )

    graph = helper.make_graph(
        nodes,
        "fused",
        [declare(*feed) for feed in feeds.items()],
        [
            helper.make_tensor_value_info(
                name, onnx.TensorProto.INT32 if name == "counts" else kind(floats[0]), None
            )
            for name in results
        ],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in stored.items()],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


@pytest.fixture
def save(tmp_path):
    def save_model(nodes, feeds, stored=None, **options):
        nodes = nodes if isinstance(nodes, list) else [nodes]
        onnx.save(model_of(nodes, feeds, stored or {}, **options), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save_model


@pytest.fixture
def agree(save, octet, oracle, assert_close):
    """Checks the fast kernels with and without declared ranks, and the reference ones."""

    def check(nodes, feeds, tolerance=1e-4, **stored):
        model = save(nodes, feeds, stored, hide_ranks=True)
        expected = oracle(model, feeds)
        assert_close(octet.run(model, feeds), expected, tolerance)
        model = save(nodes, feeds, stored)
        assert_close(octet.run(model, feeds), expected, tolerance)
        assert_close(octet.run(model, feeds, "--reference"), expected, tolerance)
        return model

    return check


@pytest.fixture
def refusal(octet):
    """Why a model does not run, on made-up inputs."""
    return lambda model: octet("bench", model, status=1).stderr


@pytest.fixture
def kernels(octet):
    def of(model):
        steps = [step for step in octet.steps(model) if step["provider"] != "reference"]
        return [step["kernel"].rsplit("_", 1)[0] for step in steps]

    return of


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Gelu", "x", {}),
        ("BiasGelu", "x bias", {}),
        ("FastGelu", "x", {}),
        ("FastGelu", "x bias", {}),
        ("QuickGelu", "x", {}),
        ("QuickGelu", "x", {"alpha": 1.0}),
    ],
)
def test_activations_join_their_product(agree, kernels, op, inputs, attributes):
    nodes = [fused("MatMul", "a w", "x"), fused(op, inputs, **attributes)]
    model = agree(nodes, {"a": noise(2, 5, 8)}, w=noise(8, 24) * 2, bias=noise(24))
    assert len(kernels(model)) == 1


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, None) for name in ("Relu", "Tanh", "Sigmoid", "HardSwish")),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_fused_conv(agree, kernels, activation, parameters):
    options = {"activation": activation, "activation_params": parameters, "pads": [1] * 4}
    feeds = {"x": noise(1, 4, 6, 6), "z": noise(1, 6, 3, 3)}
    for inputs in ("x w", "x w b z"):
        node = fused("FusedConv", inputs, group=2, strides=[2, 2], **options)
        assert len(kernels(agree(node, feeds, w=noise(6, 2, 3, 3), b=noise(6)))) == 1


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, "") for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")),
        *((name, "alpha") for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        *((name, "alpha beta") for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")),
        ("Selu", "alpha gamma"),
    ],
)
def test_fused_gemm(agree, activation, parameters):
    own = {f"activation_{name}": 0.3 + i for i, name in enumerate(parameters.split())}
    node = fused("FusedGemm", "x w c", activation=activation, alpha=0.5, beta=2.0, transB=1, **own)
    agree(node, {"x": noise(3, 8)}, w=noise(5, 8), c=noise(5))


@pytest.mark.parametrize("flags", list(itertools.product((0, 1), repeat=4)))
def test_fused_matmul(agree, flags):
    def operand(rows, columns, transposed, batch_moved):
        first, last = (columns, rows) if transposed else (rows, columns)
        return noise(first, 2, 3, last) if batch_moved else noise(2, 3, first, last)

    names = ("transA", "transBatchA", "transB", "transBatchB")
    node = fused("FusedMatMul", "a b", alpha=0.25, **dict(zip(names, flags, strict=True)))
    agree(node, {"a": operand(4, 5, *flags[:2]), "b": operand(5, 6, *flags[2:])})


def test_fused_matmul_leaves_a_vector_as_it_is(agree):
    agree(fused("FusedMatMul", "a b", transA=1, transB=1), {"a": noise(5)}, b=noise(3, 5))


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_normalization(agree, axis):
    x = noise(2, 3, 8) + 1
    node = fused("SimplifiedLayerNormalization", "x gain", axis=axis, epsilon=0.1)
    agree(node, {"x": x}, gain=noise(*x.shape[axis:]))


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize(
    ("op", "inputs", "outputs"),
    [
        ("SkipLayerNormalization", "x skip gain", "y"),
        ("SkipLayerNormalization", "x skip gain shift bias", "y - - sum"),
        ("SkipSimplifiedLayerNormalization", "x skip gain", "y - - sum"),
        ("SkipSimplifiedLayerNormalization", "x skip gain bias", "y"),
    ],
)
def test_skip_normalizations(agree, op, inputs, outputs, skip):
    feeds = {"x": noise(2, 3, 8), "skip": noise(*skip)}
    agree(fused(op, inputs, outputs), feeds, gain=noise(8), shift=noise(8), bias=noise(8))


def test_skip_normalization_gives_its_statistics(save, octet, assert_close):
    feeds = {"x": noise(2, 3, 8), "skip": noise(2, 3, 8)}
    node = fused("SkipLayerNormalization", "x skip gain", "y mean inverse")
    total = feeds["x"] + feeds["skip"]
    expected = [total.mean(-1, keepdims=True), 1 / total.std(-1, keepdims=True)]
    assert_close(octet.run(save(node, feeds, {"gain": noise(8)}), feeds)[1:], expected)


def tables():
    rows = {"words": (20, 8), "places": (9, 8), "segments": (2, 8), "gain": (8,), "shift": (8,)}
    return {name: noise(*shape) for name, shape in rows.items()}


def sentences():
    mask = np.int32(np.arange(5) < [[5], [3]])
    return {"ids": below(20, 2, 5), "types": below(2, 2, 5), "mask": mask}


@pytest.mark.parametrize(
    "inputs",
    [
        "ids types words places segments gain shift mask",
        "ids - words places - gain shift",
        "ids types words places segments gain shift mask own",
        "ids - words places - gain shift - shared",
    ],
)
def test_embeddings(agree, inputs):
    feeds = sentences() | {"own": below(9, 2, 5), "shared": below(9, 1, 5)}
    agree(fused("EmbedLayerNormalization", inputs, "y counts sum"), feeds, **tables())


def test_a_negative_id_is_an_error(save, refusal):
    node = fused("EmbedLayerNormalization", "ids - words places - gain shift")
    stored = tables() | {"ids": np.int32([[3, -1]])}
    assert "index" in refusal(save(node, {"unused": noise(1)}, stored))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantized_embeddings(agree, dtype):
    names = list(tables())
    stored = {name: below(256, *table.shape, dtype=dtype) for name, table in tables().items()}
    stored |= {f"{name}_scale": np.float32(0.01 + i / 300) for i, name in enumerate(names)}
    stored |= {f"{name}_zero": dtype(100 + i) for i, name in enumerate(names)}
    inputs = " ".join(["ids", "types", *names, "mask", *list(stored)[5:]])
    agree(fused("QEmbedLayerNormalization", inputs, "y counts"), sentences(), **stored)


def mask_of(form, keys, queries=5):
    """For two sequences. Each query keeps some key."""
    return {
        "lengths": np.int32([keys, 2]),
        "ends and starts": np.int32([keys, 3, 2, 0]),
        "keys": np.int32(np.arange(keys) % [[9], [3]] != 1) * 2,
        "pairs": below(2, 2, queries, keys) | np.int32(np.arange(keys) == 0),
        "one column": np.int32([[0], [1]]),
    }[form]


def projection(width=48):
    return {"w": noise(16, width), "b": noise(width)}


@pytest.mark.parametrize("form", ["lengths", "ends and starts", "keys", "pairs", "one column"])
@pytest.mark.parametrize("filter_value", [None, -2.0, LOWEST])
def test_attention_masks(agree, kernels, form, filter_value):
    node = fused("Attention", "x w b mask", num_heads=2, mask_filter_value=filter_value)
    model = agree(node, {"x": noise(2, 5, 16), "mask": mask_of(form, 5)}, **projection())
    assert "attention" in kernels(model)


@pytest.mark.parametrize("filter_value", [None, LOWEST])
def test_attention_with_a_wholly_masked_sequence(agree, filter_value):
    node = fused("Attention", "x w b mask", num_heads=2, mask_filter_value=filter_value)
    agree(node, {"x": noise(2, 5, 16), "mask": np.int32([0, 4])}, 2e-3, **projection())


def test_attention_with_its_own_sizes_scale_and_bias(agree):
    node = fused("Attention", "x w b - - bias", num_heads=2, scale=0.2, qkv_hidden_sizes=[8, 8, 12])
    agree(node, {"x": noise(2, 5, 16), "bias": noise(1, 2, 5, 5)}, **projection(28))


@pytest.mark.parametrize(("past", "tokens"), [(0, 5), (3, 1), (3, 5)])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_a_cache(agree, past, tokens, causal):
    feeds = {"x": noise(2, tokens, 16), "mask": mask_of("keys", past + tokens)}
    feeds["past"] = noise(2, 2, 2, past, 8)
    node = fused("Attention", "x w b mask past", "y present", num_heads=2, unidirectional=causal)
    agree(node, feeds, **projection())


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("columns", [(), (48,)])
def test_quantized_attention(agree, octet, dtype, columns):
    nodes = [
        fused("DynamicQuantizeLinear", "x", "codes scale zero"),
        fused(
            "QAttention", "codes w b scale scales mask zero zeros past", "y present", num_heads=2
        ),
    ]
    feeds = {"x": noise(2, 5, 16), "mask": mask_of("keys", 7), "past": noise(2, 2, 2, 2, 8)}
    zeros = np.full(columns, 120 if dtype == np.uint8 else 0, dtype)
    weights = {"w": below(256, 16, 48, dtype=dtype), "b": noise(48), "zeros": zeros}
    model = agree(nodes, feeds, **weights, scales=(noise(*columns) + 2) / 300)
    assert any(s["provider"] == "int8" and "QAttention" in s["ops"] for s in octet.steps(model))


@pytest.mark.parametrize("form", ["lengths", "keys", "pairs"])
@pytest.mark.parametrize("split", [False, True])
def test_cross_attention(agree, form, split):
    k, v = (noise(2, 2, 7, 8) if split else noise(2, 7, 16) for _ in "kv")
    feeds = {"q": noise(2, 5, 16), "k": k, "v": v, "mask": mask_of(form, 7)}
    node = fused("MultiHeadAttention", "q k v b mask bias", num_heads=2)
    agree(node, feeds, b=noise(48), bias=noise(2, 1, 5, 7))


@pytest.mark.parametrize(("past", "tokens"), [(0, 4), (3, 1), (3, 4)])
def test_multi_head_attention_with_a_cache(agree, past, tokens):
    feeds = {name: noise(2, tokens, 16) for name in "qkv"}
    feeds |= {name: noise(2, 2, past, 8) for name in ("keys", "values")}
    inputs, outputs = "q k v b - - keys values", "y all_keys all_values"
    node = fused("MultiHeadAttention", inputs, outputs, num_heads=2, unidirectional=1, scale=0.5)
    agree(node, feeds, b=noise(48))


def test_multi_head_attention_gives_its_scores(agree):
    node = fused("MultiHeadAttention", "q k v", "y keys values scores", num_heads=2)
    agree(node, {"q": noise(2, 3, 16), "k": noise(2, 4, 16), "v": noise(2, 4, 16)})


def test_attention_in_the_branches_of_a_merged_decoder(agree):
    def branch(inputs, output):
        node = fused("MultiHeadAttention", inputs, output, num_heads=2)
        result = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)
        return helper.make_graph([node], output, [], [result])

    cached, fresh = branch("q split split b mask", "old"), branch("q k k b mask", "new")
    node = helper.make_node("If", ["cached"], ["y"], then_branch=cached, else_branch=fresh)
    feeds = {"q": noise(2, 3, 16), "k": noise(2, 7, 16), "split": noise(2, 2, 7, 8)}
    for flag in (False, True):
        agree(node, feeds | {"mask": mask_of("keys", 7), "cached": np.array(flag)}, b=noise(48))


def test_causal_attention_refuses_more_keys_than_queries(save, refusal):
    node = fused("MultiHeadAttention", "q k k", num_heads=2, unidirectional=1)
    assert "broadcast" in refusal(save(node, {"q": noise(1, 3, 16), "k": noise(1, 5, 16)}))


def angles(pairs, positions=200):
    turns = np.arange(positions)[:, None] * np.logspace(0, -2, pairs)
    return {"cos": np.float32(np.cos(turns)), "sin": np.float32(np.sin(turns))}


@pytest.mark.parametrize("shape", [(2, 3, 32), (2, 4, 3, 8)])
@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"interleaved": 1}, {"num_heads": 4, "rotary_embedding_dim": 4}]
)
def test_rotary_embedding(agree, kernels, shape, offset, options):
    positions = np.int64([7]) if offset else below(20, 2, 3, dtype=np.int64)
    node = fused("RotaryEmbedding", "x positions cos sin", **options)
    pairs = options.get("rotary_embedding_dim", 8) // 2
    model = agree(node, {"x": noise(*shape), "positions": positions}, **angles(pairs))
    assert "rotary" in kernels(model)


GROUPED_OPTIONS = {
    "plain": {},
    "packed rotary": {"inputs": "qkv - - keys values last total cos sin", "do_rotary": 1},
    "interleaved positions": {
        "inputs": "q k v keys values last total cos sin positions",
        "do_rotary": 1,
        "rotary_interleaved": 1,
    },
    "packed window": {"inputs": "qkv - - keys values last total", "local_window_size": 3},
    "capped bias": {
        "inputs": "q k v keys values last total - - - bias",
        "softcap": 0.7,
        "scale": 0.4,
    },
    "sinks": {"inputs": "q k v keys values last total - - - - sinks"},
    "smooth": {"smooth_softmax": 1},
}


def grouped(lengths, tokens, capacity, inputs="q k v keys values last total", **options):
    batch, total = len(lengths), max(lengths)
    shapes = {"q": 128, "k": 64, "v": 64, "qkv": 256}
    arrays = {name: noise(batch, tokens, width) for name, width in shapes.items()}
    arrays |= {name: noise(batch, 2, capacity, 32) for name in ("keys", "values")}
    arrays |= {"last": np.int32(lengths) - 1, "total": np.array(total, np.int32)}
    arrays |= {"positions": below(50, batch, tokens, dtype=np.int64), "sinks": noise(4)}
    arrays["bias"] = noise(batch, 1, tokens, total)
    outputs = "y all_keys all_values"
    node = fused("GroupQueryAttention", inputs, outputs, num_heads=4, kv_num_heads=2, **options)
    return node, {name: array for name, array in arrays.items() if name in node.input}


@pytest.mark.parametrize(
    ("lengths", "tokens", "capacity"),
    [([70, 66, 2], 70, 0), ([4], 4, 6), ([131, 9], 1, 130), ([8, 5], 1, 12), ([80], 9, 71)],
    ids=["padded prompt", "prompt in a buffer", "token", "token in a buffer", "more tokens"],
)
@pytest.mark.parametrize("options", GROUPED_OPTIONS)
def test_group_query_attention(agree, options, lengths, tokens, capacity):
    node, feeds = grouped(lengths, tokens, capacity, **GROUPED_OPTIONS[options])
    agree(node, feeds, **angles(8 if "packed" in options else 16))


@pytest.mark.parametrize(("tokens", "past"), [(5, 0), (1, 4)])
def test_group_query_attention_is_one_step(agree, kernels, tokens, past):
    node, feeds = grouped([5], tokens, past, **GROUPED_OPTIONS["packed rotary"])
    total = feeds.pop("total")
    assert kernels(agree(node, feeds, total=total, **angles(16))) == ["grouped_attention"]


@pytest.mark.parametrize("last", [-1, 5, 2**31 - 1])
def test_a_length_outside_the_cache_is_an_error(save, refusal, last):
    node, feeds = grouped([5], 1, 4)
    model = save(node, {"q": feeds.pop("q")}, feeds | {"last": np.int32([last])})
    assert "seqlens_k" in refusal(model)


GROUPS = {"num_heads": 2, "kv_num_heads": 1}


@pytest.mark.parametrize(
    ("node", "named"),
    [
        (fused("Gelu", "x", approximate="tanh"), "approximate"),
        (fused("QuickGelu", "x x"), "input 1"),
        (fused("FusedConv", "x x", activation="Cosine"), "Cosine"),
        (fused("FusedConv", "x x", activation="Clip"), "activation_params"),
        (fused("FusedGemm", "x x", activation="Relu", activation_beta=1.0), "activation_beta"),
        (fused("SimplifiedLayerNormalization", "x x", "y z"), "inv_std_var"),
        (fused("Attention", "x x", num_heads=1, do_rotary=1), "do_rotary"),
        (fused("Attention", "x x - - - - x", num_heads=1), "past_sequence_length"),
        (fused("MultiHeadAttention", "x", num_heads=1), "packed"),
        (fused("MultiHeadAttention", "x x x - - - - - - x", num_heads=1), "cache_indirection"),
        (fused("RotaryEmbedding", "x x x x", is_packed_batching=1), "is_packed_batching"),
        (fused("GroupQueryAttention", "x " * 7 + "- " * 7 + "x", **GROUPS), "q_norm_weight"),
        (fused("GroupQueryAttention", "x " * 7, causal=0, **GROUPS), "causal"),
        (fused("GroupQueryAttention", "x " * 7, qk_output=1, **GROUPS), "qk_output"),
        (fused("GroupQueryAttention", "x " * 7, sliding_window_cache=1, **GROUPS), "sliding"),
        (fused("GroupQueryAttention", "x " * 7, k_quant_type="PER_TENSOR", **GROUPS), "k_quant"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.op_type,
)
def test_what_is_not_implemented_is_refused_by_name(save, refusal, node, named):
    assert named in refusal(save(node, {"x": noise(1, 2, 6)}))


def encoder():
    nodes = [
        fused("EmbedLayerNormalization", "ids types words places segments gain shift mask", "a n"),
        fused("Attention", "a qkv qkv_bias n", "b", num_heads=2, mask_filter_value=LOWEST),
        fused("SkipLayerNormalization", "b a gain shift bias", "c"),
        fused("FusedMatMul", "c w", "d", transB=1),
        fused("FastGelu", "d bias", "e"),
        fused("SkipLayerNormalization", "e c gain shift", "y"),
    ]
    weights = {"qkv": noise(8, 24), "qkv_bias": noise(24), "bias": noise(8), "w": noise(8, 8)}
    return nodes, sentences, tables() | weights


def decoder():
    nodes = [
        fused("SimplifiedLayerNormalization", "x gain", "a"),
        fused("MatMul", "a w", "b"),
        fused("RotaryEmbedding", "b start cos sin", "q"),
        fused("GroupQueryAttention", "q q a - - last total", "c k v", num_heads=2, kv_num_heads=2),
        fused("MultiHeadAttention", "c b a", "d", num_heads=2, unidirectional=1),
        fused("SkipSimplifiedLayerNormalization", "d x gain", "e - - sum"),
        fused("SimplifiedLayerNormalization", "e plane", "y", axis=1),
    ]
    stored = {"gain": noise(32), "plane": noise(4, 32), "w": noise(32, 32) / 4, **angles(8)}
    stored |= {"start": np.int64([2]), "last": np.int32([3]), "total": np.array(4, np.int32)}
    return nodes, lambda: {"x": noise(1, 4, 32)}, stored


def convolutions():
    nodes = [
        fused("FusedConv", "x w b", "a", activation="HardSwish", pads=[1] * 4),
        fused("FusedConv", "a w b a", "c", activation="Relu", pads=[1] * 4),
        fused("Flatten", "c", "d"),
        fused("FusedGemm", "d m", activation="LeakyRelu", activation_alpha=0.1),
    ]
    stored = {"w": noise(4, 4, 3, 3) / 2, "b": noise(4), "m": noise(64, 10)}
    return nodes, lambda: {"x": noise(1, 4, 4, 4)}, stored


@pytest.mark.parametrize("network", [encoder, decoder, convolutions])
def test_float16_files_compute_in_float32(save, octet, oracle, network):
    def converted(arrays, *types):
        for dtype in types:
            arrays = {k: v.astype(dtype) if v.dtype.kind == "f" else v for k, v in arrays.items()}
        return arrays

    nodes, sample, stored = network()
    both = sample(), stored
    feeds, weights = (converted(arrays, np.float16, np.float32) for arrays in both)
    expected = oracle(save(nodes, feeds, weights), feeds)
    feeds, weights = (converted(arrays, np.float16) for arrays in both)
    results = octet.run(save(nodes, feeds, weights), feeds)
    assert {result.dtype for result in results} == {np.dtype(np.float16)}
    assert relative_error(results, expected) < 1e-3


@pytest.mark.parametrize("opset", [11, 17, 21, 23])
@pytest.mark.parametrize(
    ("network", "dynamic", "layers"),
    [(encoder, False, 4), (encoder, True, 4), (decoder, True, 1), (convolutions, False, 3)],
)
def test_quantized_files_are_valid(save, octet, oracle, tmp_path, network, dynamic, layers, opset):
    nodes, sample, stored = network()
    feeds = sample()
    model, int8 = save(nodes, feeds, stored, opset=opset), tmp_path / "int8.onnx"
    (tmp_path / "samples").mkdir()
    for i, arrays in enumerate([feeds, *(sample() for _ in range(15))]):
        np.savez(tmp_path / "samples" / f"{i}.npz", **arrays)
    source = ["--dynamic"] if dynamic else ["--calibration", tmp_path / "samples"]
    assert octet.json("quantize", model, *source, "-o", int8)["quantized_layers"] >= layers

    saved, expected = onnx.load(int8), oracle(model, feeds)
    for output, array in zip(saved.graph.output, expected, strict=True):
        output.CopyFrom(helper.make_tensor_value_info(output.name, 1, array.shape))
    onnx.checker.check_model(saved, full_check=True)
    assert relative_error(octet.run(int8, feeds), expected) < 0.1
    assert relative_error(oracle(int8, feeds), expected) < 0.1


def test_a_fused_encoder_skips_its_padding(save, octet, oracle):
    nodes, sample, stored = encoder()
    feeds = sample()
    model = save(nodes, feeds, stored)
    (result,), (expected,) = octet.run(model, feeds, "--skip-padding"), oracle(model, feeds)
    np.testing.assert_allclose(result, expected * feeds["mask"][..., None], atol=1e-4)
