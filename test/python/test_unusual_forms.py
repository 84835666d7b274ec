"""Files from the edges of ONNX: opsets from the future, operators from its past, sequences."""

import numpy as np
import onnx
import pytest
from onnx import defs, helper, numpy_helper, parser


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.fixture
def save(tmp_path):
    def save_model(text, opset=17, **weights):
        model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> g {text}')
        for name, value in weights.items():
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        onnx.save(model, path := tmp_path / f"opset{opset}.onnx")
        return path

    return save_model


@pytest.fixture
def agree(octet, oracle, assert_close):
    """Checks a model against ONNX Runtime, optimized and as it is written."""

    def check(model, tolerance=1e-5, **feeds):
        expected = oracle(model, feeds)
        assert_close(octet.run(model, feeds), expected, tolerance)
        assert_close(octet.run(model, feeds, "--reference"), expected, tolerance)

    return check


@pytest.fixture
def quantized(octet, tmp_path):
    def quantize(model, **feeds):
        (folder := tmp_path / "samples").mkdir()
        np.savez(folder / "0.npz", **feeds)
        output = tmp_path / "int8.onnx"
        report = octet.json("quantize", model, "--calibration", folder, "-o", output)
        assert report["quantized_layers"] > 0
        return output

    return quantize


def test_a_network_runs_the_same_in_a_future_opset(octet, save):
    text = """(float[1,3,6,6] x) => (float[1,4] y) {
        a = Conv<strides=[2,2], _note=1>(x, w)  b = Relu(a)  c = Flatten(b)
        y = Gemm<transB=1>(c, v) }"""
    old, new = (save(text, opset, w=noise(2, 3, 3, 3), v=noise(4, 8)) for opset in (17, 99))
    assert [s["ops"] for s in octet.steps(new)] == [s["ops"] for s in octet.steps(old)]
    feeds = {"x": noise(1, 3, 6, 6)}
    np.testing.assert_array_equal(octet.run(new, feeds), octet.run(old, feeds))


@pytest.mark.parametrize("op", ["Relu", "LeakyRelu"])
def test_an_unknown_attribute_is_refused_only_in_a_future_opset(octet, save, op):
    text = f"(float[2] x) => (float[2] y) {{ y = {op}<alp=1.0>(x) }}"
    assert "attribute 'alp'" in octet("inspect", save(text, 99), status=1).stderr
    assert octet.run(save(text, 21), {"x": np.array([1, 2], np.float32)})[0].tolist() == [1, 2]


def test_every_attribute_of_the_newest_onnx_is_known(octet, save):
    path = save("(float[1] x) => (float[1] x) {}", 99)
    model = onnx.load(path)
    for name in {schema.name for schema in defs.get_all_schemas() if not schema.domain}:
        if name not in {"Constant", "GeGLU", "SwiGLU", "Gemm"}:  # Their values are read first.
            attributes = dict.fromkeys(defs.get_schema(name).attributes, 1)
            model.graph.node.append(helper.make_node(name, ["x"], [name], **attributes))
            model.graph.output.add(name=name)
    for node in model.graph.node:
        if node.op_type.startswith("QLinear"):
            node.input.extend(["x"] * 7)
    onnx.save(model, path)
    assert "attribute" not in octet("inspect", path, status=1).stderr


@pytest.mark.parametrize("shape", [(5,), (2, 5), (2, 3, 5)])
def test_gemm_of_any_rank(octet, save, assert_close, shape):
    x, w, c = noise(*shape), noise(4, 5), noise(4)
    model = save(
        f"""(float{list(shape)} x) => (float[] y) {{
        a = Add(x, x)  y = Gemm<transB=1, alpha=0.5, beta=2.0>(a, w, c) }}""",
        29,
        w=w,
        c=c,
    )
    assert_close(octet.run(model, {"x": x}), [x @ w.T + 2 * c])


def test_image_scaler_runs_and_is_quantized(save, agree, quantized):
    model = save(
        """(float[1,3,6,6] x) => (float[1,8,4,4] y) {
        a = ImageScaler<scale=0.25, bias=[1.0, -2.0, 0.5]>(x)
        b = Affine<alpha=2.0, beta=0.5>(a)  y = Conv(b, w) }""",
        8,
        w=noise(8, 3, 3, 3),
    )
    agree(model, x=noise(1, 3, 6, 6))
    agree(quantized(model, x=noise(1, 3, 6, 6)), 0.02, x=noise(1, 3, 6, 6))


def test_an_old_clip_has_finite_bounds(octet, save):
    model = save("(float[2] x) => (float[2] y) { y = Clip<max=1.0>(x) }", 6)
    [y] = octet.run(model, {"x": np.array([-np.inf, np.inf], np.float32)})
    assert y.tolist() == [np.finfo(np.float32).min, 1]


