"""Seeds for the model fuzzer, small and with sizes that vary: fused operators, weights in blocks,
and sequences. Each runs as it is, so that its mutants start from deep inside the library.
"""

import re
from collections.abc import Iterator
from itertools import product

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper, parser

TOKENS = "float[B,T,32] x"
IDS = "int32[B,T] ids, int32[B,T] mask"
CACHES = "float[B,2,P,8] keys, float[B,2,P,8] values"
WHOLE_NUMBERS = {"zero": 0, "one": 1, "two": 2, "last": -1, "axis1": [1], "sizes": [8, 24]}
# A constant's name gives its type and shape: f32x96 is float32, and q32x16 is int4.
STORED = {"f": np.float32, "u": np.uint8, "s": np.int8}
NIBBLES = {"q": TensorProto.INT4, "p": TensorProto.UINT4}


def constant(name: str, random: np.random.Generator) -> TensorProto:
    shape = [int(size) for size in name[1:].split("x")]
    if name[0] in NIBBLES:
        codes = random.bytes((int(np.prod(shape)) + 1) // 2)
        return helper.make_tensor(name, NIBBLES[name[0]], shape, codes, raw=True)
    values = random.uniform(0.01, 0.5, shape) if name[0] == "f" else random.integers(0, 256, shape)
    return numpy_helper.from_array(values.astype(STORED[name[0]]), name)


def model(inputs: str, nodes: str, outputs: str = "y") -> ModelProto:
    """`ms.` stands for `com.microsoft.`, and the constants that the nodes name are made up."""
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    made = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        f"g ({inputs}) => ({results}) {{ {nodes.replace('ms.', 'com.microsoft.')} }}"
    )
    random = np.random.default_rng(0)
    for word in sorted(set(re.findall(r"\w+", nodes))):
        if word in WHOLE_NUMBERS:
            made.graph.initializer.append(
                numpy_helper.from_array(np.array(WHOLE_NUMBERS[word], np.int64), word)
            )
        elif re.fullmatch(r"[fusqp]\d+(x\d+)*", word):
            made.graph.initializer.append(constant(word, random))
    return made


def fused() -> Iterator[ModelProto]:
    for node in (
        "ms.Gelu(h)",
        "ms.BiasGelu(h, f32)",
        "ms.FastGelu(h, f32)",
        "ms.QuickGelu<alpha=1.5>(h)",
        "ms.FusedMatMul<alpha=0.5, transB=1, transBatchA=0>(h, x)",
        "SimplifiedLayerNormalization<axis=-1, epsilon=0.1>(h, f32)",
        "ms.SkipLayerNormalization(h, x, f32, f32, f32)",
        "ms.SkipSimplifiedLayerNormalization(h, x, f32)",
        "ms.DynamicQuantizeMatMul(h, s32x16, f16, , f16)",
        "ms.MultiHeadAttention<num_heads=4, unidirectional=1, scale=0.5>(h, x, x, f96)",
    ):
        yield model(TOKENS, f"h = MatMul(x, f32x32) y = {node}")
    yield model(
        "float[B,4,H,W] x",
        'y = ms.FusedConv<activation="Clip", activation_params=[0.0, 6.0], pads=[1, 1, 1, 1]>'
        "(x, f4x4x3x3, f4, x)",
    )
    yield model(
        "float[B,32] x",
        'y = ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.1, transB=1>(x, f5x32, f5)',
    )
    yield model(
        IDS,
        "a, n = ms.EmbedLayerNormalization(ids, ids, f9x16, f40x16, f3x16, f16, f16, mask)"
        "b = ms.Attention<num_heads=2, mask_filter_value=-1e9>(a, f16x48, f48, mask)"
        "y = ms.SkipLayerNormalization(b, a, f16, f16)",
    )
    past = "float[B,T,16] x, float[2,B,2,P,8] past"
    yield model(
        past,
        "y, present = ms.Attention<num_heads=2, unidirectional=1>(x, f16x48, f48, , past)",
        "y present",
    )
    yield model(
        past,
        "codes, scale, offset = DynamicQuantizeLinear(x) y, present = "
        "ms.QAttention<num_heads=2>(codes, u16x48, f48, scale, f48, , offset, u48, past)",
        "y present",
    )
    yield model(
        f"float[B,T,16] x, {CACHES}",
        "y, k, v = ms.MultiHeadAttention<num_heads=2>(x, x, x, f48, , , keys, values)",
        "y k v",
    )
    for options in ("", "<interleaved=1, num_heads=1, rotary_embedding_dim=16>"):
        yield model(
            f"{TOKENS}, int64[B,T] at", f"y = ms.RotaryEmbedding{options}(x, at, f40x8, f40x8)"
        )


