"""Quantizing, comparing and preprocessing from the built wheel."""

import os
import pickle
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import octet
import onnx
import onnxruntime.quantization
import pytest
from doc_samples import pages_with, samples
from image_models import ASSETS, save_model
from octet.quantization import CalibrationMethod, QuantFormat, QuantType
from onnx import helper, numpy_helper
from PIL import Image

from bench.paths import ROOT

pytestmark = pytest.mark.usefixtures("workspace")
RANDOM = np.random.default_rng(0)
ROWS = [RANDOM.normal(size=(4, 32)).astype(np.float32) for _ in range(12)]


class Reader(octet.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": row} for row in ROWS)

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture
def layers(tmp_path):
    weights = {name: RANDOM.normal(size=(32, 32)).astype(np.float32) for name in "uv"}
    nodes = [
        helper.make_node("MatMul", ["x", "u"], ["a"], name="/first/MatMul(0)"),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Gemm", ["b", "v"], ["y"], name="second"),
    ]
    return save_model(tmp_path / "layers.onnx", nodes, {"x": ["N", 32]}, {"y": ["N", 32]}, weights)


def constants(path):
    return [numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer]


def int8_matrices(path):
    return [array for array in constants(path) if array.dtype == np.int8 and array.ndim == 2]


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def test_each_output_is_judged_by_its_kind(layers):
    result = octet.quantize(layers, ROWS, "int8.onnx", output_kinds="embeddings", all_int8=True)
    assert 0.99 < result.check.outputs["y"].worst_cosine < 1
    assert np.isnan(result.check.top1_agreement)
    output = octet.compare(layers, "int8.onnx", ROWS).outputs["y"]
    assert (output.kind, output.mean_cosine) == ("classes", None)
    worst = [figures.mean_kl for figures in output.worst.values()]
    assert worst == sorted(worst, reverse=True)
    assert worst[0] > output.mean_kl
    forced = octet.compare(layers, "int8.onnx", ROWS, output_kinds={"y": "signal"})
    assert forced.outputs["y"].agreement is None


def test_a_result_without_samples_is_checked(layers):
    check = octet.quantize(layers, None, "int8.onnx").check
    assert check.made_up
    assert 20 < check.sqnr_db < 200


def test_ctrl_c_does_not_wait_for_the_end_of_a_sample():
    """Left alone, the loop would stop only at the limit, with another error."""
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
        main (float[1,4] x) => (float[1,4] y) <bool go = {1}> {
        y = Loop<body = body (int64 i, bool c, float[1,4] a) => (bool d, float[1,4] b) {
            d = Equal(i, i) b = Sin(a) }>("", go, x) }""")
    data, limits = [np.ones((1, 4), np.float32)], octet.Limits(max_loop_iterations=20_000_000)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        with pytest.raises(KeyboardInterrupt):
            octet.compare(model, model, data, limits=limits)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_a_folder_of_photographs_is_quantized_on_and_classified():
    Path("photos/broken.jpg").write_text("not an image")
    with pytest.warns(UserWarning, match="broken.jpg"):
        result = octet.quantize(
            "model.onnx", "photos", "int8.onnx", preprocessing={"version": 1, "std": 0.5}
        )
    assert (result.quantized_layers, result.collapsed) == (1, False)
    session = octet.InferenceSession("int8.onnx")
    image = octet.preprocess("photos/green/1.png", session)
    assert image[0, 1, 0, 0] == pytest.approx((220 / 255 - 0.456) / 0.5)
    [(index, _)] = octet.top_classes(session.run(None, {"input": image})[0], 1)
    assert octet.load_labels("labels.txt")[index] == "green"
    comparison = octet.compare("model.onnx", "int8.onnx", "validation")
    assert (comparison.samples, comparison.top1_agreement) == (3, 1)
    assert comparison.quantized_bytes == os.path.getsize("int8.onnx")


def test_a_quantized_resnet_knows_a_cat(resnet):
    octet.quantize("resnet.onnx", "few", "int8.onnx", method="minmax")
    session = octet.InferenceSession("int8.onnx")
    assert (
        session.run(None, {"input": octet.preprocess("tabby.jpg", session)})[0].argmax() in resnet
    )


def test_every_form_of_model_and_data_gives_the_same_file(layers):
    def reusing_one_buffer():
        buffer = np.empty_like(ROWS[0])
        for row in ROWS:
            buffer[:] = row
            yield {"x": buffer}

    os.mkdir("rows")
    for index, row in enumerate(ROWS):
        np.save(f"rows/{index:02}.npy", row)
    forms = [
        (layers, ROWS),
        (onnx.load(layers), reusing_one_buffer()),
        (layers.read_bytes(), Reader()),
    ]
    files = set()
    for model, data in [*forms, (str(layers), "rows")]:
        assert octet.quantize(model, data, "int8.onnx").check.sqnr_db > 25
        files.add(Path("int8.onnx").read_bytes())
    assert len(files) == 1


def test_merged_statistics_equal_those_of_all_the_data(layers):
    merged = octet.calibrate(layers, ROWS[:5])
    merged.merge(pickle.loads(pickle.dumps(octet.calibrate(layers, ROWS[5:]))))
    octet.quantize(layers, merged, "merged.onnx")
    octet.quantize(layers, octet.calibrate(layers, ROWS), "whole.onnx")
    assert Path("merged.onnx").read_bytes() == Path("whole.onnx").read_bytes()


def test_ctrl_c_abandons_quantizing(layers):
    class Interrupting(list):
        def __getitem__(self, index):
            signal.default_int_handler(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt):
        octet.quantize(layers, Interrupting(ROWS), "int8.onnx")
    assert not Path("int8.onnx").exists()


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ({"x": ROWS[0]}, {}, "single feed"),
        ([{"z": ROWS[0]}], {}, "sample 0: .*'x'"),
        (ROWS, {"method": "best"}, "minmax"),
        (ROWS, {"ignore_names": "third"}, "third"),
    ],
)
def test_a_wrong_argument_is_named(layers, data, options, cause):
    with pytest.raises(octet.InvalidArgumentError, match=cause):
        octet.quantize(layers, data, "int8.onnx", **options)


@pytest.mark.parametrize("names", [octet.quantization, onnxruntime.quantization])
def test_quantize_static_takes_onnx_runtimes_arguments(layers, oracle, names):
    octet.quantize_static(
        layers,
        "int8.onnx",
        Reader(),
        quant_format=names.QuantFormat.QOperator,
        per_channel=False,
        reduce_range=True,
        activation_type=names.QuantType.QUInt8,
        weight_type=names.QuantType.QInt8,
        calibrate_method=names.CalibrationMethod.MinMax,
    )
    assert "QLinearMatMul" in operators("int8.onnx")
    assert all(np.abs(matrix).max() <= 64 for matrix in int8_matrices("int8.onnx"))
    assert all(array.size == 1 for array in constants("int8.onnx") if array.dtype == np.float32)
    [actual], [expected] = (oracle(model, {"x": ROWS[0]}) for model in ("int8.onnx", layers))
    np.testing.assert_allclose(actual, expected, atol=0.05 * np.abs(expected).max())


@pytest.mark.parametrize(
    "selection",
    [
        {"nodes_to_exclude": ["/first/MatMul(0)", *(f"/folded/away/node{i}" for i in range(9999))]},
        {"nodes_to_quantize": ["second"]},
        {"op_types_to_quantize": ["Gemm"]},
    ],
)
def test_layers_can_be_left_in_float(layers, selection):
    octet.quantize_static(layers, "static.onnx", Reader(), **selection)
    octet.quantize_dynamic(layers, "dynamic.onnx", **selection)
    assert len(int8_matrices("static.onnx")) == len(int8_matrices("dynamic.onnx")) == 1
    assert "DynamicQuantizeLinear" in operators("dynamic.onnx")


def test_naming_every_node_leaves_none_in_float(layers):
    names = ["/first/MatMul(0)", "b", "second"]
    result = octet.quantize_static(layers, "int8.onnx", Reader(), nodes_to_quantize=names)
    assert (result.quantized_layers, result.float_layers) == (2, {})


def test_what_quantize_static_cannot_honour_is_said(layers):
    arguments = (layers, "int8.onnx", Reader(), QuantFormat.QDQ)
    with pytest.raises(octet.UnsupportedError, match="QInt16"):
        octet.quantize_static(*arguments, weight_type=QuantType.QInt16)
    with pytest.warns(UserWarning, match="SmoothQuant"):
        octet.quantize_static(
            *arguments,
            calibrate_method=CalibrationMethod.Percentile,
            extra_options={"SmoothQuant": True, "CalibPercentile": 99.9},
        )


def test_preprocess_takes_any_form_of_image():
    image = Image.open("cat.jpg").convert("P")
    image.save("cat.png")
    pixels = np.asarray(image.convert("RGB"))
    expected = np.asarray(Image.fromarray(pixels).resize((40, 30), Image.Resampling.BICUBIC))
    fields = {"resize": (30, 40), "crop": (30, 40), "filter": "bicubic", "layout": "nhwc"}
    for source in ("cat.png", Path("cat.png").read_bytes(), image, np.asfortranarray(pixels)):
        actual = octet.preprocess(source, **fields, divisor=1, mean=np.zeros(3), std=1)
        np.testing.assert_array_equal(actual[0], expected)
    np.testing.assert_array_equal(
        octet.preprocess(image, crop=56), octet.preprocess(image, resize=64, crop=56)
    )
    with pytest.raises(TypeError, match="size"):
        octet.preprocess(image, size=224)


@pytest.mark.usefixtures("text_files")
@pytest.mark.parametrize("page", pages_with("python"))
def test_the_samples_in_the_manual_run(page):
    Path("preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor"}')
    exec("".join(samples(page, "python")), {})


def test_the_dask_example_matches_one_process(shell):
    shutil.copytree(ASSETS, "photos/assets")
    arguments = ("model.onnx", "photos", "dask.onnx", "--labels", "labels.txt")
    lines = shell(sys.executable, ROOT / "examples/dask_cluster.py", *arguments).splitlines()
    assert len(lines) == len(octet.find_images("photos"))
    assert "red/1.png\tred\t" in lines[-1]
    octet.quantize("model.onnx", octet.calibrate("model.onnx", "photos"), "local.onnx")
    assert Path("dask.onnx").read_bytes() == Path("local.onnx").read_bytes()


def test_the_limits_are_passed_on(layers):
    tight = octet.Limits(max_memory=1000)
    for work in [
        lambda: octet.quantize(layers, None, "out.onnx", limits=tight),
        lambda: octet.calibrate(layers, ROWS, limits=tight),
        lambda: octet.compare(layers, layers, ROWS, limits=tight),
    ]:
        with pytest.raises(octet.LimitExceededError, match="max_memory"):
            work()