@pytest.mark.parametrize("mode", ["linear", "cubic", "nearest"])
def test_shrinking_with_aligned_corners(save, agree, mode):
    model = save(
        f"""(float[1,2,11,7] x) => (float[1,2,H,W] y) {{
        y = Resize<mode="{mode}", coordinate_transformation_mode="align_corners">(x, , s) }}""",
        19,
        s=np.array([1, 1, 0.6, 0.5], np.float32),
    )
    agree(model, x=noise(1, 2, 11, 7))


def test_dropout_in_training_mode_draws_anew_and_is_not_folded(octet, save):
    model = save(
        """(float[1] x) => (float[5000] y, bool[5000] mask, float[5000] z) {
        y, mask = Dropout(ones, ratio, yes)  a = Add(x, ones)  z = Dropout(a, ratio, yes) }""",
        ones=np.ones(5000, np.float32),
        ratio=np.float32(0.75),
        yes=True,
    )
    y, mask, z = octet.run(model, {"x": np.zeros(1, np.float32)})
    np.testing.assert_array_equal(y, 4 * mask)
    assert set(z) == {0, 4}
    assert (y != z).any()
    assert mask.mean() == pytest.approx(0.25, abs=0.05)
    assert sum("Dropout" in step["ops"] for step in octet.steps(model)) == 2


@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (1, -1)])
@pytest.mark.parametrize(
    ("op", "shape", "axis"), [("Conv", (6, 4, 3, 3), 0), ("MatMul", (8, 6), 1)]
)
def test_negative_scales(octet, save, agree, op, shape, axis, signs):
    model = save(
        f"""(float[1,4,8,8] x) => (float[] y) {{
        q = QuantizeLinear(x, s, zero)  a = DequantizeLinear(q, s, zero)
        real = DequantizeLinear<axis={axis}>(w, scales)  b = {op}(a, real)  c = Relu(b)
        r = QuantizeLinear(c, t, zero)  d = DequantizeLinear(r, t, zero)
        y = MaxPool<kernel_shape=[2,2]>(d) }}""",
        w=(noise(*shape) * 30).astype(np.int8),
        scales=np.array([1, -2, 3, -1, -1, 2], np.float32) / 300,
        s=np.float32(0.03 * signs[0]),
        t=np.float32(0.04 * signs[1]),
        zero=np.uint8(120),
    )
    agree(model, 0.02, x=noise(1, 4, 8, 8))
    if signs[0] > 0:
        assert [s["provider"] for s in octet.steps(model) if op in s["ops"]] == ["int8"]


LENGTHS = [1, 2, 3, 4, 6, 7, 11, 20, 22, 49, 97, 128, 400, 401, 630]


@pytest.mark.parametrize("length", LENGTHS)
def test_fourier_transforms_of_any_length(octet, save, assert_close, length):
    model = save(
        """(double[2,N,1] r, double[2,N,2] c, double[2,T] s) => (double[] a, double[] b,
            double[] d, double[] e, double[] f, double[] h) {
        a = DFT(r)  b = DFT(c)  d = DFT<inverse=1>(c)  half = DFT<onesided=1>(r)
        e = DFT<inverse=1, onesided=1>(half, length)  f = STFT(s, hop, window)
        h = STFT<onesided=0>(c, hop, window) }""",
        length=length,
        hop=3,
        window=(window := noise(length).astype(float)),
    )
    r, c, s = (noise(2, *rest).astype(float) for rest in [(length, 1), (length, 2), (length + 7,)])
    z = c @ [1, 1j]
    frames = np.lib.stride_tricks.sliding_window_view(s, length, 1)[:, ::3]
    spectra = [np.fft.fft(r[..., 0]), np.fft.fft(z), np.fft.ifft(z)]
    spectra += [np.fft.rfft(frames * window), np.fft.fft(z * window)[:, None]]
    expected = [np.stack([each.real, each.imag], -1) for each in spectra]
    expected.insert(3, r)
    assert_close(octet.run(model, {"r": r, "c": c, "s": s}), expected, 1e-12)


