"""Each output is judged by what it is: in `compare`, in the check and in budgets."""

import itertools
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image
from test_accuracy import PEAK_MEMORY

f32, i64 = np.float32, np.int64
IMAGE = "float[1,3,32,32] x"


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, f32)


def dense(inputs, outputs):
    return noise(inputs, outputs, seed=outputs) / f32(inputs**0.5)


def filters(*shape):
    return noise(*shape, seed=shape[0]) * f32(np.prod(shape[1:]) ** -0.5)


class Bench:
    """Saves models and samples under fresh names."""

    def __init__(self, octet, folder):
        self.octet, self.folder, self.numbers = octet, folder, itertools.count()

    def path(self, suffix=""):
        return self.folder / f"{next(self.numbers)}{suffix}"

    def model(self, text, **constants):
        proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> main {text}')
        for name, value in constants.items():
            proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        onnx.save(proto, path := self.path(".onnx"))
        return path

    def data(self, *shape, count=6):
        (path := self.path()).mkdir()
        for index in range(count):
            np.save(path / f"{index}.npy", noise(*shape, seed=100 + index))
        return path

    def compare(self, first, second, data, *flags):
        result = self.octet.json("compare", first, second, "--data", data, *flags)
        return result | {"outputs": {output["name"]: output for output in result["outputs"]}}

    def quantize(self, model, *flags):
        return self.octet.json("quantize", model, "-o", self.path(".onnx"), *flags)


@pytest.fixture
def bench(octet, tmp_path):
    return Bench(octet, tmp_path)


def head(bench, channels, tail, shape, sign=1, **constants):
    """A convolution to an 8 x 8 map `a`, and then `tail`."""
    text = f"({IMAGE}) => (float[{shape}] y) {{ a = Conv<strides=[4,4]>(x, w)  {tail} }}"
    return bench.model(text, w=sign * filters(channels, 3, 4, 4), **constants)


POOL = "p = GlobalAveragePool(a)"
NHWC = "Transpose<perm=[0,2,3,1]>(a)"


@pytest.mark.parametrize(
    ("channels", "tail", "shape", "kind"),
    [
        (10, f"{POOL} y = Flatten(p)", "1,10", "classes"),
        (5, "y = Identity(a)", "1,5,8,8", "classes"),
        (5, f"b = {NHWC} y = Softmax(b)", "1,8,8,5", "classes"),
        (128, f"{POOL} f = Flatten(p) y = LogSoftmax(f)", "1,128", "classes"),
        (1, f"{POOL} y = Flatten(p)", "1,1", "decisions"),
        (1, "y = Identity(a)", "1,1,8,8", "decisions"),
        (2, "y = Sigmoid(a)", "1,2,8,8", "decisions"),
        (128, "r = Relu(a) p = GlobalAveragePool(r) y = Flatten(p)", "1,128", "embeddings"),
        (
            20,
            f"{POOL} f = Flatten(p) n = ReduceL2<axes=[1]>(f) y = Div(f, n)",
            "1,20",
            "embeddings",
        ),
        (3, "y = Sigmoid(a)", "1,3,8,8", "signal"),
        (3, "y = Identity(a)", "1,3,8,8", "signal"),
        (1, "y = Relu(a)", "1,1,8,8", "signal"),
        (64, "y = Identity(a)", "1,64,8,8", "signal"),
    ],
)
def test_the_kind_follows_from_the_graph(bench, channels, tail, shape, kind):
    model = head(bench, channels, tail, shape)
    result = bench.compare(model, model, bench.data(1, 3, 32, 32, count=1), "--layer-samples", 0)
    assert result["outputs"]["y"]["kind"] == kind


def test_the_trail_of_an_output_leads_through_branches(bench):
    branches = ", ".join(
        f"{name}_branch = {name} () => (float[1,2,8,8] {name}_y) {{ {name}_y = Identity(s) }}"
        for name in ("then", "else")
    )
    tail = f"s = Sigmoid(a) m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m) y = If<{branches}>(c)"
    model = head(bench, 2, tail, "1,2,8,8")
    result = bench.compare(model, model, bench.data(1, 3, 32, 32, count=1))
    assert result["outputs"]["y"]["kind"] == "decisions"


def test_classes_are_found_on_whichever_axis(bench):
    data = bench.data(1, 3, 32, 32)
    figures = []
    for tail, shape in (("y = Identity(a)", "1,5,8,8"), (f"y = {NHWC}", "1,8,8,5")):
        pair = (head(bench, 5, tail, shape, sign) for sign in (1, f32(0.5)))
        figures.append(bench.compare(*pair, data)["mean_kl"])
    assert figures[0] == pytest.approx(figures[1])
    assert figures[0] > 0.01


