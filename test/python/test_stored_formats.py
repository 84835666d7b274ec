"""Files that octet 0.1.0 wrote or read keep their meaning. See test/fixtures/version1."""

import gzip
import json
import shutil

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array

from bench.paths import ROOT

STORED = ROOT / "test" / "fixtures" / "version1"


def assert_same_bytes(actual, file):
    expected = np.load(file)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def assert_same_model(folder, name, exact=True):
    """Ranges from a float run are not `exact`: their last bits depend on the CPU."""
    actual, expected = onnx.load(folder / name), onnx.load(STORED / name)
    for ours, stored in zip(actual.graph.initializer, expected.graph.initializer, strict=True):
        assert (ours.name, ours.data_type, ours.dims) == (
            stored.name,
            stored.data_type,
            stored.dims,
        )
        tolerance = 0 if exact else 1e-5
        np.testing.assert_allclose(to_array(ours), to_array(stored), tolerance, err_msg=ours.name)
    for part in ("node", "input", "output"):
        assert getattr(actual.graph, part) == getattr(expected.graph, part)
    assert actual.opset_import == expected.opset_import
    assert actual.metadata_props == expected.metadata_props


@pytest.mark.parametrize("flags", [(), ("--isa", "portable")], ids=["best", "portable"])
@pytest.mark.parametrize("name", ["qdq", "qoperator", "profiled", "configured", "dynamic"])
def test_a_quantized_model_gives_the_same_bytes(octet, name, flags):
    feeds = {"x": np.load(STORED / ("tokens.npy" if name == "dynamic" else "pixels.npy"))}
    [output] = octet.run(STORED / f"{name}.onnx", feeds, *flags)
    assert_same_bytes(output, STORED / name / "output_0.npy")


@pytest.mark.parametrize("name", ["qdq", "qoperator", "configured"])
def test_a_stored_recipe_gives_the_same_pixels(octet, name, tmp_path):
    octet("preprocess", STORED / f"{name}.onnx", STORED / "images/0.png", "-o", tmp_path / "x.npy")
    assert_same_bytes(np.load(tmp_path / "x.npy"), STORED / "pixels.npy")


def test_a_stored_record_gives_the_same_gains_and_reasons(octet):
    models = STORED / "image.onnx", STORED / "qdq.onnx"
    actual = octet.json("compare", *models, "--data", STORED / "images")["layers"]
    expected = json.loads((STORED / "comparison.json").read_text())["layers"]
    for layer, stored in zip(actual, expected, strict=True):
        assert (layer["name"], layer["reason"]) == (stored["name"], stored["reason"])
        assert layer["sqnr_db"] == pytest.approx(stored["sqnr_db"], abs=0.05)


def test_statistics_and_a_profile_give_the_same_model(octet, tmp_path):
    statistics = tmp_path / "statistics.json"
    statistics.write_bytes(gzip.decompress((STORED / "statistics.json.gz").read_bytes()))
    ranges = "--statistics", statistics, "--method", "percentile", "--percentile", 99
    profile = "--profile", STORED / "profile.json"
    octet("quantize", STORED / "image.onnx", *ranges, *profile, "-o", tmp_path / "profiled.onnx")
    assert_same_model(tmp_path, "profiled.onnx")


@pytest.mark.parametrize("flags", [(), ("--isa", "portable")], ids=["best", "portable"])
def test_a_configuration_gives_the_same_models(octet, tmp_path, flags):
    results = "configured.onnx", "dynamic.onnx"
    folder = shutil.copytree(STORED, tmp_path / "copy", ignore=shutil.ignore_patterns(*results))
    # This profile asks for a range for each tensor, which dynamic quantization had by default.
    octet("quantize", "--config", folder / "configuration.json", "--profile", "onnxruntime", *flags)
    assert_same_model(folder, "configured.onnx", exact=False)
    assert_same_model(folder, "dynamic.onnx")