# Each gives y from x, and needs no sequence once it is simplified.
UNROLLED = {
    "equal parts": "s = SplitToSequence<axis=1>(x, four)  y = SequenceAt(s, one)",
    "short last part": "s = SplitToSequence<axis=-1>(x, four)  y = SequenceAt(s, last)",
    "single columns": "s = SplitToSequence<axis=1>(x)  y = SequenceAt(s, at)",
    "dropped axis": "s = SplitToSequence<axis=1, keepdims=0>(x)  y = SequenceAt(s, last)",
    "unbind": "s = SplitToSequence<keepdims=0>(x, one)  y = SequenceAt(s, at)",
    "listed sizes": """s = SplitToSequence<keepdims=0>(x, sizes)  t = SequenceErase(s, one)
        y = ConcatFromSequence<axis=0>(t)""",
    "computed sizes": """n = Shape<start=1>(x)  m = Sub(n, one)  rest = Squeeze(m)
        u = Unsqueeze(rest, first)  v = Unsqueeze(one, first)  both = Concat<axis=0>(v, u)
        s = SplitToSequence<axis=1>(x, both)  y = SequenceAt(s, one)""",
    "appended": """e = SequenceEmpty()  n = Neg(x)  s = SequenceInsert(e, x)
        t = SequenceInsert(s, n, last)  y = ConcatFromSequence<axis=-1, new_axis=1>(t)""",
    "counted": """n = Neg(x)  s = SequenceConstruct(x, n)  count = SequenceLength(s)
        i = Sub(count, one)  y = SequenceAt(s, i)""",
}
CARRIED = {
    "joined": "s = SplitToSequence<axis=1>(x, four)  y = ConcatFromSequence<axis=1>(s)",
    "chosen at run time": """s = SplitToSequence<axis=1>(x, four)  t = SequenceInsert(s, x, at)
        u = SequenceErase(t)  y = SequenceAt(u, at)""",
    "loop": """parts = SplitToSequence<axis=1>(x, four)  n = SequenceLength(parts)
        e = SequenceEmpty()  all = Loop(n, , e) <body = b (int64 i, bool go, seq(float[4,K]) s)
            => (bool on, seq(float[4,K]) t) {
          on = Identity(go)  p = SequenceAt(parts, i)  q = MatMul(w, p)  t = SequenceInsert(s, q) }>
        y = ConcatFromSequence<axis=1>(all)""",
    "branch": """c = Less(at, one)  s = If(c) <
          then_branch = a () => (seq(float[]) p) { p = SequenceConstruct(w, x) },
          else_branch = b () => (seq(float[]) q) { q = SequenceConstruct(w) }>
        y = ConcatFromSequence<axis=1>(s)""",
    "optional": """c = Less(at, one)  o = If(c) <
          then_branch = a () => (optional(float[]) p) { p = Optional(w) },
          else_branch = b () => (optional(float[]) q) { q = Optional<type = float[]>() }>
        has = OptionalHasElement(o)  y = If(has) <
          then_branch = d () => (float[] r) { r = OptionalGetElement(o) },
          else_branch = e () => (float[] t) { t = Neg(x) }>""",
}


@pytest.fixture
def with_sequence(save):
    def make(body, before="x = Identity(given)"):
        signature = "(float[4,T] given, int64 at) => (float[] y)"
        constants = {"one": 1, "four": 4, "last": -1, "first": [0], "sizes": [1, 2, 1]}
        return save(f"{signature} {{ {before} {body} }}", w=noise(4, 4), **constants)

    return make


@pytest.mark.parametrize("name", UNROLLED | CARRIED)
def test_sequences_and_optionals(octet, with_sequence, agree, name):
    model = with_sequence((UNROLLED | CARRIED)[name])
    agree(model, given=noise(4, 10), at=np.array(2))
    agree(model, given=noise(4, 8), at=np.array(-1))
    if name in UNROLLED:
        assert "Sequence" not in str([s["ops"] for s in octet.steps(model, "--shape=given=4x10")])


@pytest.mark.parametrize("name", ["equal parts", "appended", *CARRIED])
def test_sequences_survive_quantizing(with_sequence, agree, quantized, name):
    model = with_sequence(
        (UNROLLED | CARRIED)[name], "a = Transpose(given)  b = MatMul(a, w)  x = Transpose(b)"
    )
    feeds = {"given": noise(4, 10), "at": np.array(2)}
    agree(quantized(model, **feeds), 0.02, **feeds)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (UNROLLED["single columns"], "out of range"),
        (CARRIED["chosen at run time"], "position 9 is out of range for a sequence of 2"),
        ("s = SequenceEmpty()  y = ConcatFromSequence<axis=0>(s)", "the sequence is empty"),
        ("s = SplitToSequence(x, last)  y = SequenceAt(s, one)", "parts of -1"),
        ("s = SplitToSequence(x, first)  y = SequenceAt(s, at)", "add up to 0"),
        ("s = SequenceConstruct(x, at)  y = SequenceAt(s, at)", "cannot hold int64"),
        ("y = SequenceAt(x, one)", "not a sequence"),
        ("s = Cast<to=13>(sizes)  y = SequenceAt(s, one)", "not a sequence"),
        ("o = Optional<type = float[]>()  y = OptionalGetElement(o)", "the optional is empty"),
    ],
)
def test_a_misused_sequence_is_refused(octet, with_sequence, tmp_path, body, words):
    arguments = ["--output-dir", tmp_path]
    for name, value in {"given": noise(4, 8), "at": np.array(9)}.items():
        np.save(tmp_path / f"{name}.npy", value)
        arguments += ["--input", f"{name}={tmp_path / name}.npy"]
    assert words in octet("run", with_sequence(body), *arguments, status=1).stderr