def test_opposite_logits_do_not_agree(bench):
    pair = (head(bench, 1, f"{POOL} y = Flatten(p)", "1,1", sign) for sign in (1, -1))
    result = bench.compare(*pair, bench.data(1, 3, 32, 32))
    assert result["top1_agreement"] == 0
    assert result["mean_kl"] > 0
    assert len(result["changed"]) == 6


def test_a_mask_has_its_iou_and_its_worst_samples(bench):
    first = head(bench, 1, "y = Sigmoid(a)", "1,1,8,8")
    second = head(bench, 1, "b = Sub(a, c) y = Sigmoid(b)", "1,1,8,8", c=f32(0.3))
    data = bench.data(1, 3, 32, 32)
    files = sorted(data.iterdir())
    a, b = (
        np.stack([bench.octet.run(model, {"x": np.load(file)})[0] > 0.5 for file in files])
        for model in (first, second)
    )
    output = bench.compare(first, second, data)["outputs"]["y"]
    assert output["iou"] == pytest.approx((a & b).sum() / (a | b).sum())
    assert output["agreement"] == pytest.approx((a == b).mean())
    assert "IoU" in output["shortfall"]
    lost = dict(zip(map(str, files), (a != b).sum(axis=(1, 2, 3, 4)), strict=True))
    assert [lost[sample["file"]] for sample in output["worst"]] == sorted(lost.values())[::-1]


def test_the_user_overrides_the_kind(bench):
    model, data = head(bench, 10, f"{POOL} y = Flatten(p)", "1,10"), bench.data(1, 3, 32, 32)
    for rule in ("embeddings", "y=embeddings"):
        result = bench.compare(model, model, data, "--output-kind", rule)
        assert result["outputs"]["y"]["worst_cosine"] == pytest.approx(1)
        assert (result["top1_agreement"], result["mean_kl"]) == (None, None)
    command = ("compare", model, model, "--data", data, "--output-kind")
    assert "y, judged as signal" in bench.octet(*command, "signal").stdout
    assert "outputs are 'y'" in bench.octet(*command, "z=signal", status=1).stderr
    assert "four coordinates" in bench.octet(*command, "detections", status=1).stderr


# Detectors of one form each, in which a 4 x 4 patch of the input decides each of 64 candidates.

CELLS = f32([(x, y) for y in range(8) for x in range(8)])
CORNERS = np.hstack([4 * CELLS, 4 * CELLS + 4])[None]
CENTRES = np.hstack([4 * CELLS + 2, np.full((64, 2), 4, f32)])[None]
ROWS = "t = Transpose<perm=[0,2,3,1]>(a) r = Reshape(t, rows)"
MOVE = """m = Conv<strides=[4,4]>(x, wm) mt = Transpose<perm=[0,2,3,1]>(m) moves = Reshape(mt, rows)
    moved = Add(moves, anchors)"""
KEEP = """s = Sigmoid(a) all = Reshape(s, line)
    kept = NonMaxSuppression(moved, all, most, overlap, least) index = Gather<axis=1>(kept, two)
    flat = Squeeze(all) grid = Squeeze(moved) b = Gather(grid, index) p = Gather(flat, index)"""
DETECTORS = {
    "softmax and corners": (
        "float[1,64,2] scores, float[1,64,4] boxes",
        "z = Mul(r, zero) both = Concat<axis=2>(z, r) scores = Softmax(both)"
        " boxes = Identity(moved)",
        CORNERS,
    ),
    "logits with a background, and centres": (
        "float[1,64,2] logits, float[1,64,4] boxes",
        "z = Mul(r, zero) both = Concat<axis=2>(r, z) logits = Add(both, two_f)"
        " boxes = Div(moved, side)",
        CENTRES,
    ),
    "offsets on a grid": (
        "float[1,64,1] scores, float[1,64,4] boxes",
        "scores = Sigmoid(r) boxes = Identity(moved)",
        f32([0.5, 0.5, 0, 0]),
    ),
    "packed and transposed": (
        "float[1,5,64] y",
        "s = Sigmoid(r) all = Concat<axis=2>(moved, s) y = Transpose<perm=[0,2,1]>(all)",
        CENTRES,
    ),
    "suppressed": (
        "float[N,4] boxes, float[N] scores",
        f"{KEEP} boxes = Identity(b) scores = Identity(p)",
        CORNERS,
    ),
    "suppressed into one list": (
        "float[N,6] y",
        f"{KEEP} column = Unsqueeze(p, one) label = Mul(column, zero)"
        " y = Concat<axis=1>(label, column, b)",
        CORNERS,
    ),
    "only the indices": ("int64[N,3] y", f"{KEEP} y = Identity(kept)", CORNERS),
}