def grouped_attention() -> Iterator[ModelProto]:
    """The lengths follow from the shapes, as in a generator's file."""
    lengths = """t = Shape<start=1, end=2>(x)  c = Shape<start=2, end=3>(keys)  n = Add(t, c)
        m = Sub(n, one)  ends = Cast<to=6>(m)  l = Squeeze(n)  total = Cast<to=6>(l)"""
    caches = "float[1,1,P,16] keys, float[1,1,P,16] values"
    for (operands, width), (options, tables) in product(
        [("x, k, k", 32), ("x, , ", 64)],
        [("", ""), (", do_rotary=1", ", f80x8, f80x8"), (", local_window_size=2, softcap=3.0", "")],
    ):
        yield model(
            f"float[1,T,{width}] x, float[1,T,16] k, {caches}",
            f"{lengths} y, a, b = ms.GroupQueryAttention<num_heads=2, kv_num_heads=1{options}>"
            f"({operands}, keys, values, ends, total{tables})",
            "y a b",
        )


def blocks() -> Iterator[ModelProto]:
    rows = "float[B,T,64] x"
    for bits, block, level in product((2, 4, 8), (16, 32, 64), (0, 4)):
        count = 64 // block
        sizes = f"K=64, N=19, bits={bits}, block_size={block}, accuracy_level={level}"
        weights = f"u19x{count}x{block * bits // 8}, f19x{count}"
        zeros = {16: "", 32: f"u19x{-(-count * bits // 8)}", 64: f"f19x{count}"}[block]
        yield model(rows, f"y = ms.MatMulNBits<{sizes}>(x, {weights}, {zeros}, , f19)")
    yield model(rows, "y = ms.MatMulBnb4<K=64, N=19, block_size=64, quant_type=1>(x, u608, f19)")
    for kind in NIBBLES:
        yield model(
            rows,
            f"w = DequantizeLinear<axis=0, block_size=32>({kind}64x256, f2x256, {kind}2x256)"
            "y = MatMul(x, w)",
        )
    for table in ("q9x64, ids, f9x2, q9x2", "p9x64, ids, f9x2", "u9x32, ids, f9x2, u9x1"):
        yield model("int64[B,T] ids", f"y = ms.GatherBlockQuantized<block_size=32>({table})")


def sequences() -> Iterator[ModelProto]:
    for nodes in (
        "s = SplitToSequence<axis=-1>(x, sizes)  y = SequenceAt(s, one)",
        "s = SplitToSequence<axis=1, keepdims=0>(x)  y = SequenceAt(s, last)",
        "s = SplitToSequence<axis=1>(x, two)  y = ConcatFromSequence<axis=1>(s)",
        """e = SequenceEmpty<dtype=1>()  s = SequenceInsert(e, x)  t = SequenceInsert(s, x, zero)
           y = ConcatFromSequence<axis=-1, new_axis=1>(t)""",
        """n = Neg(x)  s = SequenceConstruct(x, n, x)  t = SequenceInsert(s, n, at)
           u = SequenceErase(t, at)  y = SequenceAt(u, at)""",
        """parts = SplitToSequence<axis=0>(x)  n = SequenceLength(parts)  e = SequenceEmpty()
           all = Loop(n, , e) <body = b (int64 i, bool go, seq(float[]) s)
               => (bool on, seq(float[]) t) {
             on = Identity(go)  p = SequenceAt(parts, i)  q = MatMul(p, f32x8)
             t = SequenceInsert(s, q) }>
           y = ConcatFromSequence<axis=0>(all)""",
        """c = Less(at, one)  s = If(c) <
             then_branch = a () => (seq(float[]) p) { p = SequenceConstruct(x, x) },
             else_branch = b () => (seq(float[]) q) { q = SequenceConstruct(x) }>
           y = ConcatFromSequence<axis=1>(s)""",
        """c = Less(at, one)  o = If(c) <
             then_branch = a () => (optional(float[]) p) { p = Optional(x) },
             else_branch = b () => (optional(float[]) q) { q = Optional<type = float[]>() }>
           has = OptionalHasElement(o)  y = If(has) <
             then_branch = d () => (float[] r) { r = OptionalGetElement(o) },
             else_branch = e () => (float[] t) { t = Neg(x) }>""",
    ):
        yield model(f"{TOKENS}, int64 at", nodes)


def seed_models() -> list[ModelProto]:
    return [*fused(), *grouped_attention(), *blocks(), *sequences()]