def detector(bench, form, bias):
    outputs, tail, anchors = DETECTORS[form]
    return bench.model(
        f"({IMAGE}) => ({outputs}) {{ a = Conv<strides=[4,4]>(x, w, bias) {ROWS} {MOVE} {tail} }}",
        w=filters(1, 3, 4, 4),
        bias=f32([bias]),
        wm=filters(4, 3, 4, 4) / 50,
        anchors=anchors,
        rows=i64([1, 64, -1]),
        line=i64([1, 1, 64]),
        zero=f32(0),
        one=i64([1]),
        two=i64(2),
        two_f=f32(2),
        side=f32(32),
        most=i64([64]),
        overlap=f32([0.5]),
        least=f32([0.5]),
    )


@pytest.mark.parametrize("form", DETECTORS)
def test_a_detector_is_judged_by_the_boxes_that_it_keeps(bench, form):
    data = bench.data(1, 3, 32, 32)
    patches = np.stack([np.load(file) for file in data.iterdir()]).reshape(-1, 3, 8, 4, 8, 4)
    logits = np.einsum("ncyixj,cij->nyx", patches, filters(1, 3, 4, 4)[0])
    before, after = (logits > 1).sum(), (logits > 1.5).sum()
    result = bench.compare(detector(bench, form, -1), detector(bench, form, -1.5), data)
    for output in result["outputs"].values():
        assert output["kind"] == "detections"
        assert (output["reference_found"], output["quantized_found"]) == (before, after)
        assert output["iou"] == pytest.approx(after / before)
    assert result["top1_agreement"] == pytest.approx(after / before)


def test_the_levels_of_a_detector_are_one_detector(bench):
    levels = [(4, 64), (8, 16)]
    outputs = ", ".join(f"float[1,{n},1] s{k}, float[1,{n},4] b{k}" for k, n in levels)
    body = " ".join(
        f"""c{k} = Conv<strides=[{k},{k}]>(x, w) t{k} = Transpose<perm=[0,2,3,1]>(c{k})
        r{k} = Reshape(t{k}, rows) l{k}, b{k} = Split<axis=2>(r{k}, parts) s{k} = Sigmoid(l{k})"""
        for k, _ in levels
    )
    constants = {"w": filters(5, 3, 4, 4) / 9, "rows": i64([1, -1, 5]), "parts": i64([1, 4])}
    model = bench.model(f"({IMAGE}) => ({outputs}) {{ {body} }}", **constants)
    result = bench.compare(model, model, bench.data(1, 3, 32, 32, count=1))
    assert [output["kind"] for output in result["outputs"].values()] == ["detections"] * 4


def test_a_detector_that_finds_nearly_the_same_boxes_has_not_collapsed(bench):
    data = bench.data(1, 3, 32, 32)
    result = bench.quantize(detector(bench, "suppressed", 0), "--calibration", data)
    assert result["quantized_layers"] > 0
    assert result["check"]["outputs"][0]["iou"] > 0.9
    assert not result["collapsed"]


def test_finding_nothing_is_not_agreement(bench):
    model, data = detector(bench, "offsets on a grid", -9), bench.data(1, 3, 32, 32)
    result = bench.quantize(model, "--calibration", data)
    assert result["check"]["top1_agreement"] is None
    assert any("finds no box" in warning for warning in result["warnings"])
    command = ("quantize", model, "--calibration", data, "-o", bench.path(), "--min-iou", 0.9)
    assert "cannot bind" in bench.octet(*command, status=1).stderr


def test_the_page_draws_boxes_and_masks_on_the_images(bench):
    (photos := bench.path()).mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    Image.fromarray(pixels).save(photos / "<b>.png")

    def page(first, second):
        flags = ("--report", path := bench.path(".html"), "--resize", "32x32")
        return bench.compare(first, second, photos, *flags), path.read_text()

    result, html = page(*(detector(bench, "suppressed", bias) for bias in (-1, -1.5)))
    drawn = re.findall(r'<rect class="(\w+)" x="(\S+)" y="\S+" width="(\S+)" .{20,30}class 0', html)
    output = result["outputs"]["boxes"]
    assert [box[0] for box in drawn] == (
        ["float"] * output["reference_found"] + ["int8"] * output["quantized_found"]
    )
    assert all(float(box[2]) == pytest.approx(1 / 8, abs=0.01) for box in drawn)
    assert '<div class="drawn"><img' in html
    assert "&#60;b&#62;.png" in html

    result, html = page(*(head(bench, 1, "y = Sigmoid(a)", "1,1,8,8", sign) for sign in (1, -1)))
    runs = re.findall(r"h(\d+)", re.search(r'<path class="float" d="(.*?)"', html)[1])
    assert sum(map(int, runs)) == result["outputs"]["y"]["reference_found"] > 0


def two_layers(bench, channels, tail, shape):
    text = f"({IMAGE}) => (float[{shape}] y) {{ b = Conv(x, w) c = Tanh(b) a = Conv(c, v) {tail} }}"
    return bench.model(text, w=filters(16, 3, 3, 3), v=filters(channels, 16, 1, 1))


@pytest.mark.parametrize(
    ("channels", "tail", "shape", "flag", "key", "limit", "other"),
    [
        (1, "y = Sigmoid(a)", "1,1,30,30", "--min-iou", "iou", 0.999, "--min-cosine"),
        (1, "y = Sigmoid(a)", "1,1,30,30", "--min-agreement", "agreement", 0.999, "--min-cosine"),
        (64, f"{POOL} y = Flatten(p)", "1,64", "--min-cosine", "mean_cosine", 1 - 1e-7, "--max-kl"),
        (3, "y = Identity(a)", "1,3,30,30", "--min-sqnr", "sqnr_db", 50, "--min-agreement"),
    ],
)
def test_a_budget_binds_or_is_refused(bench, channels, tail, shape, flag, key, limit, other):
    model, data = two_layers(bench, channels, tail, shape), bench.data(1, 3, 32, 32)
    flags = ("--calibration", data, "--method", "minmax")
    assert bench.quantize(model, *flags)["check"]["outputs"][0][key] < limit
    assert bench.quantize(model, *flags, flag, limit)["check"]["outputs"][0][key] >= limit
    refusal = bench.octet(
        "quantize", model, *flags, "-o", out := bench.path(), other, 0.5, status=1
    )
    assert "cannot bind" in refusal.stderr
    assert not out.exists()


def test_random_operators_draw_alike_on_both_sides(bench):
    model = two_layers(bench, 3, "n = RandomNormalLike(a) y = Add(a, n)", "1,3,30,30")
    result = bench.quantize(model, "--calibration", bench.data(1, 3, 32, 32))
    assert result["check"]["sqnr_db"] > 30
    assert not any("seed" in str(node) for node in onnx.load(result["output"]).graph.node)


def test_a_decoder_with_dynamic_lengths_is_checked_without_samples(bench):
    model = bench.model(
        """(int64[B,T] ids, int64[B,L] attention_mask, float[B,1,P,32] past)
        => (float[B,T,100] logits, float[B,1,L,32] present) {
        a = Gather(table, ids) k = MatMul(a, w) u = Unsqueeze(k, one)
        present = Concat<axis=2>(past, u) m = Cast<to=1>(attention_mask) e = Unsqueeze(m, two)
        s = Squeeze(present, one) h = Mul(s, e) logits = MatMul(h, out) }""",
        table=noise(100, 32),
        w=dense(32, 32),
        out=dense(32, 100),
        one=i64([1]),
        two=i64([2]),
    )
    check = bench.quantize(model, "--dynamic")["check"]
    assert check["made_up"]
    assert [output["kind"] for output in check["outputs"]] == ["tokens", "signal"]
    assert 0 < check["mean_kl"] < 0.01


def test_a_file_that_fails_its_check_replaces_nothing(bench):
    model, out = two_layers(bench, 3, "y = Identity(a)", "1,3,30,30"), bench.path(".onnx")
    out.write_bytes(b"earlier")
    flags = ("--calibration", bench.data(1, 3, 32, 32), "--validation", bench.data(1, 3, 9, 9))
    before = set(bench.folder.iterdir())
    bench.octet("quantize", model, *flags, "--method", "minmax", "-o", out, status=1)
    assert out.read_bytes() == b"earlier"
    assert set(bench.folder.iterdir()) == before


def chain(bench, layers, rows):
    body = " ".join(f"a{i} = MatMul(v{i}, w{i}) v{i + 1} = Tanh(a{i})" for i in range(layers))
    text = f"(float[1,{rows},8] v0) => (float[1,{rows},8] v{layers}) {{ {body} }}"
    return bench.model(text, **{f"w{i}": dense(8, 8) * f32(1 + i / 1e4) for i in range(layers)})


def peak_megabytes(octet, *arguments):
    command = [sys.executable, "-S", "-c", PEAK_MEMORY, octet.path, *map(str, arguments)]
    return int(subprocess.check_output(command)) / 1024


def test_comparing_a_long_graph_takes_little_memory(bench):
    model, data = chain(bench, 500, 1), bench.data(1, 1, 8, count=1)
    assert peak_megabytes(bench.octet, "compare", model, model, "--data", data) < 150


def test_comparing_layers_stays_within_the_memory_limit(bench):
    """The layers' values take 160 MiB in each model."""
    model, data = chain(bench, 40, 65536), bench.data(1, 65536, 8, count=1)
    command = ("compare", model, model, "--data", data, "--max-memory", "48MiB")
    assert peak_megabytes(bench.octet, *command) < 110
